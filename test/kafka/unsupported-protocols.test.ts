import { startCluster } from '@metaq/testing';
import { expect, test } from 'vitest';
import { ApiVersions } from '../../packages/broker/src/protocols/kafka/apis/api-versions.ts';
import {
  ConsumerGroupHeartbeat,
  ShareGroupHeartbeat,
} from '../../packages/broker/src/protocols/kafka/apis/groups/unsupported-protocols.ts';
import { KAFKA_ERRORS } from '../../packages/broker/src/protocols/kafka/errors.ts';
import { kafkaClient } from '../support/kafka-client.ts';

test('KIP-848 and share groups are advertised only to librdkafka, and always refused', async (context) => {
  await using cluster = await startCluster();
  const client = kafkaClient(context, cluster.brokers[0].kafkaPort);
  const heartbeats = [ConsumerGroupHeartbeat, ShareGroupHeartbeat];
  async function shownTo(clientSoftwareName: string) {
    const { apiKeys } = await client.request(ApiVersions, { clientSoftwareName, clientSoftwareVersion: '1' });
    return heartbeats.filter(({ key }) => apiKeys.some(({ apiKey }) => apiKey === key));
  }
  for (const name of ['apache-kafka-java', 'kgo', 'sarama']) expect(await shownTo(name)).toHaveLength(0);
  for (const name of ['librdkafka', 'confluent-kafka-go']) expect(await shownTo(name)).toHaveLength(2);
  for (const api of heartbeats) {
    expect(await client.request(api, { groupId: 'g' })).toMatchObject({
      errorCode: KAFKA_ERRORS.UNSUPPORTED_VERSION,
      errorMessage: expect.stringContaining('metaq does not support'),
    });
  }
});
