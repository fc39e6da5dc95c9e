import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { runCommand } from '../support/command.ts';

let cluster: Awaited<ReturnType<typeof startCluster>>;
beforeAll(async () => {
  const topics = { '*': null, 'metaq-bench': {}, orders: {} };
  cluster = await startCluster({ brokers: 2, settings: { system: { numPartitions: 2 }, topics } });
});
afterAll(() => cluster.close());

const SMALL = ['--count', '3000', '--rate', '500', '--seconds', '1'];
const bench = (...args) => runCommand(['bench', '--zookeeper', cluster.zookeeper, ...SMALL, ...args]);

test.concurrent('it prints rates and a histogram, with progress apart', async ({ expect }) => {
  const { status, stdout, stderr } = await bench('--batch', '500');
  expect(stderr).toContain('Producing 3000 messages');
  expect(status).toBe(0);
  expect(stdout).toMatch(/^Produce +[\d,]+ messages\/s.*\(3,000 in.*by sendBatch of 500$/m);
  expect(stdout).toMatch(/^Consume +[\d,]+ messages\/s.*all arrived, 0 twice/m);
  expect(stdout).toMatch(/^ +< [\d.]+ ms +#+ +\d+$/m);
  expect(stdout).not.toContain('Producing');
});

test.concurrent("on a topic in use, it counts only its own messages and moves no group's offsets", async ({
  expect,
}) => {
  const { zookeeper } = cluster;
  const readAsBilling = async (isLast) => {
    const values = [];
    await using consumer = await createConsumer({ zookeeper, group: 'billing' });
    await consumer.subscribe('orders', ({ value }) => void values.push(value));
    await expect.poll(() => isLast(values), { timeout: 30_000 }).toBe(true);
    return values;
  };
  await using producer = await createProducer({ zookeeper });
  await producer.send('orders', 'billed');
  await readAsBilling((values) => values.includes('billed'));
  await producer.send('orders', 'not billed yet');

  for (const _run of ['first', 'after the first']) {
    const { stdout } = await bench('--topic', 'orders', '--size', '8', '--window', '64', '--json');
    const { produce, consume, latency, ...rest } = JSON.parse(stdout);
    expect(rest).toEqual({ topic: 'orders', partitions: 4, size: 8, window: 64, batch: 1 });
    expect([produce.count, consume.count, consume.duplicates]).toEqual([3000, 3000, 0]);
    expect(latency.count).toBe(500);
    expect(latency.histogram.reduce((sum, { count }) => sum + count, 0)).toBe(500);
  }

  expect(await readAsBilling((values) => values.includes('not billed yet'))).not.toContain('billed');
});

test.concurrent.each([
  [['--size', '7'], /--size.*from 8/],
  [['--rate', 'fast'], /--rate.*whole number/],
  [['--size', '1000000', '--window', '1000'], /--window times --size/],
  [['--window', '10', '--batch', '20'], /--batch is over the --window of 10/],
  [['--topic', 'absent'], /absent/],
  [['--size', '5000000', '--count', '2'], /maxMessageSize/],
])('%j is refused in a sentence', async (args, cause) => {
  const { status, stdout, stderr } = await bench(...args);
  expect(stderr).toMatch(cause);
  expect(stderr).not.toMatch(/^\s+at /m);
  expect([status, stdout]).toEqual([1, '']);
});
