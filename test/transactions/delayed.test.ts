import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { openProducer, outcomeOf } from '../support/producers.ts';
import { range, sorted, watchTopics } from '../support/staging.ts';

const YEAR_MS = 365 * 86_400_000;
let cluster: Cluster;

beforeAll(async () => {
  const topics = { brief: { deletePolicy: 'delete,1s', deleteWhen: '* * * * * ?' } };
  cluster = await startCluster({ replicas: 2, settings: { system: { numPartitions: 2 }, topics } });
});
afterAll(() => cluster.close());

async function scene(context, topic) {
  const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
  await producer.partitions(topic);
  return { producer, watch: await watchTopics(context, cluster.zookeeper, topic) };
}

describe.concurrent('a delayed message', () => {
  test('comes when it is due, as it was sent, and holds up no other', async (context) => {
    const { producer, watch } = await scene(context, 'due');
    const fields = { key: 'k', tag: 'x', headers: { a: 'b' } };
    await producer.send('due', 'next year', { key: 'k', delayMs: YEAR_MS });
    const startMs = Date.now();
    const sent = await Promise.all([
      producer.send('due', { at: 900 }, { ...fields, delayMs: 900 }),
      producer.send('due', { at: 600 }, { key: 'k', id: 'own', deliverAt: new Date(startMs + 600) }),
      producer.send('due', { at: 1 }, { key: 'k', delayMs: 1 }),
      producer.send('due', { at: 0 }, { key: 'k', deliverAt: 0 }),
    ]);
    await watch.reaches(4);
    const seen = watch.seen.toReversed();
    expect(seen.map(({ id, partition }) => ({ id, partition }))).toEqual(sent);
    expect(seen[0]).toMatchObject(fields);
    for (const { value, timestamp } of seen) expect(timestamp).toBeGreaterThanOrEqual(startMs + value.at);
    expect(await watch.settled(producer)).toHaveLength(4);
  });

  test('may be as large as any other', async (context) => {
    const { producer, watch } = await scene(context, 'large');
    const value = Buffer.alloc(4 << 20, 7);
    await Promise.all([0, 1].map((delayMs) => producer.send('large', value, { delayMs })));
    await watch.reaches(2);
    expect(watch.values().map((each) => each.equals(value))).toEqual([true, true]);
  });

  test('outlasts the retention of its topic', async (context) => {
    const { producer, watch } = await scene(context, 'brief');
    await producer.send('brief', 1, { delayMs: 3500 });
    await watch.reaches(1);
  });

  test.for([
    [{ delayMs: '5s' }, 'INVALID_OPTION'],
    [{ deliverAt: 1_900_000_000 }, 'INVALID_OPTION'],
    [{ deliverAt: 20_300_517 }, 'INVALID_OPTION'],
    [{ delayMs: Number.NaN }, 'INVALID_OPTION'],
    [{ deliverAt: new Date('never') }, 'INVALID_OPTION'],
    [{ deliverAt: '2030-01-01' }, 'INVALID_OPTION'],
    [{ delayMs: 1, deliverAt: 1 }, 'INVALID_OPTION'],
    [{ delayMs: 2 * YEAR_MS }, 'LIMIT_EXCEEDED'],
    [{ deliverAt: Number.POSITIVE_INFINITY }, 'LIMIT_EXCEEDED'],
  ])('is refused with %o', async ([options, code], context) => {
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
    expect(await outcomeOf(producer.send('due', 1, options))).toMatchObject({ code, outcome: 'not-written' });
  });
});

test('delayed messages come once each and never early, through a failover and a restart of all', async (context) => {
  const { producer, watch } = await scene(context, 'failover');
  const count = 6000;
  const startMs = Date.now();
  const dueMs = (n) => startMs + ((n * 7919) % count);
  const send = (from, to) =>
    producer.sendBatch(
      'failover',
      range(to - from).map((n) => ({ value: from + n, deliverAt: dueMs(from + n) })),
    );
  await send(0, 4000);
  await watch.reaches(300);
  const sending = send(4000, count);
  const first = await cluster.leader();
  await first.kill();
  await sending;
  await watch.reaches(Math.min(count, watch.seen.length + 300));
  await (await cluster.leader()).kill();
  await Promise.all(cluster.brokers.map((broker) => broker.restart()));
  await watch.reaches(count);
  expect(sorted(await watch.settled(producer))).toEqual(range(count));
  expect(watch.seen.filter(({ tag, value, timestamp }) => !tag && timestamp < dueMs(value))).toEqual([]);
});
