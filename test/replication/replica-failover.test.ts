import { describe, expect, test } from 'vitest';
import { batchOf } from '../support/batches.ts';
import { until } from '../support/registry.ts';
import { replicaScene } from '../support/replica-scene.ts';

describe.concurrent('a replica set', { timeout: 120_000 }, () => {
  test('loses nothing and stores nothing twice when its leader is killed again and again', async (context) => {
    const { wired, flows, verify, join, judge, allInSync } = await replicaScene(context, 3);
    // It would take a second copy of any message that was rerouted.
    await wired.addSet(1);
    await flows();
    const { events } = await join();
    for (let kills = 0; kills < 4; kills++) {
      const leader = await wired.leader();
      // With replies lost, there are always batches that the set has and the producer doubts.
      leader.clientLink.drop('replies');
      const { replies } = leader.clientLink.dropped;
      await until(() => expect(leader.clientLink.dropped.replies).toBeGreaterThan(replies));
      await leader.end('kill');
      leader.clientLink.heal();
      await flows();
      await leader.start();
      await allInSync();
    }
    await verify();
    await judge();
    expect([events.revoked, events.lost]).toEqual([[], []]);
  });

  test('replaces a frozen leader, which then acknowledges nothing and follows', async (context) => {
    const { wired, flows, verify, topicAt, standing } = await replicaScene(context, 3);
    await flows();
    const leader = await wired.leader();
    const direct = await topicAt(leader, 'direct');
    process.kill(leader.process.pid, 'SIGSTOP');
    await until(async () => expect((await standing()).leader).not.toBe(leader.replicaId));
    await flows();

    const late = direct.produce(batchOf(['late'])).catch((error) => error);
    process.kill(leader.process.pid, 'SIGCONT');
    expect(await late).toMatchObject({ code: expect.any(String) });
    await until(async () => expect((await standing()).inSync).toContain(leader.replicaId));
    await flows();
    await verify();
    const { body } = await (await topicAt(await wired.leader(), 'direct')).fetch([0]);
    expect(body).toHaveLength(0);
  });

  test('is never led by a replica that fell out of sync', async (context) => {
    const { wired, flows, verify, standing, registry, allInSync } = await replicaScene(context, 3);
    await flows();
    const leader = await wired.leader();
    const [current, stale] = leader.peers;
    const links = [...leader.linksWith(stale, current), ...leader.zooKeeperLinks];
    for (const link of leader.linksWith(stale)) link.blackHole();
    await until(async () => expect((await standing()).inSync).not.toContain(stale.replicaId));
    await flows();

    // The one replica that could take over is away, so the stale one has every chance.
    for (const link of leader.linksWith(current)) link.blackHole();
    await current.end('kill');
    for (const link of leader.zooKeeperLinks) link.blackHole();
    await leader.end('kill');
    for (const link of links) {
      link.cut();
      link.heal();
    }
    await until(async () => {
      const reply = await fetch(`http://127.0.0.1:${stale.process.httpPort}/readyz`);
      expect((await reply.json()).reason).toMatch(/No leader is up, and only .* --accept-data-loss/);
    });
    expect(await registry.read('/brokers/ids/0')).toBeUndefined();

    await current.start();
    expect(await wired.leader()).toBe(current);
    await flows();
    await leader.start();
    await allInSync();
    await verify();
  });

  test('replaces a leader that keeps ZooKeeper and has lost everyone else', async (context) => {
    const { wired, flows, verify, standing, allInSync } = await replicaScene(context, 3);
    await flows();
    const leader = await wired.leader();
    const links = [leader.clientLink, ...leader.linksWith(...leader.peers)];
    for (const link of links) link.blackHole();
    await until(async () => expect((await standing()).leader).not.toBe(leader.replicaId));
    await flows();

    for (const link of links) {
      link.cut();
      link.heal();
    }
    await allInSync();
    await verify();
  });

  test('goes through a rolling restart with no failed send, no rebalance and no warning', async (context) => {
    const { set, flows, verify, join, judge } = await replicaScene(context, 3, { zookeeper: {} });
    await flows();
    const { events, logged } = await join();
    for (const replica of set) {
      await replica.end('stop');
      expect(await replica.process.exited).toBe(0);
      await flows();
      await replica.start();
      await replica.process.inSync();
    }
    await verify();
    await judge();
    expect([events.revoked, events.lost, logged]).toEqual([[], [], []]);
  });

  test('keeps its topics, its retention and its memory of duplicates under a new leader', async (context) => {
    const { wired, producer, topicAt, registry } = await replicaScene(context, 2, {
      system: { maxSegmentSize: 4096, numPartitions: 1 },
      topics: { short: { retentionBytes: 8192, deleteWhen: '* * * * * ?' } },
      zookeeper: {},
    });
    const fill = async () => {
      for (let count = 0; count < 10; count++) await producer.send('short', Buffer.alloc(3000));
    };
    const startOn = async (replica) => {
      const { reply } = await (await topicAt(replica, 'short')).fetch([0]);
      return reply.partitions[0][3];
    };
    const first = await wired.leader();
    const before = await topicAt(first, 'made-on-first-use');
    const batches = [0, 1].map((sequence) => batchOf(['a', 'b'], { sequence }));
    for (const batch of batches) await before.produce(batch);
    await fill();
    await until(async () => expect(await startOn(first)).toBeGreaterThan(5));

    await first.end('kill');
    const second = await wired.leader();
    expect(await registry.children('/brokers/topics/made-on-first-use')).toEqual(['0']);
    const after = await topicAt(second, 'made-on-first-use');
    expect(after.topicId).toBe(before.topicId);
    expect(await after.produce(batches[1])).toBe(2);
    expect(await after.produce(batchOf(['c'], { sequence: 2 }))).toBe(4);

    await fill();
    await until(async () => expect(await startOn(second)).toBeGreaterThan(15));
    expect(await producer.send('new', 'x')).toMatchObject({ offset: 0 });
    expect(await producer.send('short', 'x')).toMatchObject({ offset: 20 });
  });
});
