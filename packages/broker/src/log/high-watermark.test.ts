import { expect, test } from 'vitest';
import { until } from '../../../../test/support/registry.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

/** A store with three messages, of which two are committed. */
async function twoOfThree() {
  const disk = new TestDisk();
  const rig = await openRig(disk);
  for (const value of ['a', 'b', 'c']) await rig.append(0, [value]);
  rig.log().advanceHighWatermark(2);
  return { disk, rig };
}

test('the bounds file keeps the high watermark through a kill', async () => {
  const { disk } = await twoOfThree();
  await until(() => {
    const slot = disk.contents('/data/ends');
    expect([slot.readDoubleLE(24), slot.readUInt32LE(12)]).toEqual([3, 2]);
  });
  expect((await openRig(disk.kill())).log()).toMatchObject({ endOffset: 3, highWatermark: 2 });
});

test('a checkpoint keeps the high watermark when the bounds file is lost', async () => {
  const { disk, rig } = await twoOfThree();
  await rig.store.current.checkpoint();
  const next = disk.cutPower();
  await next.remove('/data/ends');
  expect((await openRig(next)).log()).toMatchObject({ endOffset: 3, highWatermark: 2 });
});

test('a truncation lowers the high watermark durably', async () => {
  const { disk, rig } = await twoOfThree();
  await rig.store.current.truncate([{ log: rig.log(), offset: 1 }]);
  const after = await openRig(disk.cutPower());
  expect(after.log()).toMatchObject({ endOffset: 1, highWatermark: 1 });
});
