import { MIB } from '@metaq/common/protocol';
import { describe, expect, test } from 'vitest';
import { ownCluster, topicScene } from '../support/consumers.ts';
import { until } from '../support/registry.ts';
import { installedZooKeeper } from '../support/zookeeper.ts';

async function ownScene(context, options = {}) {
  const cluster = await ownCluster(context, options);
  return { cluster, ...(await topicScene(context, cluster.zookeeper, 't')) };
}

const problemsOf = ({ consumer }) => consumer.health().problems;

describe.concurrent('a group', () => {
  test('closing with every broker down commits, and the process exits by itself', async (context) => {
    const scene = await ownScene(context);
    await scene.send(2000);
    const member = scene.spawn({ handlerMs: 20 });
    await member.prints('end', 3);
    await scene.cluster.brokers[0].kill();
    await member.prints('log');
    expect(await member.end('SIGTERM')).toBe(0);
    expect(await scene.offsets()).toEqual({ '0-0': String(member.printed('start').length) });
  });

  test('overtaken by retention, it reports the gap and goes on at the oldest message', async (context) => {
    const scene = await ownScene(context, {
      settings: { system: { maxSegmentSize: 4096, retentionBytes: 8192, deleteWhen: '* * * * * ?' } },
    });
    await scene.send(1);
    const early = await scene.join();
    await scene.judge();
    await early.consumer.close();
    for (let round = 0; round < 10; round++) await scene.send(100);
    await until(async () => {
      const { consumer, events } = await scene.open({ group: undefined });
      const { value } = await consumer.messages('t').next();
      await consumer.close({ timeoutMs: 0 });
      // Only the last two rounds stay, so retention has nothing more to take from under the group.
      expect(value.offset).toBeGreaterThan(800);
      // What was gone before a reader began is no gap of its own.
      expect(events.gap).toEqual([]);
    });

    const offsets = [];
    const { events, logged } = await scene.join({}, ({ offset }) => offsets.push(offset));
    await until(async () => expect(await scene.offsets()).toEqual({ '0-0': '1001' }));
    const [oldest] = offsets;
    expect(events.gap).toEqual([
      { topic: 't', partition: '0-0', fromOffset: 1, toOffset: oldest, reason: 'retention' },
    ]);
    expect(logged).toEqual([expect.stringContaining(`Offsets 1 to ${oldest - 1} of partition 0-0`)]);
    expect(offsets).toHaveLength(1001 - oldest);
  });

  test.for(['down', 'silent'])(
    'health() names the partition of a broker that is %s, and it resumes unaided',
    async (fault, context) => {
      const scene = await ownScene(context, {
        brokers: 2,
        settings: { zookeeper: { 'zk.zkSessionTimeoutMs': 2000 } },
      });
      const broker = scene.cluster.brokers[1];
      await scene.send(10, {});
      const member = await scene.join();
      await scene.judge();
      if (fault === 'down') await broker.kill();
      else process.kill(broker.pid, 'SIGSTOP');

      await until(async () => expect(await scene.registry.children('/brokers/ids')).toEqual(['0']));
      const reason = expect.stringMatching(
        fault === 'down' ? /Broker 1 .*ECONNREFUSED/ : /Broker 1 .*silent/,
      );
      await until(() => expect(problemsOf(member)).toEqual([{ topic: 't', partition: '1-0', reason }]));
      await scene.send(5, { partition: '0-0' });
      await scene.judge();

      if (fault === 'down') await broker.restart();
      else process.kill(broker.pid, 'SIGCONT');
      await scene.send(5, { partition: '1-0' });
      await scene.judge();
      expect([member.consumer.health().ok, member.events.revoked, scene.history.handlings.length]).toEqual([
        true,
        [],
        20,
      ]);
    },
  );

  test("from 'latest' does not wait for a broker that is down, and misses nothing that it gets later", async (context) => {
    const scene = await ownScene(context, { brokers: 2 });
    await scene.producer.send('t', 'old', { partition: '1-0' });
    await scene.cluster.brokers[1].kill();
    const first = await scene.join({ from: 'latest' });
    await until(() => expect(problemsOf(first)).toMatchObject([{ partition: '1-0' }]));
    await first.consumer.close();

    await scene.cluster.brokers[1].restart();
    await scene.cluster.addBroker();
    await scene.send(2, { partition: '1-0' });
    await until(async () => expect(await scene.producer.partitions('t')).toContain('2-0'));
    await scene.send(2, { partition: '2-0' });
    await scene.join({ from: 'latest' });
    await scene.judge();
    expect(scene.history.handlings).toHaveLength(4);
  });

  test('a missing topic is waited for, and a refusal rejects a subscription or shows in health()', async (context) => {
    const scene = await ownScene(context, { settings: { topics: { '*': null, other: {} } } });
    const [broker] = scene.cluster.brokers;
    const member = await scene.join({ from: 'latest' });
    const missing = expect.stringContaining('"t" does not exist');
    expect([problemsOf(member), member.logged]).toEqual([[{ topic: 't', reason: missing }], [missing]]);

    await broker.restart({ topics: { t: { acceptSubscribe: false } } });
    await scene.send(3);
    const reason = expect.stringContaining('acceptSubscribe');
    await until(() => expect(problemsOf(member)).toEqual([{ topic: 't', partition: '0-0', reason }]));
    const { consumer } = await scene.open({ group: 'late' });
    const refused = { code: 'SUBSCRIBE_REFUSED' };
    await expect(consumer.subscribe(['other', 't'], () => {})).rejects.toMatchObject(refused);
    await expect(consumer.messages('t').next()).rejects.toMatchObject(refused);
    expect(consumer.assignment()).toEqual([]);

    await broker.restart({ topics: { t: { acceptSubscribe: true } } });
    await scene.judge();
    expect(problemsOf(member)).toEqual([]);
  });

  test('it picks up where it was after ZooKeeper was away, and can be closed while it is', async (context) => {
    const zookeeper = await installedZooKeeper();
    context.onTestFinished(() => zookeeper.close());
    const scene = await ownScene(context, { zookeeper: zookeeper.address });
    await scene.send(100);
    const member = await scene.join({ sessionTimeoutMs: 3000 });
    await scene.judge();
    await zookeeper.stop();
    await until(() => expect(member.events.lost).toHaveLength(1));
    expect(problemsOf(member)[0].reason).toMatch(/ZooKeeper .* is not available/);
    await scene.send(100);
    expect(scene.history.handlings).toHaveLength(100);
    await zookeeper.start();
    await scene.judge();
    expect(scene.history.handlings).toHaveLength(200);

    // This member's lease must outlast a send and its handling, with no heartbeat answered.
    await member.consumer.close();
    const patient = await scene.join();
    // An owner writes to ZooKeeper before its first handler.
    await scene.send(1);
    await scene.judge();
    process.kill(zookeeper.pid, 'SIGSTOP');
    try {
      await scene.send(1);
      await scene.judge();
      await patient.consumer.close({ timeoutMs: 100 });
    } finally {
      process.kill(zookeeper.pid, 'SIGCONT');
    }
    expect(patient.logged).toContainEqual(expect.stringContaining('was not committed'));
  });
});

test('memory levels off with a backlog of 2 GB in 64 partitions and a slow handler', {
  timeout: 180_000,
}, async (context) => {
  const scene = await ownScene(context, { settings: { system: { numPartitions: 64 } } });
  const round = Array(1024).fill({ value: Buffer.alloc(32 * 1024, 1) });
  for (let sentMib = 0; sentMib < 2048; sentMib += 32) await scene.producer.sendBatch('t', round);

  // About 250 MB go through the handlers, while all the rest could have been fetched many times over.
  const member = scene.spawn({ handlerMs: 25, onlyMemory: true });
  await member.prints('memory', 16);
  const peak = Math.max(...member.printed('memory').map(({ bytes }) => bytes));
  expect(peak).toBeGreaterThan(16 * MIB);
  expect(peak).toBeLessThan(160 * MIB);
  expect(member.printed('log')).toEqual([]);
});
