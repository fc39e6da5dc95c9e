import { expect, test } from 'vitest';
import { batchOf } from '../../../../test/support/batches.ts';
import { Random } from '../../../../test/support/random.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

/** Three batches fill a segment. */
const RIG = { partitions: 2, segmentBytes: 2400 };
const named = (prefix: string, count: number) =>
  Array.from({ length: count }, (_, n) => `${prefix}${n}`.padEnd(650, '.'));
const OLD = named('old', 10);
const NEW = named('new', 4);

test.for([
  ['in mid-segment', 4],
  ["at a segment's start", 6],
  ['to nothing', 0],
] as const)('a truncation %s survives a power cut or a kill at every write and sync', async ([, offset]) => {
  let step = 0;
  for (let hasCrashed = true; hasCrashed; ) {
    step++;
    for (const how of ['cutPower', 'kill'] as const) {
      const disk = new TestDisk(new Random(step));
      const rig = await openRig(disk, RIG);
      await Promise.all(OLD.slice(0, 8).map((value) => rig.append(0, [value])));
      await rig.store.current.checkpoint();
      // These are only in the journal when the cut begins.
      await Promise.all([...OLD.slice(8).map((value) => rig.append(0, [value])), rig.append(1, ['other'])]);

      let acknowledged: number | undefined;
      const work = async () => {
        await rig.store.current.truncate([{ log: rig.log(), offset }]);
        for (acknowledged = 0; acknowledged < NEW.length; acknowledged++)
          await rig.append(0, [NEW[acknowledged]]);
        await rig.store.close();
      };
      let steps = 0;
      const next = await new Promise<TestDisk>((resolve, reject) => {
        disk.onChange = () => ++steps === step && resolve(disk[how]());
        work().then(() => resolve(disk[how]()), reject);
      });
      hasCrashed = steps >= step;

      const after = await openRig(next, RIG);
      const { values, gaps } = await after.read();
      const whole = acknowledged === undefined ? OLD : [...OLD.slice(0, offset), ...NEW];
      expect([...values.values()]).toEqual(
        whole.slice(0, Math.max(values.size, offset + (acknowledged ?? 0))),
      );
      expect({ gaps, floorOffset: after.log().floorOffset }).toEqual({ gaps: [], floorOffset: 0 });
      expect([...(await after.read(1)).values.values()]).toEqual(['other']);
      await after.store.close();
    }
  }
  expect(step).toBeGreaterThan(30);
});

test('after a truncation, a retry of a kept batch is a duplicate and one of a dropped batch is new', async () => {
  const disk = new TestDisk();
  let rig = await openRig(disk);
  const batch = (sequence: number) => batchOf([sequence], { sequence, lowestAwaited: 0 });
  for (const sequence of [0, 1, 2]) await rig.append(0, batch(sequence));
  await rig.store.current.truncate([{ log: rig.log(), offset: 1 }]);
  await rig.append(0, batchOf(['other'], { producerId: 99 }));
  expect(await rig.append(0, batch(1))).toBe(2);

  rig = await openRig(disk.cutPower());
  expect([
    await rig.append(0, batch(0)),
    await rig.append(0, batch(1)),
    await rig.append(0, batch(2)),
  ]).toEqual([0, 2, 3]);
  await rig.store.close();
});

test('a floor that has been cleared does not come back as a lost tail', async () => {
  const disk = new TestDisk();
  const { store, log, append } = await openRig(disk);
  log().raiseFloor(2 ** 46);
  await append(0, ['copied']);
  await store.current.retain(log(), { action: 'delete', ageMs: 0 });
  store.current.clearFloor(log());
  await store.close();

  const after = await openRig(disk);
  expect(after.log()).toMatchObject({ endOffset: 1, floorOffset: 0 });
  expect(after.logged).toEqual([]);
  await after.store.close();
});
