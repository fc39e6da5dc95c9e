import { expect, test } from 'vitest';
import { brokerSite } from '../../../../../test/support/embedded-broker.ts';
import { kafkaClient } from '../../../../../test/support/kafka-client.ts';
import { ApiVersions } from './apis/api-versions.ts';

const SOFTWARE = { clientSoftwareName: 'test', clientSoftwareVersion: '1.0' };

test('every version of ApiVersions lists the same APIs', async (context) => {
  const { broker } = await (await brokerSite(context)).start();
  const client = kafkaClient(context, broker.kafkaPort);
  const replies = await Promise.all(
    [0, 1, 2, 3, 4].map((version) => client.request(ApiVersions, SOFTWARE, version)),
  );
  expect(replies[0].apiKeys).toContainEqual({ apiKey: 18, minVersion: 0, maxVersion: 4 });
  expect(replies).toEqual(replies.map(() => replies[0]));
});
