/** A cluster's data folder and registry, kept as files with a list of what they hold. */
import { execFile } from 'node:child_process';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join, posix } from 'node:path';
import { promisify } from 'node:util';
import { createAdmin } from '@metaq/admin';
import { escapeName, paths } from '@metaq/common/zookeeper';
import { createConsumer, NonRetriableError } from '@metaq/consumer';
import { plainMessage } from '@metaq/consumer/message-json';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import { expect, type TestContext } from 'vitest';
import { scratchFolder } from './command.ts';
import { foreignBatch } from './foreign-batches.ts';
import { kafkaClient } from './kafka-client.ts';
import { kafkaBatch, partitionOn } from './kafka-data.ts';
import { assignmentOf, RawGroupClient } from './kafka-groups.ts';
import { QUIET } from './quiet.ts';
import { openRegistry, until } from './registry.ts';
import { freshRoot } from './zookeeper.ts';

const KEYS = 8;
export const IDEMPOTENT_BATCH = kafkaBatch(['once'], { id: 7 });
const tar = (...args: string[]) => promisify(execFile)('tar', args);
const writeJson = (path: string, value: unknown) => writeFile(path, `${JSON.stringify(value, null, 2)}\n`);
const readJson = async (path: string) => JSON.parse(await readFile(path, 'utf8'));

async function start(context: TestContext, zookeeper: string, dataPath: string) {
  // A fixture is opened for years, so retention must leave it alone.
  const system = { dataPath, numPartitions: 2, deletePolicy: 'delete,36500d' };
  const cluster = await startCluster({ zookeeper, settings: { system } });
  context.onTestFinished(() => cluster.close());
  return cluster;
}

/**
 * Waits for `count` messages, and gives them as JSON can hold them. A field is left out if it has the only value that
 * format 1 could give it. A gap fails the test.
 */
export async function readRecords(zookeeper: string, topic: string, count: number, group?: string) {
  await using consumer = await createConsumer({ zookeeper, group, logger: QUIET });
  const records = [];
  const gaps = [];
  consumer.on('gap', (gap) => gaps.push(gap));
  await consumer.subscribe(topic, (message) => {
    const { id, partition, offset, timestamp, key, tag, headers, value } = message;
    const { keyBase64, headerList, isTombstone, encoding } = plainMessage(message);
    const createdAt = message.createdAt === timestamp ? undefined : message.createdAt;
    const added = { createdAt, keyBase64, headerList, isTombstone, encoding };
    const text = JSON.stringify(
      { id, partition, offset, timestamp, key, tag, headers, value, ...added },
      (_, part) => (typeof part === 'bigint' ? `${part}n` : part),
    );
    records.push(JSON.parse(text));
  });
  await until(() => expect(records.length + gaps.length).toBeGreaterThanOrEqual(count));
  expect(gaps).toEqual([]);
  return records;
}

/** Stores some of everything, kills the broker with batches still in its journal, and writes it all to `folder`. */
export async function freeze(context: TestContext, folder: string) {
  const zookeeper = freshRoot();
  const dataPath = scratchFolder();
  const [broker] = (await start(context, zookeeper, dataPath)).brokers;
  const registry = await openRegistry(context, { zookeeper });
  const options = { zookeeper, logger: QUIET };
  await using producer = await createProducer(options);
  const sendStep = (step: number) =>
    producer.sendBatch(
      'orders',
      Array.from({ length: KEYS }, (_, key) => ({
        value: { total: key + 0.5 },
        key: `customer-${key}`,
        headers: { step: String(step) },
      })),
    );

  const [{ id: deadLetterId }] = await sendStep(0);
  const billing = await createConsumer({ ...options, group: 'billing' });
  let handled = 0;
  await billing.subscribe('orders', ({ id }) => {
    handled++;
    if (id === deadLetterId) throw new NonRetriableError('No such customer');
  });
  await until(() => expect(handled).toBe(KEYS));
  const letters = await readRecords(zookeeper, 'billing.dead-letters', 1);
  await billing.close();

  await using admin = await createAdmin(options);
  await admin.alterTopic('orders', { numPartitions: 4 });
  await until(async () => {
    const { keys } = JSON.parse((await registry.read(paths.topic('orders'))).data);
    expect(Object.keys(keys.generations[1].seals)).toHaveLength(2);
  });
  await sendStep(1);

  const values = ['text 订单', Buffer.from([0, 255]), null, { at: new Date(0), large: 2n ** 60n, list: [1] }];
  for (const compression of ['none', 'lz4', 'gzip'] as const) {
    await using packer = await createProducer({ ...options, compression });
    const messages = [...values, 'again '.repeat(200)].map((value) => ({ value, tag: compression }));
    await packer.sendBatch('a/b 😀', messages);
  }
  await producer.transaction((tx) => void tx.send('a/b 😀', 'committed', { id: 'own-id' }));
  const invoice = await producer.begin({ id: 'invoice-7' });
  invoice.send('staged', 'prepared');
  await invoice.prepare();
  await admin.createTopic('fixed', { totalPartitions: 3 });
  await producer.sendBatch('fixed', [
    { value: { total: 2n ** 60n }, key: Buffer.of(0, 255), encoding: 'json', createdAt: 5 },
    { value: null, key: 'gone', isTombstone: true },
    {
      value: 'listed',
      key: 'kept',
      headers: [
        ['a', '1'],
        ['a', Buffer.of(255)],
        ['b', null],
      ],
    },
  ]);
  await broker.restart();

  const fixed = partitionOn(kafkaClient(context, broker.kafkaPort), 'fixed', 2);
  await fixed.ready();
  const foreign = [{ key: 'k', value: 'from Kafka', headers: { 'metaq-tag': 'own', h: ['1', '2'] } }];
  for (const packer of ['none', 'gzip', 'lz4']) await fixed.produce(await foreignBatch(foreign, packer));
  const idempotentOffset = await fixed.produce(IDEMPOTENT_BATCH);
  const member = new RawGroupClient(context, broker.kafkaPort, 'auditors');
  await until(() => member.lead(assignmentOf('fixed', [2])));
  expect(await member.commit(2, { topic: 'fixed', partition: 2, metadata: 'note' })).toBe('NONE');
  const kafka = { idempotentOffset, memberId: member.memberId, generation: member.generation };

  await sendStep(2);
  const topics = {
    orders: await readRecords(zookeeper, 'orders', 3 * KEYS),
    'a/b 😀': await readRecords(zookeeper, 'a/b 😀', 16),
    'billing.dead-letters': letters,
    fixed: await readRecords(zookeeper, 'fixed', 7),
  };
  await producer.send('staged', 'delayed', { delayMs: 1000 });
  await broker.kill();

  const nodes = {};
  for (const queue = ['/']; queue.length > 0; ) {
    const path = queue.shift();
    const node = await registry.read(path);
    if (!node || node.owner !== undefined) continue;
    if (path !== '/') nodes[path] = node.data;
    queue.push(...(await registry.children(path)).map((name) => posix.join(path, escapeName(name))));
  }
  await mkdir(folder);
  await tar(
    '--owner=0',
    '--group=0',
    '--numeric-owner',
    // The reserve is megabytes of random bytes, which a broker writes again.
    '--exclude=broker-0/reserve',
    '-C',
    dirname(broker.dataFolder),
    '-czf',
    join(folder, 'data.tar.gz'),
    'broker-0',
  );
  await writeJson(join(folder, 'registry.json'), nodes);
  await writeJson(join(folder, 'contents.json'), { topics, deadLetterId, kafka });
}

export async function thaw(context: TestContext, folder: string) {
  const zookeeper = freshRoot();
  const registry = await openRegistry(context, { zookeeper });
  await registry.ensure('/');
  const nodes = Object.entries<string>(await readJson(join(folder, 'registry.json')));
  await registry.transact(nodes.map(([path, data]) => ({ type: 'create', path, data })));
  const dataPath = scratchFolder();
  await tar('-C', dataPath, '-xzf', join(folder, 'data.tar.gz'));
  return {
    cluster: await start(context, zookeeper, dataPath),
    contents: await readJson(join(folder, 'contents.json')),
  };
}
