import { renameSync, writeFileSync } from 'node:fs';
import type { LocalBroker } from '@metaq/testing';
import { SteadyClock } from '../../packages/broker/src/clock.ts';

const PRELOAD = `--import=${new URL('./movable-clock.js', import.meta.url)}`;

/** Makes `moveClock` work for the brokers that this process starts from now on. Other programs are not affected. */
export function allowClockMoves() {
  const options = process.env.NODE_OPTIONS ?? '';
  if (!options.includes(PRELOAD)) process.env.NODE_OPTIONS = `${options} ${PRELOAD}`;
}

/**
 * Sets how far a broker's wall clock is ahead of the true time, until the next call and through restarts. It takes
 * effect within about 10 ms. A running broker follows the step only when it has lasted a minute. To make a broker
 * whose clock differs, move it and then restart it.
 */
export function moveClock({ configFile }: Pick<LocalBroker, 'configFile'>, offsetMs: number) {
  const file = `${configFile}.clock`;
  writeFileSync(`${file}.new`, String(offsetMs));
  renameSync(`${file}.new`, file);
}

/** Lets time pass for the brokers inside this process, and gives the way back. */
export function skipAhead(skippedMs: number) {
  const { nowMs } = SteadyClock.prototype;
  SteadyClock.prototype.nowMs = function () {
    return nowMs.call(this) + skippedMs;
  };
  return () => void Object.assign(SteadyClock.prototype, { nowMs });
}
