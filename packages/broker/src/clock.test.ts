import { describe, expect, test } from 'vitest';
import { Random } from '../../../test/support/random.ts';
import { openRig } from '../../../test/support/store-rig.ts';
import { TestDisk } from '../../../test/support/test-disk.ts';
import { SteadyClock } from './clock.ts';

const START_MS = 1_800_000_000_000;
const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;

/** A machine whose wall clock is `errorMs` ahead of the true time. */
function machine(errorMs = 0) {
  const state = { errorMs, elapsedMs: 0, sleptMs: 0 };
  const trueMs = () => START_MS + state.elapsedMs + state.sleptMs;
  const clock = new SteadyClock(
    { debug() {}, info() {}, warn() {}, error() {} },
    {
      wallMs: () => trueMs() + state.errorMs,
      monotonicMs: () => state.elapsedMs,
      uptimeMs: () => 5000 + state.elapsedMs + state.sleptMs,
    },
  );
  /** Lets time pass with the wall clock this far off, and gives each error that the broker's clock showed. */
  const run = (seconds: number, errorMs = state.errorMs) => {
    state.errorMs = errorMs;
    const errors = new Set<number>();
    for (let n = 0; n < seconds; n++, state.elapsedMs += 1000) errors.add(clock.nowMs() - trueMs());
    return [...errors];
  };
  return { clock, state, run };
}

describe('SteadyClock', () => {
  test.for([1, 2, 3])(
    'the clock ignores any series of jumps that each last under a minute (seed %i)',
    (seed) => {
      const random = new Random(seed);
      const { run } = machine();
      for (let n = 0; n < 200; n++) {
        const jumpMs = random.pick([-1, 1]) * random.pick([1000, HOUR_MS, 8 * DAY_MS]);
        expect(run(random.int(1, 59), jumpMs)).toEqual([0]);
        expect(run(random.int(1, 3), 0)).toEqual([0]);
      }
    },
  );

  test.for([DAY_MS, -DAY_MS])('the clock follows a step of %i ms after a minute', (stepMs) => {
    const { run } = machine();
    expect([run(60, stepMs), run(5)]).toEqual([[0], [stepMs]]);
  });

  test('the clock follows drift and the end of a sleep at once', () => {
    const { run, state } = machine();
    for (let driftMs = 100; driftMs < 2000; driftMs += 100) expect(run(1, driftMs)).toEqual([driftMs]);
    state.sleptMs += DAY_MS;
    expect(run(1)).toEqual([1900]);
  });

  test.for([8 * DAY_MS, -8 * DAY_MS])(
    "goes by ZooKeeper's after a start during a jump of %i ms",
    (jumpMs) => {
      const { clock, run } = machine(jumpMs);
      clock.compareWithRegistry(START_MS, START_MS - HOUR_MS);
      expect([run(50), run(100, 0)]).toEqual([[0], [0]]);
    },
  );

  test("ZooKeeper's time never moves the clock ahead, or before the stored timestamps", () => {
    for (const registryMs of [START_MS + 8 * DAY_MS, START_MS - 8 * DAY_MS]) {
      const { clock, run } = machine();
      clock.compareWithRegistry(registryMs, START_MS - HOUR_MS);
      expect(run(100)).toEqual([0]);
    }
  });

  test('the clock is not confirmed while it goes by a jump that it started in', () => {
    const { clock, run } = machine(8 * DAY_MS);
    run(30);
    run(60, 0);
    expect(clock.isConfirmed).toBe(false);
    expect([run(1), clock.isConfirmed]).toEqual([[0], true]);
  });
});

test('timestamps in the future neither drag later ones along nor stop retention', async () => {
  const disk = new TestDisk();
  const clock = { errorMs: 365 * DAY_MS, nowMs: () => Date.now() + clock.errorMs, isConfirmed: true };
  await (await openRig(disk, { clock })).append(0, ['from the future']);
  clock.errorMs = 0;
  const rig = await openRig(disk.kill(), { clock });
  await rig.append(0, ['present']);
  const { batches } = await rig.log().read(1, 2, 1000);
  expect(batches[0].appendTimeMs).toBeLessThanOrEqual(Date.now());
  expect(await rig.log().offsetAt(Date.now() + HOUR_MS, 2)).toBe(2);

  const policy = { action: 'delete', ageMs: HOUR_MS } as const;
  await rig.store.current.retain(rig.log(), policy);
  expect(rig.log().startOffset).toBe(0);
  await rig.store.current.retain(rig.log(), policy, Date.now() + HOUR_MS + 1000);
  expect(rig.log().startOffset).toBe(2);
});
