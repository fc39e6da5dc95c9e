import type { Tuning } from '../load.ts';
import type { Driver } from './driver.ts';

/** What every job is given, besides its own parameters. */
export interface JobContext {
  driver: Driver;
  address: string;
  topic: string;
  tuning: Tuning;
  /** How long to measure. Warming up comes on top. */
  seconds: number;
  /** For a job in the background: says that its load is running, and resolves when it should end. */
  untilStopped(): Promise<void>;
}

/** A job's results, by name. */
export type Readings = Record<string, number>;

/** Warming up takes this much of a measurement's time or messages. */
export const WARM_UP_SHARE = 1 / 3;
