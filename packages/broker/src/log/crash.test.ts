import fc from 'fast-check';
import { expect, test } from 'vitest';
import { batchOf } from '../../../../test/support/batches.ts';
import { Random } from '../../../../test/support/random.ts';
import { openRig, type RigOptions } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

const PARTITIONS = 6;

/** Small enough that a short run rolls segments, checkpoints, evicts files and takes both kinds of round. */
const RIG: RigOptions = {
  partitions: PARTITIONS,
  segmentBytes: 5000,
  maxOpenFiles: 3,
  tuning: { checkpointBytes: 9000, directBytes: 1200 },
};

/** One producer for each partition that sends every batch until it is acknowledged, and a reader. */
class Workload {
  readonly #random: Random;
  readonly #lanes = Array.from({ length: PARTITIONS }, () => ({
    sent: [] as string[][],
    acknowledged: 0,
    /** What was acknowledged or read, and so may never change. */
    promised: new Map<number, unknown>(),
  }));

  constructor(random: Random) {
    this.#random = random;
  }

  /** Starts a store and works for some rounds. It never resolves if the disk dies first. */
  async live(disk: TestDisk, rounds: number) {
    const rig = await openRig(disk, RIG);
    await this.#verify(rig);
    for (let round = 0; round < rounds; round++) {
      const width = this.#random.pick([1, 2, PARTITIONS]);
      const first = this.#random.int(0, PARTITIONS - 1);
      await Promise.all(Array.from({ length: width }, (_, n) => this.#send(rig, (first + n) % PARTITIONS)));
    }
    return rig;
  }

  async #send(rig: Awaited<ReturnType<typeof openRig>>, index: number) {
    const lane = this.#lanes[index];
    for (let turns = this.#random.int(0, 4); turns > 0; turns--) await new Promise(setImmediate);
    for (let count = this.#random.int(1, 2); count > 0 && lane.sent.length - lane.acknowledged < 8; count--) {
      const size = this.#random.pick([5, 100, 900]);
      const name = `${index}/${lane.sent.length}`;
      lane.sent.push(
        Array.from({ length: this.#random.int(1, 3) }, (_, n) => `${name}/${n}`.padEnd(size, '.')),
      );
    }
    const lowestAwaited = lane.acknowledged;
    const attempts = lane.sent.slice(lowestAwaited).map(async (values, n) => {
      const offset = await rig.append(index, batchOf(values, { sequence: lowestAwaited + n, lowestAwaited }));
      for (const [at, value] of values.entries()) lane.promised.set(offset + at, value);
      lane.acknowledged = Math.max(lane.acknowledged, lowestAwaited + n + 1);
    });
    for (const result of await Promise.allSettled(attempts)) {
      if (result.status === 'fulfilled') continue;
      expect(result.reason.code).toBe('STORAGE_FAILED');
      await new Promise((resolve) => setTimeout(resolve, 2));
    }
  }

  async #verify(rig: Awaited<ReturnType<typeof openRig>>) {
    for (const [index, lane] of this.#lanes.entries()) {
      const found = await rig.read(index).catch((error) => expect(error.code).toBe('STORAGE_FAILED'));
      if (!found) return;
      const { values, gaps } = found;
      expect(gaps).toEqual([]);
      // Once each and in order, whatever was retried.
      expect([...values.values()]).toEqual(lane.sent.flat().slice(0, values.size));
      for (const [offset, value] of lane.promised)
        if (values.get(offset) !== value) expect.fail(`lost ${index}@${offset}`);
      lane.promised = values;
    }
  }
}

/** Runs the workload until its `step`th change to the disk, and gives the disk as the next start finds it. */
function crashAt(workload: Workload, disk: TestDisk, step: number, how: 'cutPower' | 'kill', rounds: number) {
  return new Promise<{ disk: TestDisk; hasCrashed: boolean }>((resolve, reject) => {
    let steps = 0;
    disk.onChange = () => ++steps === step && resolve({ disk: disk[how](), hasCrashed: true });
    workload
      .live(disk, rounds)
      .then((rig) => rig.store.close())
      .then(() => resolve({ disk: disk[how](), hasCrashed: false }), reject);
  });
}

test('every acknowledged message survives a power cut at every write and sync', async () => {
  let step = 0;
  for (let hasCrashed = true; hasCrashed; ) {
    const workload = new Workload(new Random(1));
    const after = await crashAt(workload, new TestDisk(new Random(++step)), step, 'cutPower', 12);
    hasCrashed = after.hasCrashed;
    await (await workload.live(after.disk, 1)).store.close();
  }
  expect(step).toBeGreaterThan(150);
});

test('power cuts, kills and failed syncs in any order, also during recovery, lose and double nothing', async () => {
  await fc.assert(
    fc.asyncProperty(fc.noShrink(fc.integer()), async (seed) => {
      const random = new Random(seed);
      const workload = new Workload(random);
      let disk = new TestDisk(random);
      for (let life = 0; life < 6; life++) {
        const failsSyncs = random.chance(0.3);
        let syncs = 0;
        // Not the first few, whose failure would rightly refuse the start.
        disk.failsSync = () => failsSyncs && ++syncs > 25 && random.chance(0.1);
        const step = random.int(1, random.pick([30, 250]));
        ({ disk } = await crashAt(workload, disk, step, random.pick(['cutPower', 'kill'] as const), 12));
      }
      await (await workload.live(disk.cutPower(), 1)).store.close();
    }),
    { numRuns: Number(process.env.SEEDS ?? 120), seed: 1 },
  );
}, 600_000);
