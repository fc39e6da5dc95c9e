import type { Cluster } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import { DEAD_LETTER_SETTINGS, isDeadLetterTopic } from '@metaq/common/records';
import { paths } from '@metaq/common/zookeeper';
import { askBroker } from '../brokers/requests.ts';

/**
 * Creates a dead-letter topic that brokers would not know for one by its name. A topic that exists is left as it
 * is, so that a slip in a consumer's options cannot turn off another topic's retention.
 */
export async function createDeadLetterTopic(cluster: Cluster, topic: string): Promise<void> {
  const exists = async (): Promise<boolean> =>
    (await cluster.registry.read(paths.topic(topic))) !== undefined;
  if (isDeadLetterTopic(topic) || (await exists())) return;
  let refusal: unknown;
  for (const { id, registered } of cluster.routes.brokers.values()) {
    if (!registered) continue;
    await askBroker(cluster, id, (connection) =>
      connection
        .request('configureTopic', { topic, isNew: true, settings: DEAD_LETTER_SETTINGS })
        .catch((error) => {
          refusal = error;
        }),
    );
    await cluster.registry.sync();
    if (await exists()) return;
  }
  throw refusal ?? new MetaqError('BROKER_UNAVAILABLE', 'No broker is there to create the topic.');
}
