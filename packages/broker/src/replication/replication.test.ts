import { open, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { batchOf, valuesIn } from '../../../../test/support/batches.ts';
import { topicOn } from '../../../../test/support/embedded-broker.ts';
import { readAll, replicaSet } from '../../../../test/support/embedded-set.ts';
import { until } from '../../../../test/support/registry.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

describe.concurrent('a replica set', () => {
  test('a late replica copies everything, and as leader knows every message and every retry', async (context) => {
    const set = await replicaSet(context, 1, { system: { maxSegmentSize: 100_000 } });
    const values = Array.from({ length: 50 }, (_, n) => `${n}`.padEnd(60_000));
    let topic = await set.topicAt(0);
    for (const [sequence, value] of values.entries()) await topic.produce(batchOf([value], { sequence }));
    await set.start(1);
    await set.inSync(1);
    await expect(set.replicas[1].connect()).rejects.toMatchObject({ code: 'NOT_LEADER' });

    await set.stop(0);
    topic = await set.topicAt(1);
    expect(await topic.produce(batchOf([values[49]], { sequence: 49 }))).toBe(49);
    expect(await readAll(topic, 50)).toEqual({ values, gaps: [] });
  });

  test("nothing is acknowledged or served before a follower's sync", async (context) => {
    const disks = [new TestDisk(), new TestDisk()];
    const set = await replicaSet(context, 2, { disks, system: { minInSync: 2 } });
    const topic = await set.topicAt(0);
    await until(async () => expect(await topic.produce(batchOf(['first']))).toBe(0));
    let finish: (() => void) | undefined;
    const held = new Promise<void>((resolve) => (finish = resolve));
    disks[1].onChange = () => held;

    const second = batchOf(['second'], { sequence: 1 });
    expect(await topic.produce(second)).toMatchObject({ code: 'NOT_ENOUGH_REPLICAS', outcome: 'unknown' });
    expect(await topic.produce(batchOf(['third'], { producerId: 2 }))).toEqual({
      code: 'NOT_ENOUGH_REPLICAS',
      message: expect.stringContaining('minInSync is 2'),
    });
    expect(valuesIn((await topic.fetch([0])).body).size).toBe(1);
    finish?.();
    await until(async () => expect(await topic.produce(second)).toBe(1));
  });

  test.for(['', ', also once it has been removed'])(
    'a former leader drops the tail that only it had%s',
    async (isRemoved, context) => {
      const disks = [new TestDisk(), new TestDisk()];
      const system = { minInSync: 2 };
      const set = await replicaSet(context, 2, {
        disks,
        system,
        systemOf: (id) => (id === 1 ? { minInSync: 1 } : {}),
      });
      let topic = await set.topicAt(0);
      await until(async () => expect(await topic.produce(batchOf(['kept']))).toBe(0));
      disks[1].onChange = () => {
        throw Object.assign(new Error('EIO: write'), { code: 'EIO', syscall: 'write' });
      };
      const orphan = batchOf(['orphan'], { producerId: 2 });
      expect(await topic.produce(orphan)).toMatchObject({ outcome: 'unknown' });
      await set.stop(0);
      disks[1].onChange = () => {};
      topic = await set.topicAt(1);
      if (isRemoved)
        await (await set.replicas[1].connect()).request('removeReplica', { brokerId: 0, replicaId: 0 });
      await until(async () => expect(await topic.produce(batchOf(['next'], { producerId: 3 }))).toBe(1));
      await set.start(0);
      await set.inSync(0);
      expect(set.logged).toContain('Dropping messages that the leader does not have');

      await set.stop(1);
      topic = await set.topicAt(0);
      await set.start(1);
      await until(async () => expect(await topic.produce(orphan)).toBe(2));
      expect(await readAll(topic, 3)).toEqual({ values: ['kept', 'next', 'orphan'], gaps: [] });
    },
  );

  test('a leader whose syncs fail hands over, and follows once its disk works', async (context) => {
    const disks = [new TestDisk(), new TestDisk()];
    const set = await replicaSet(context, 2, { disks });
    let topic = await set.topicAt(0);
    await topic.produce(batchOf(['first']));
    disks[0].failsSync = () => true;
    const second = batchOf(['second'], { sequence: 1 });
    expect(await topic.produce(second).catch((error) => error)).not.toBeTypeOf('number');
    topic = await set.topicAt(1);
    await until(async () => expect(await topic.produce(second)).toBe(1));

    disks[0].failsSync = () => false;
    await set.inSync(0);
    await set.stop(1);
    expect(await readAll(await set.topicAt(0), 2)).toEqual({ values: ['first', 'second'], gaps: [] });
  });

  test('a leader whose disk hangs hands over, and follows once it answers', async (context) => {
    const disks = [new TestDisk(), new TestDisk(), new TestDisk()];
    const set = await replicaSet(context, 3, { disks });
    let topic = await set.topicAt(0);
    await until(async () => expect(await topic.produce(batchOf(['first']))).toBe(0));
    let answer: (() => void) | undefined;
    const hang = new Promise<void>((resolve) => (answer = resolve));
    context.onTestFinished(() => answer?.());
    disks[0].onChange = () => hang;

    const batches = ['second', 'third'].map((value, index) =>
      batchOf([value], { sequence: index + 1, lowestAwaited: 1 }),
    );
    const refusals = await Promise.all(batches.map((batch) => topic.produce(batch).catch((error) => error)));
    expect(refusals).toMatchObject([{ outcome: 'unknown' }, { outcome: 'unknown' }]);
    await until(() =>
      expect(set.replicas[0].broker.readiness()).toEqual({
        ready: false,
        reason: 'The replica is waiting for its disk.',
      }),
    );
    topic = await until(() =>
      Promise.any([1, 2].map(async (id) => topicOn(await set.replicas[id].connect()))),
    );
    for (const [index, batch] of batches.entries())
      await until(async () => expect(await topic.produce(batch)).toBe(index + 1));

    answer?.();
    await set.inSync(0);
    expect(await readAll(topic, 3)).toEqual({ values: ['first', 'second', 'third'], gaps: [] });
  });

  test('a replica that is out of sync waits and says why, until an operator accepts the loss', async (context) => {
    const set = await replicaSet(context, 2);
    const topic = await set.topicAt(0);
    await topic.produce(batchOf(['kept']));
    await set.stop(1);
    expect(await topic.produce(batchOf(['lost'], { sequence: 1 }))).toBe(1);
    await set.stop(0);

    const { broker } = await set.start(1);
    await until(() => expect(broker.readiness().reason).toMatch(/only replica 0 .* --accept-data-loss/));
    await set.stop(1);
    await set.start(1, { acceptDataLoss: true });
    expect(set.logged.join()).toContain('Accepting the loss of any message stored after');
    expect(await (await set.topicAt(1)).produce(batchOf(['new'], { producerId: 2 }))).toBe(2 ** 46);

    await set.start(0);
    await set.inSync(0);
    await set.stop(1);
    expect(await readAll(await set.topicAt(0), 2)).toEqual({
      values: ['kept', 'new'],
      gaps: [{ fromOffset: 1, toOffset: 2 ** 46, reason: 'damage' }],
    });
  });

  test('a damaged batch is repaired from another replica, and no reader is told to skip it', async (context) => {
    const set = await replicaSet(context, 2);
    const values = ['a', 'b', 'c', 'd'].map((letter) => letter.repeat(1000));
    const topic = await set.topicAt(0);
    for (const [sequence, value] of values.entries()) await topic.produce(batchOf([value], { sequence }));
    const folder = join(set.dataPath, 'broker-0/topics', String(topic.topicId), '0');
    await until(async () => expect(await readdir(folder)).toHaveLength(1));

    await until(async () => {
      const file = await open(join(folder, '00000000000000000000.log'), 'r+');
      await file.write(Buffer.alloc(1500), 0, 1500, 1200).finally(() => file.close());
      expect(await readAll(topic, 4)).toEqual({ values, gaps: [] });
      expect(set.logged).toContain('Repaired messages from another replica');
    });
  });
});
