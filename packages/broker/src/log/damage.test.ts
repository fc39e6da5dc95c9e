import { Batch } from '@metaq/common/records';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { batchOf, batchWith } from '../../../../test/support/batches.ts';
import { until } from '../../../../test/support/registry.ts';
import { openRig, type RigOptions } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

const SEGMENT = '/data/7/0/00000000000000000000.log';
const COUNT = 20;
const text = (offset: number) => `message ${offset}`.padEnd(200, '.');
const BATCH_BYTES = batchOf([text(0)]).bytes.length;
const upTo = (end: number) => Array.from({ length: end }, (_, offset) => offset);
const flip = (position: number) => (bytes: Buffer) =>
  bytes.fill(bytes[position] ^ 0x10, position, position + 1);

/** A message a batch, in the segment's file, left by a clean stop or by a kill after the ends were noted. */
async function written(ending: 'stop' | 'kill', options: RigOptions = {}) {
  const disk = new TestDisk();
  const rig = await openRig(disk, { tuning: { directBytes: 1 }, ...options });
  for (const offset of upTo(COUNT)) await rig.append(0, [text(offset)]);
  if (ending === 'stop') await rig.store.close();
  else await until(() => expect(disk.contents('/data/ends').readDoubleLE(24)).toBe(COUNT));
  return disk.kill();
}

test('a repaired batch is found by its timestamp, although the index was rebuilt without it', async () => {
  const disk = new TestDisk();
  const before = await openRig(disk, { tuning: { directBytes: 1 } });
  for (const offset of upTo(8)) {
    const message = { value: 'x'.repeat(70_000), createdAt: offset === 2 ? 9000 : 1000 + offset };
    await before.append(0, batchWith([message], { producerId: offset + 1 }));
  }
  const copy = await before.log().inspect(2, 3, ({ batches }) => new Batch(Buffer.from(batches[0].bytes)));
  await before.store.close();
  disk.damage(SEGMENT, flip(2.5 * 70_000));
  disk.damage(SEGMENT.replace('.log', '.index'), (bytes) => bytes.fill(0));

  const { store, log, read } = await openRig(disk.kill());
  expect((await read(0, 7)).values.size).toBe(1);
  await read();
  await until(async () => expect(await log().findTimestamp(9000, 0)).toBeUndefined());
  expect(await store.current.patch(log(), log().holes[0], [copy])).toBe(true);
  expect(await log().findTimestamp(9000, 0)).toBe(2);
});

/** Checks what is served, and that the next message neither reuses an offset nor is lost to a later restart. */
async function expectServed(disk: TestDisk, missing: number[], options: RigOptions = {}) {
  const gaps =
    missing.length > 0 ? [{ fromOffset: missing[0], toOffset: missing.at(-1) + 1, reason: 'damage' }] : [];
  let rig = await openRig(disk, options);
  const { logged } = rig;
  expect(await rig.append(0, [text(COUNT)])).toBe(COUNT);
  for (const _ of ['now', 'after a power cut']) {
    const kept = upTo(COUNT + 1).filter((offset) => !missing.includes(offset));
    expect(await rig.read()).toEqual({ values: new Map(kept.map((offset) => [offset, text(offset)])), gaps });
    expect(logged.some((line) => line.includes('damaged'))).toBe(missing.length > 0);
    disk = disk.cutPower();
    rig = await openRig(disk, options);
  }
}

describe.for(['stop', 'kill'] as const)('after a %s', (ending) => {
  test('a torn tail is cut', async () => {
    const disk = await written(ending);
    disk.damage(SEGMENT, (bytes) => Buffer.concat([bytes, bytes.subarray(0, 100)]));
    await expectServed(disk, []);
  });

  test('a zero-filled tail is cut', async () => {
    const disk = await written(ending);
    disk.damage(SEGMENT, (bytes) => Buffer.concat([bytes, Buffer.alloc(5000)]));
    await expectServed(disk, []);
  });

  test('a flipped bit anywhere costs its own batch alone, and is reported', async () => {
    await fc.assert(
      fc.asyncProperty(
        fc.nat(COUNT - 1),
        fc.oneof(fc.nat(60), fc.nat(BATCH_BYTES - 1)),
        async (offset, byte) => {
          const disk = await written(ending);
          disk.damage(SEGMENT, flip(offset * BATCH_BYTES + byte));
          await expectServed(disk, [offset]);
        },
      ),
      { numRuns: 60, seed: 2 },
    );
  });

  test('acknowledged bytes that are gone are a gap, and their offsets stay used', async () => {
    const disk = await written(ending);
    disk.damage(SEGMENT, (bytes) => bytes.subarray(0, 17.5 * BATCH_BYTES));
    await expectServed(disk, [17, 18, 19]);
  });

  test('a missing segment is a gap', async () => {
    const options = { segmentBytes: 5 * BATCH_BYTES };
    const disk = await written(ending, options);
    await disk.remove('/data/7/0/00000000000000000005.log');
    await disk.syncFolder('/data/7/0');
    await expectServed(disk, [5, 6, 7, 8, 9], options);
  });

  test.for([['checkpoint.0'], ['checkpoint.1'], ['ends'], ['checkpoint.0', 'checkpoint.1', 'ends']])(
    'empty metadata loses nothing: %s',
    async (names) => {
      const disk = await written(ending);
      for (const name of names) disk.damage(`/data/${name}`, () => Buffer.alloc(0));
      await expectServed(disk, []);
    },
  );

  test('with no metadata left, damage is not taken for a torn tail', async () => {
    const disk = await written(ending);
    for (const name of ['checkpoint.0', 'checkpoint.1', 'ends'])
      disk.damage(`/data/${name}`, () => Buffer.alloc(0));
    disk.damage(SEGMENT, flip(3 * BATCH_BYTES + 5));
    await expectServed(disk, [3]);
  });
});

test('damage to the journal is a gap, not a reuse of offsets', async () => {
  const disk = await written('kill', { tuning: {} });
  const [journal] = disk.files().find(([path]) => path.includes('journal'));
  disk.damage(journal, (bytes) => flip(bytes.indexOf('message 18'))(bytes));
  await expectServed(disk, [18]);
});

describe('damage together with a power cut that takes the bounds file', () => {
  const JOURNAL = { tuning: {} };
  const zeros = (start: number, end: number) => (bytes: Buffer) => bytes.fill(0, start, end);
  const sectorAt = (position: number) =>
    zeros(position - (position % 512), position - (position % 512) + 512);
  const journalOf = (disk: TestDisk) => disk.files().find(([path]) => path.includes('journal'))[0];
  function withoutNotes(disk: TestDisk) {
    disk.damage('/data/ends', () => Buffer.alloc(0));
    return disk;
  }

  /** Whatever is not served is in a gap, and no offset below `count` is used again. */
  async function expectAccountedFor(disk: TestDisk, count = COUNT, options: RigOptions = {}, index = 0) {
    const rig = await openRig(disk, options);
    expect(await rig.append(index, ['next'])).toBeGreaterThanOrEqual(count);
    const { values, gaps } = await rig.read(index);
    const isInGap = (offset) =>
      gaps.some(({ fromOffset, toOffset }) => fromOffset <= offset && offset < toOffset);
    expect(upTo(count).filter((offset) => !isInGap(offset) && !values.has(offset))).toEqual([]);
    return values;
  }

  test('a flipped bit in a segment costs its own batch alone, also the last', async () => {
    for (const byte of [1, 5, 9, 27, 35, 100, BATCH_BYTES - 1]) {
      for (const offset of [0, 17, COUNT - 1]) {
        const disk = withoutNotes(await written('kill'));
        disk.damage(SEGMENT, flip(offset * BATCH_BYTES + byte));
        if (offset < COUNT - 1) await expectServed(disk, [offset]);
        else expect((await expectAccountedFor(disk)).size).toBe(COUNT);
      }
    }
  });

  test.for([{}, { segmentBytes: 4 * BATCH_BYTES }])(
    'an empty sector is damage if a later batch was sent after an answer for what it held: %o',
    async (options) => {
      const disk = new TestDisk();
      const rig = await openRig(disk, { tuning: { directBytes: 1 }, ...options });
      for (const sequence of upTo(COUNT))
        await rig.append(0, batchOf([text(sequence)], { sequence, lowestAwaited: sequence }));
      const after = withoutNotes(disk.kill());
      after.damage(SEGMENT, sectorAt(3 * BATCH_BYTES));
      expect((await expectAccountedFor(after, COUNT, options)).get(COUNT - 1)).toBe(text(COUNT - 1));
    },
  );

  test('an entry of the index shows that a segment has been cut short', async () => {
    const disk = new TestDisk();
    const rig = await openRig(disk);
    const checkpoint = await rig.store.current.checkpoint().then(() => disk.contents('/data/checkpoint.0'));
    await Promise.all(upTo(COUNT).map((offset) => rig.append(0, [String(offset).padEnd(100_000)])));
    await rig.store.close();
    for (const copy of [0, 1]) disk.damage(`/data/checkpoint.${copy}`, () => checkpoint);
    disk.damage(SEGMENT, (bytes) => bytes.subarray(0, 1_550_000));
    await expectAccountedFor(withoutNotes(disk));
  });

  test('a flipped bit or an empty sector in the journal is a gap, if a round follows it', async () => {
    await fc.assert(
      fc.asyncProperty(fc.nat(), fc.boolean(), async (place, isSector) => {
        const disk = withoutNotes(await written('kill', JOURNAL));
        disk.damage(journalOf(disk), (bytes) => {
          // A third of the runs hit the first round, whose header names the cycle.
          const position = place % (place % 3 === 0 ? 40 : bytes.indexOf('message 16'));
          return (isSector ? sectorAt(position) : flip(position))(bytes);
        });
        await expectAccountedFor(disk);
      }),
      { numRuns: 150, seed: 5 },
    );
  });

  test('a damaged round is a gap in its own partition, or in each that it may have been for', async () => {
    const options = { partitions: 3 };
    for (const isIdentified of [true, false]) {
      const before = new TestDisk();
      const rig = await openRig(before, options);
      for (const index of [0, 1, 0]) await rig.append(index, [`for ${index}`]);
      const disk = withoutNotes(before.kill());
      disk.damage(journalOf(disk), (bytes) => {
        const position = bytes.indexOf('for 1');
        return (isIdentified ? flip(position) : zeros(position - 132, position))(bytes);
      });
      expect([...(await expectAccountedFor(disk, 1, options, 1)).values()]).toEqual(['next']);
      const after = await openRig(disk.kill(), options);
      expect(await after.read(0)).toMatchObject({ values: { size: 2 }, gaps: [] });
      expect((await after.read(2)).gaps).toHaveLength(isIdentified ? 0 : 1);
    }
  });
});

test('a stored batch inside a damaged message is not served as a message', async () => {
  const disk = new TestDisk();
  const rig = await openRig(disk, { tuning: { directBytes: 1 } });
  await rig.append(0, ['first']);
  const inner = disk.contents(SEGMENT);
  await rig.append(0, [inner]);
  await rig.append(0, ['third']);
  disk.damage(SEGMENT, flip(inner.length + 9));
  expect(await rig.read(0, 0, 1)).toEqual({
    values: new Map(
      Object.entries({ 0: 'first', 2: 'third' }).map(([offset, value]) => [Number(offset), value]),
    ),
    gaps: [{ fromOffset: 1, toOffset: 2, reason: 'damage' }],
  });
});

test.for([
  ['missing', () => Buffer.alloc(0)],
  ['zeros', (bytes: Buffer) => bytes.fill(0)],
  [
    'wrong',
    (bytes: Buffer) =>
      Buffer.from(new Float64Array(new Uint8Array(bytes).buffer).map((n, i) => (i % 3 ? n : 0)).buffer),
  ],
] as const)('an index that is %s is rebuilt', async ([, change]) => {
  const disk = new TestDisk();
  let rig = await openRig(disk);
  await Promise.all(upTo(100).map((offset) => rig.append(0, [String(offset).padEnd(100_000)])));
  await rig.store.close();
  const index = SEGMENT.replace('.log', '.index');
  const whole = disk.contents(index);
  disk.damage(index, change);

  rig = await openRig(disk);
  const { values } = await rig.read(0, 97);
  expect([...values].map(([offset, value]) => [offset, Number(value)])).toEqual(
    [97, 98, 99].map((n) => [n, n]),
  );
  expect(disk.contents(index)).toEqual(whole);
});

test('a checkpoint of a later format is refused by name', async () => {
  const { crc32 } = await import('@node-rs/crc32');
  const disk = await written('stop');
  disk.damage('/data/checkpoint.0', (bytes) => {
    bytes.writeUInt32LE(3, 4);
    bytes.writeUInt32LE(crc32(bytes.subarray(4, 20 + bytes.readUInt32LE(8))), 0);
    return bytes;
  });
  await expect(openRig(disk)).rejects.toThrow('/data/checkpoint.0 has format version 3');
});
