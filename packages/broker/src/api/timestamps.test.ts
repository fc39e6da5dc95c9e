import { wrapKafkaBatch } from '@metaq/common/records';
import { expect, test } from 'vitest';
import { kafkaBatch } from '../../../../test/support/kafka-data.ts';
import { Random } from '../../../../test/support/random.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';
import { findFirstFrom, findHighestTimestamp } from './timestamps.ts';

function batchAt(timestamps, bytes) {
  const records = timestamps.map((timestamp) => ({ timestamp, value: 'x'.repeat(bytes) }));
  return wrapKafkaBatch(kafkaBatch(records), { producerId: 0, sequence: 0, lowestAwaited: 0 });
}

test.for([1, 2, 3, 4, 5, 6])(
  'timestamps in any order are found as a scan would find them (seed %i)',
  async (seed) => {
    const random = new Random(seed);
    let disk = new TestDisk(random);
    const options = { segmentBytes: random.pick([300_000, 1 << 30]) };
    let rig = await openRig(disk, options);
    const stored = [];
    const boundaries = [0];
    let [start, committed] = [0, 0];

    for (let round = 0; round < 12; round++) {
      for (let batch = 0; batch < 8; batch++) {
        const spread = random.chance(0.1) ? 300 : 20;
        const timestamps = Array.from(
          { length: random.int(1, 4) },
          () => 1000 + 3 * stored.length + random.int(-spread, spread),
        );
        await rig.append(0, batchAt(timestamps, random.int(0, 20_000)));
        boundaries.push(stored.push(...timestamps));
      }
      committed = random.pick(boundaries.slice(-4));
      if (random.chance(0.3) && committed < stored.length) {
        await rig.store.current.truncate([{ log: rig.log(), offset: committed }]);
        stored.length = committed;
        boundaries.length = boundaries.indexOf(committed) + 1;
      }
      if (random.chance(0.3)) await rig.store.current.checkpoint();
      if (random.chance(0.3)) {
        disk = disk.cutPower();
        rig = await openRig(disk, options);
      }
      if (random.chance(0.3)) start = random.int(start, committed);
      const log = rig.log();
      log.spec.deletedBefore = start;
      log.advanceHighWatermark(committed);

      const visible = stored.map((timestampMs, offset) => ({ offset, timestampMs })).slice(start, committed);
      const firstFrom = (at) => visible.find(({ timestampMs }) => timestampMs >= at);
      const highest = Math.max(...visible.map(({ timestampMs }) => timestampMs));
      expect(await findHighestTimestamp(log)).toEqual(firstFrom(highest));
      for (const at of [
        0,
        highest + 1,
        ...Array.from({ length: 6 }, () => random.pick(stored) + random.int(0, 1)),
      ])
        expect(await findFirstFrom(log, Math.max(0, at))).toEqual(firstFrom(at));
    }
  },
);

test('a search by timestamp reads a small part of a large segment', async () => {
  const disk = new TestDisk();
  let rig = await openRig(disk);
  await Promise.all(
    Array.from({ length: 400 }, (_, n) => rig.append(0, batchAt([n === 5 ? 1300 : 1000 + n], 30_000))),
  );
  await rig.store.close();
  rig = await openRig(disk);
  rig.log().advanceHighWatermark(398);
  let bytes = 0;
  disk.failsRead = (path, start, end) => {
    if (path.endsWith('.log')) bytes += end - start;
  };

  expect(await findFirstFrom(rig.log(), 1301)).toEqual({ offset: 301, timestampMs: 1301 });
  expect(await findHighestTimestamp(rig.log())).toEqual({ offset: 397, timestampMs: 1397 });
  expect(bytes).toBeGreaterThan(0);
  expect(bytes).toBeLessThan(rig.log().sizeBytes / 8);
});
