import { setTimeout as sleep } from 'node:timers/promises';
import { Random } from '../support/random.ts';
import type { Fault } from './fault.ts';
import { SESSION_TIMEOUT_MS, type World } from './world.ts';

/** How many faults may be in force at once. */
const LANES = 2;
const MAX_REST_MS = 2000;
/** Some end before anyone has noticed, and some long after a session has expired. */
const MAX_HOLD_MS = 2.5 * SESSION_TIMEOUT_MS;

/** Strikes until `signal` aborts, and resolves, to the number of strikes, when all of them have healed. */
export async function wreakHavoc(world: World, faults: Fault[], random: Random, signal: AbortSignal) {
  let strikes = 0;
  const pause = (ms: number) => sleep(ms, undefined, { signal }).catch(() => {});

  async function strikeOnce(random: Random) {
    const [restMs, holdMs] = [random.int(0, MAX_REST_MS), random.int(0, MAX_HOLD_MS)];
    await pause(restMs);
    const strike = signal.aborted ? undefined : await pickByWeight(faults, random).aim(world, random);
    const release = strike && !signal.aborted && world.take(...strike.takes);
    if (!release) return;
    strikes++;
    world.checkBrokers();
    world.say(`  ${strike.what}, for ${holdMs} ms`);
    const heal = await strike.begin();
    await pause(holdMs);
    await heal();
    world.log('chaos', `healed: ${strike.what}`);
    release();
  }

  // Each strike has a seed of its own, so that how one went does not change the choice of the next.
  const newRandom = (from: Random) => new Random(from.int(0, 2 ** 31));
  const lanes = Array.from({ length: LANES }, async () => {
    const lane = newRandom(random);
    while (!signal.aborted && world.complaints.length === 0) {
      await strikeOnce(newRandom(lane)).catch((error) => world.complaints.push(error.stack));
    }
  });
  await Promise.all(lanes);
  return strikes;
}

function pickByWeight(faults: Fault[], random: Random) {
  let left = random.next() * faults.reduce((sum, { weight }) => sum + weight, 0);
  return faults.find(({ weight }) => {
    left -= weight;
    return left < 0;
  }) as Fault;
}
