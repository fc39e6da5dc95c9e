/** A Kafka producer's messages have none of our metadata, and may have what our own producers refuse. */
import { createAdmin, startMirror } from '@metaq/admin';
import { createConsumer, NonRetriableError } from '@metaq/consumer';
import { expect, test } from 'vitest';
import { runCommand } from '../support/command.ts';
import { foreignBatch } from '../support/foreign-batches.ts';
import { httpBroker } from '../support/http.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { partitionOn } from '../support/kafka-data.ts';
import { until } from '../support/registry.ts';

async function read({ options }, topic, count) {
  await using consumer = await createConsumer(options);
  const messages = [];
  for await (const message of consumer.messages(topic)) if (messages.push(message) === count) break;
  return messages;
}

test('they are read, shown, mirrored and made dead letters like any others', async (context) => {
  const [site, target] = await Promise.all(
    [0, 1].map(() => httpBroker({ system: { numPartitions: 1, kafkaPort: 0 } })),
  );
  context.onTestFinished(() => Promise.all([site.close(), target.close()]));
  await using admin = await createAdmin(site.options);
  await admin.createTopic('t');
  const partition = partitionOn(kafkaClient(context, site.broker.kafkaPort));
  await partition.ready();
  const sent = [
    { key: 'k', value: '{"total": 1}', headers: { 'metaq-tag': 'paid', 'metaq-id': 'own' }, createdAt: 5 },
    { key: Buffer.of(0, 255), value: null, createdAt: -1 },
    // Its time is in nanoseconds, and neither its tag nor its id is one that we would write.
    {
      value: 'odd',
      headers: { 'metaq-tag': ' \n', 'metaq-id': Buffer.alloc(2000, 255) },
      createdAt: 2 ** 60,
    },
  ];
  for (const [offset, message] of sent.entries())
    expect(await partition.produce(await foreignBatch([message]))).toBe(offset);

  const messages = await read(site, 't', 3);
  expect(messages).toMatchObject([
    { id: 'own', key: 'k', tag: 'paid', headerList: [], createdAt: 5, value: Buffer.from('{"total": 1}') },
    { keyBytes: Buffer.of(0, 255), isTombstone: true, value: null, createdAt: messages[1].timestamp },
    { value: Buffer.from('odd'), createdAt: messages[2].timestamp },
  ]);

  const { body } = await site.call('GET', '/v1/topics/t/messages?encoding=json');
  expect(body.messages).toMatchObject([
    { value: { total: 1 } },
    { keyBase64: 'AP8=' },
    { valueBase64: btoa('odd') },
  ]);
  const { stdout } = await runCommand(['topics', 'browse', 't', '--zookeeper', site.options.zookeeper]);
  expect(stdout).toMatch(/k +\{"total": 1\}\n.*\(tombstone\)\n.*odd\n/);

  const copied = (found) =>
    found.map(({ keyBytes, bytes, isTombstone, createdAt }) => ({ keyBytes, bytes, isTombstone, createdAt }));
  const copies = copied(messages);
  await using _mirror = await startMirror({ source: site.options, target: target.options, topics: ['t'] });
  const mirrored = await read(target, 't', 3);
  expect(
    copied(mirrored).toSorted((a, b) => a.createdAt - b.createdAt || a.bytes.length - b.bytes.length),
  ).toEqual(copies);
  expect(mirrored.map(({ id }) => id)).toContain(messages[1].id);
  expect(mirrored.map(({ headers }) => headers['metaq-tag'])).toContain(' \n');

  await using consumer = await createConsumer({ ...site.options, group: 'g' });
  const redriven = [];
  await consumer.subscribe('t', (message, { isRedriven }) => {
    if (!isRedriven) throw new NonRetriableError('No.');
    redriven.push(message);
  });
  await read(site, 'g.dead-letters', 3);
  await admin.redriveGroup('g', { execute: true });
  await until(() => expect(copied(redriven)).toEqual(copies));
});
