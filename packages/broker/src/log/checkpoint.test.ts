import { packPlain } from '@metaq/common/protocol';
import { crc32 } from '@node-rs/crc32';
import { expect, test } from 'vitest';
import { Random } from '../../../../test/support/random.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';
import { CheckpointFile } from './checkpoint.ts';
import { makeDurableFolder, withFile } from './disk/disk.ts';
import { StateFile } from './disk/state-file.ts';

const upTo = (end: number) => Array.from({ length: end }, (_, n) => n);
const bodyBytes = (disk: TestDisk) => disk.contents('/data/checkpoint.0').readUInt32LE(20);
const stored = async (disk: TestDisk) => (await new CheckpointFile(disk, '/data').read()).partitions;

/** Every append starts a new segment. Partition 0 has `segments` of them, and each other partition has one. */
async function filledStore(disk: TestDisk, partitions: number, segments: number) {
  const options = { partitions, segmentBytes: 1 };
  const first = await openRig(disk, options);
  await Promise.all([...upTo(partitions), ...Array(segments - 1).fill(0)].map((n) => first.append(n, ['x'])));
  await first.store.close();
  const rig = await openRig(disk, options);
  await rig.store.current.checkpoint();
  return rig;
}

test('a checkpoint adds only the logs and the segments that changed', async () => {
  const disk = new TestDisk();
  const rig = await filledStore(disk, 100, 200);
  await rig.append(0, ['first']);
  await rig.store.current.checkpoint();
  const before = bodyBytes(disk);
  await rig.append(1, ['second']);
  await rig.store.current.checkpoint();
  expect(before).toBeGreaterThan(20_000);
  expect(bodyBytes(disk) - before).toBeGreaterThan(0);
  expect(bodyBytes(disk) - before).toBeLessThan(500);

  const log = rig.log(0);
  log.advanceHighWatermark(1);
  expect(log.snapshot(false).state.segments).toHaveLength(1);
});

test.for([1, 2, 3])('incremental checkpoints add up to the state of the logs (seed %i)', async (seed) => {
  const random = new Random(seed);
  const disk = new TestDisk(random);
  const rig = await filledStore(disk, 20, 10);
  const store = rig.store.current;
  let incrementalCount = 0;
  for (const _ of upTo(120)) {
    const log = rig.log(random.int(0, 2));
    const offset = random.int(log.startOffset, log.endOffset);
    const append = () => rig.append(log.spec.index, ['x']);
    await random.pick([
      append,
      append,
      append,
      () => store.trim(log, offset),
      () => store.truncate([{ log, offset }]),
      () => log.advanceHighWatermark(offset),
      () => log.raiseFloor(offset),
      () => store.clearFloor(log),
      () => log.roll(),
    ])();
    const before = bodyBytes(disk);
    await store.checkpoint();
    if (bodyBytes(disk) > before) incrementalCount++;
    const [, , state] = (await stored(disk)).find(([, index]) => index === log.spec.index) ?? [];
    if (!state) expect([log.endOffset, log.floorOffset]).toEqual([0, 0]);
    else {
      const { endOffset, highWatermark, floorOffset, epochs } = log;
      const segments = log.segments.map((segment) => segment.state);
      expect(state).toMatchObject({ endOffset, highWatermark, floorOffset, epochs, segments });
    }
  }
  expect(incrementalCount).toBeGreaterThan(80);
  expect(bodyBytes(disk)).toBeLessThan(20_000);
});

test('the checkpoint forgets the logs of a deleted topic', async () => {
  const disk = new TestDisk();
  const rig = await filledStore(disk, 20, 1);
  await rig.store.discard(7);
  expect(await stored(disk)).toEqual([]);
});

test('a change is checkpointed even when the files cannot grow', async () => {
  const disk = new TestDisk();
  const rig = await filledStore(disk, 100, 1);
  await rig.store.close();
  const { store, log } = await openRig(disk, { partitions: 100 });
  await store.current.checkpoint();
  disk.capacity = disk.usedBytes;
  for (const index of upTo(50)) {
    log(index).advanceHighWatermark(1);
    expect(await store.current.checkpointUnlessFull()).toBe(true);
  }
  expect((await stored(disk)).filter(([, , state]) => state.highWatermark === 1)).toHaveLength(50);
});

test('a copy with a damaged change is ignored as a whole, and never read as an older checkpoint', async () => {
  const disk = new TestDisk();
  const rig = await filledStore(disk, 20, 1);
  await rig.append(0, ['new']);
  await rig.store.current.checkpoint();
  const lastByte = 28 + bodyBytes(disk) - 1;
  const flip = (bytes: Buffer) => bytes.fill(bytes[lastByte] ^ 1, lastByte, lastByte + 1);
  disk.damage('/data/checkpoint.0', flip);
  expect((await stored(disk)).find(([, index]) => index === 0)[2].endOffset).toBe(2);
  disk.damage('/data/checkpoint.1', flip);
  expect(await new CheckpointFile(disk, '/data').read()).toBeUndefined();
});

test('a state file of version 1 is read, and is rewritten so that version 0.1.0 sees a later format', async () => {
  const disk = new TestDisk();
  const old = Buffer.concat([Buffer.alloc(20), packPlain({ starts: 1 })]);
  old.writeUInt32LE(1, 4);
  old.writeUInt32LE(old.length - 20, 8);
  old.writeDoubleLE(1, 12);
  old.writeUInt32LE(crc32(old.subarray(4)), 0);
  await makeDurableFolder(disk, '/data');
  await withFile(disk, '/data/stamp.0', 'write-through', (file) => file.write([old], 0));

  const file = new StateFile(disk, '/data/stamp');
  expect(await file.read()).toEqual({ starts: 1 });
  await file.write({ starts: 2 });
  // Version 0.1.0 verifies this checksum, and only then looks at the format version.
  const bytes = disk.contents('/data/stamp.0');
  expect(crc32(bytes.subarray(4, 20 + bytes.readUInt32LE(8)))).toBe(bytes.readUInt32LE(0));
  expect(bytes.readUInt32LE(4)).toBe(2);
});
