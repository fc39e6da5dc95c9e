import { describe, expect, type TestContext, test } from 'vitest';
import { batchOf } from '../../../../test/support/batches.ts';
import { readAll, replicaSet } from '../../../../test/support/embedded-set.ts';
import { until } from '../../../../test/support/registry.ts';

/** A stopped set on a restored ZooKeeper, which still lists the last replica as in sync. That one lacks 'second'. */
async function afterRestore(context: TestContext, count: number, { changesEpoch = false } = {}) {
  const set = await replicaSet(context, count);
  const stale = count - 1;
  await until(async () => expect((await set.standing()).inSync).toHaveLength(count));
  expect(await (await set.topicAt(0)).produce(batchOf(['first']))).toBe(0);
  const restore = await set.snapshotRegistry();
  await set.stop(stale);
  if (changesEpoch) {
    await until(async () => expect((await set.standing()).inSync).not.toContain(stale));
    await set.stop(0).then(() => set.start(0));
  }
  const topic = await set.topicAt(0);
  await until(async () => expect(await topic.produce(batchOf(['second'], { sequence: 1 }))).toBe(1));
  expect(await (await set.topicAt(0, 'later')).produce(batchOf(['in a later topic']))).toBe(0);
  for (let replicaId = stale - 1; replicaId >= 0; replicaId--) await set.stop(replicaId);
  restore();
  return set;
}

describe.concurrent('after ZooKeeper is restored, a stale replica that starts first', () => {
  test.for([2, 3])('copies what it lacks from the others, in a set of %i', async (count, context) => {
    const set = await afterRestore(context, count);
    const stale = count - 1;
    await set.start(stale);
    // A client makes the topic that it lacks anew.
    await set.topicAt(stale, 'later');
    for (let replicaId = 0; replicaId < stale; replicaId++) await set.start(replicaId);
    await until(async () => expect((await set.standing()).inSync).toHaveLength(count));
    for (const replicaId of set.replicas.keys()) await set.inSync(replicaId);
    expect(set.logged).not.toContain('Dropping messages that the leader does not have');

    const { leader } = await set.standing();
    const topic = await set.topicAt(leader);
    await until(async () => expect(await topic.produce(batchOf(['third'], { sequence: 2 }))).toBe(2));
    expect(await readAll(topic, 3)).toEqual({ values: ['first', 'second', 'third'], gaps: [] });
    expect((await readAll(await set.topicAt(leader, 'later'), 1)).values).toEqual(['in a later topic']);
  });

  test.for(['the same epoch', 'a later epoch'])(
    'and takes writes alone, leaves the other with what it acknowledged in %s',
    async (when, context) => {
      const set = await afterRestore(context, 2, { changesEpoch: when === 'a later epoch' });
      await set.start(1);
      const topic = await set.topicAt(1);
      await until(async () => expect(await topic.produce(batchOf(['rival'], { producerId: 2 }))).toBe(1));
      const { broker } = await set.start(0);
      await until(() =>
        expect(broker.readiness().reason).toMatch(
          /as from offset 1 of "t".* were acknowledged\. It keeps them/,
        ),
      );
      expect((await set.standing()).inSync).toEqual([1]);

      await set.stop(0);
      await set.stop(1);
      await set.start(0, { acceptDataLoss: true });
      expect((await readAll(await set.topicAt(0), 2)).values).toEqual(['first', 'second']);
      await set.start(1);
      await set.inSync(1);
    },
  );
});
