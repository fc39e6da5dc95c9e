import { expect, test } from 'vitest';
import { batchOf } from '../../../../test/support/batches.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

async function writeToNewTopic({ store }, topicId: number) {
  store.create({ topicId, index: 0, name: `${topicId}`, folder: `/data/${topicId}/0`, segmentBytes: 1e6 });
  store.current.append(store.current.log(topicId, 0), batchOf(['one']), 1);
  await store.current.checkpoint();
  await store.current.trim(store.current.log(topicId, 0), 1);
}

test('the slots of deleted topics are used again, and the bounds of the other topics stay', async () => {
  const disk = new TestDisk();
  const rig = await openRig(disk);
  await rig.append(0, ['kept']);
  for (let topicId = 100; topicId < 120; topicId++) {
    await writeToNewTopic(rig, topicId);
    await rig.store.discard(topicId);
  }
  await rig.store.close();
  expect(disk.contents('/data/ends')).toHaveLength(2 * 32);

  for (const name of ['checkpoint.0', 'checkpoint.1', 'journal.0', 'journal.1', '7/0'])
    await disk.remove(`/data/${name}`);
  expect((await openRig(disk)).log().floorOffset).toBe(1);
});

test('a start frees the slots of topics that were deleted while the broker was down', async () => {
  const disk = new TestDisk();
  for (let topicId = 100; topicId < 105; topicId++) {
    const rig = await openRig(disk);
    await writeToNewTopic(rig, topicId);
    await rig.store.close();
  }
  expect(disk.contents('/data/ends')).toHaveLength(32);
});
