import { setTimeout as sleep } from 'node:timers/promises';
import { createAdmin } from '@metaq/admin';
import { createProducer } from '@metaq/producer';
import { describe, expect, type TestContext, test } from 'vitest';
import { batchOf, valuesIn } from '../../../../test/support/batches.ts';
import { readAll, replicaSet } from '../../../../test/support/embedded-set.ts';
import { startProxy } from '../../../../test/support/proxy.ts';
import { QUIET } from '../../../../test/support/quiet.ts';
import { until } from '../../../../test/support/registry.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

async function setOfThree(context: TestContext, options = {}) {
  const disks = [new TestDisk(), new TestDisk(), new TestDisk()];
  const set = await replicaSet(context, 3, { disks, system: { numPartitions: 1 }, ...options });
  await until(async () => expect((await set.standing()).inSync).toEqual([0, 1, 2]));
  const producerWith = async (address: object) => {
    const producer = await createProducer({ ...address, logger: QUIET });
    context.onTestFinished(() => producer.close());
    return producer;
  };
  return { ...set, disks, producerWith };
}

describe.concurrent('a leader', () => {
  test('whose disk is full hands over, and follows once it has space', async (context) => {
    const set = await setOfThree(context);
    const topic = await set.topicAt(0);
    set.disks[0].capacity = 0;
    const values: string[] = [];
    const next = () => batchOf([`${values.length}`.padEnd(100_000)], { sequence: values.length });
    while (typeof (await topic.produce(next())) === 'number') values.push(`${values.length}`.padEnd(100_000));

    await until(async () => expect((await set.standing()).leader).not.toBe(0));
    expect(set.logged.join()).toMatch(/The disk is full, so replica [12] is asked to take over/);
    const { leader } = await set.standing();
    await until(async () => expect(await (await set.topicAt(leader)).produce(next())).toBe(values.length));
    expect((await readAll(await set.topicAt(leader), values.length + 1)).values.slice(0, -1)).toEqual(values);

    set.disks[0].capacity = Number.POSITIVE_INFINITY;
    await until(async () => expect(await set.standing()).toMatchObject({ leader, inSync: [0, 1, 2] }));
  });

  test.for(['ZooKeeper', 'a list of addresses'])(
    'that no client can reach hands over to a replica that they find through %s',
    async (way, context) => {
      const fronts = await Promise.all([0, 1, 2].map(() => startProxy(0)));
      context.onTestFinished(() => Promise.all(fronts.map((front) => front.close())));
      const set = await setOfThree(context, {
        systemOf: (replicaId) => ({ advertisedPort: fronts[replicaId].port, peerHostName: '127.0.0.1' }),
      });
      for (const [replicaId, front] of fronts.entries()) front.retarget(set.replicas[replicaId].broker.port);
      const producer = await set.producerWith(
        way === 'ZooKeeper'
          ? { zookeeper: set.zookeeper }
          : { brokers: fronts.map(({ address }) => address) },
      );
      await producer.send('t', 'before');

      fronts[0].refuse();
      fronts[1].refuse();
      expect(await producer.send('t', 'after')).toMatchObject({ offset: 1 });
      expect((await set.standing()).leader).toBe(2);
    },
  );

  test('drops a follower that is slow most of the time, names it, and takes it back when it is quick', async (context) => {
    const set = await setOfThree(context);
    const producer = await set.producerWith({ zookeeper: set.zookeeper });
    let isSending = true;
    const sending = (async () => {
      while (isSending) await producer.send('t', 'x').then(() => sleep(20));
    })();
    // Well within the half session timeout after which a follower counts as silent.
    set.disks[2].onChange = (kind, path) =>
      kind === 'sync' && path.includes('journal') ? sleep(450) : undefined;

    await until(() => expect(set.logged.join()).toContain('waiting for replica 2'));
    await until(async () => expect((await set.standing()).inSync).toEqual([0, 1]));
    set.disks[2].onChange = () => {};
    await until(async () => expect((await set.standing()).inSync).toEqual([0, 1, 2]));
    isSending = false;
    await sending;
  });
});

describe.concurrent('the one survivor of three serves what is committed', () => {
  test.for([
    { survivor: 0, restarts: true },
    { survivor: 1, restarts: false },
    { survivor: 1, restarts: true },
  ])('as replica $survivor, with a restart: $restarts', async ({ survivor, restarts }, context) => {
    const set = await setOfThree(context);
    const topic = await set.topicAt(0);
    await until(async () => expect(await topic.produce(batchOf(['a', 'b']))).toBe(0));
    await set.stop(2);
    await until(async () => expect((await set.standing()).inSync).toEqual([0, 1]));
    await set.stop(1 - survivor);
    if (restarts) await set.stop(survivor).then(() => set.start(survivor));

    const served = await set.topicAt(survivor);
    const { reply } = await (await set.replicas[survivor].connect()).request('offsets', {
      partitions: [[served.topicId, 0]],
      at: 'latest',
    });
    expect(reply.offsets).toEqual([2]);
    expect((await readAll(served, 2)).values).toEqual(['a', 'b']);
    expect(await served.produce(batchOf(['c'], { sequence: 1 }))).toMatchObject({
      code: 'NOT_ENOUGH_REPLICAS',
    });
  });

  test('and does not serve batches that only it has', async (context) => {
    const set = await setOfThree(context);
    const topic = await set.topicAt(0);
    await until(async () => expect(await topic.produce(batchOf(['committed']))).toBe(0));
    for (const disk of set.disks.slice(1)) {
      disk.onChange = () => {
        throw Object.assign(new Error('EIO: write'), { code: 'EIO', syscall: 'write' });
      };
    }
    expect(await topic.produce(batchOf(['in doubt'], { sequence: 1 }))).toMatchObject({ outcome: 'unknown' });
    for (const replicaId of [1, 2, 0]) await set.stop(replicaId);
    await set.start(0);

    const served = await set.topicAt(0);
    const connection = await set.replicas[0].connect();
    const offsetAt = async (at) =>
      (await connection.request('offsets', { partitions: [[served.topicId, 0]], at })).reply.offsets[0];
    expect([await offsetAt('earliest'), await offsetAt(0)]).toEqual([0, 0]);
    // Another leader may have shown the second message, so its end could be too low.
    expect(await offsetAt('latest')).toMatchObject({ code: 'NOT_ENOUGH_REPLICAS' });
    expect([...valuesIn((await served.fetch([0])).body).values()]).toEqual(['committed']);
    const admin = await createAdmin({ zookeeper: set.zookeeper, logger: QUIET });
    context.onTestFinished(() => admin.close());
    await until(async () =>
      expect(await admin.browse('t')).toMatchObject({ messages: [{ offset: 0 }], unavailable: [] }),
    );
  });
});
