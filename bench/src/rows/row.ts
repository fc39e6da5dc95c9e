import type { Check } from '../lab/check.ts';
import type { Figure } from '../lab/figure.ts';
import type { Lab } from '../lab/lab.ts';
import type { Metric } from '../lab/race.ts';

export interface Outcome {
  /** Lines for the targets table. */
  checks: Check[];
  /** Everything that was measured, where that is more than the checks show. */
  figures?: Figure[];
}

export interface Row {
  /** What `--only` calls it. */
  name: string;
  title: string;
  /** The most that it writes, at full scale. */
  diskBytes: number;
  /** Left out unless `--only` names it. */
  onRequest?: boolean;
  measure(lab: Lab): Promise<Outcome>;
}

export const GB = 1e9;
export const KIB = 1024;

export const PRODUCED: Metric = { reading: 'produced', unit: 'msg/s' };
export const CONSUMED: Metric = { reading: 'consumed', unit: 'msg/s' };
export const P50: Metric = { reading: 'p50Ms', unit: 'ms' };
export const P99: Metric = { reading: 'p99Ms', unit: 'ms' };

/** For jobs that have no use for a tuning. */
export const ONE_AT_A_TIME = { window: 1, batch: 1 };

/** A rate "holds" when it keeps this share, since repeats of one trial differ by about the rest. */
export const HOLDS = 0.9;
