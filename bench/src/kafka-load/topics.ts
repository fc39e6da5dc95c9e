// Topics are made and counted through Kafka's protocol, with the same requests to either server.
import { type Admin, Kafka, logLevel } from 'kafkajs';
import { until } from '../lab/until.ts';
import type { KafkaProtocolServer } from '../systems/system.ts';

/** The default first wait of 300 ms would be counted in a server's time to start. */
const RETRY = { initialRetryTime: 10, multiplier: 1.2, maxRetryTime: 1000, retries: 60 };

export function kafkaAt(bootstrap: string): Kafka {
  return new Kafka({ brokers: bootstrap.split(','), logLevel: logLevel.NOTHING, retry: RETRY });
}

async function withAdmin<T>(bootstrap: string, use: (admin: Admin) => Promise<T>): Promise<T> {
  const admin = kafkaAt(bootstrap).admin();
  await admin.connect();
  return use(admin).finally(() => admin.disconnect());
}

/** Creates a topic unless it exists, and resolves once each of its partitions has a leader that answers. */
export async function ensureTopic(
  { bootstrap, replicas, topicSettings }: KafkaProtocolServer,
  topic: string,
  partitions: number,
): Promise<void> {
  const configEntries = Object.entries(topicSettings).map(([name, value]) => ({ name, value }));
  const topics = [{ topic, numPartitions: partitions, replicationFactor: replicas, configEntries }];
  await withAdmin(bootstrap, async (admin) => {
    await admin.createTopics({ topics, waitForLeaders: false, timeout: 30_000 });
    // Kafka names a new partition's leader before that broker has opened its log.
    await until(`the ${partitions} partitions of ${topic}`, () =>
      admin.fetchTopicOffsets(topic).then(
        (found) => found.length === partitions,
        (error) => (error.retriable ? false : Promise.reject(error)),
      ),
    );
  });
}

/** The sum of the topic's end offsets. */
export async function storedInKafka(bootstrap: string, topic: string): Promise<number> {
  const partitions = await withAdmin(bootstrap, (admin) => admin.fetchTopicOffsets(topic));
  return partitions.reduce((sum, { high }) => sum + Number(high), 0);
}
