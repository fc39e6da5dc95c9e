import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { Readings } from '../client/context.ts';
import type { Tuning } from '../load.ts';
import { type Absent, type Figure, measured, type Unit } from './figure.ts';
import type { Settings } from './settings.ts';
import { LeftOut, Unavailable } from './workspace.ts';

export interface ClientTuning extends Tuning {
  /** How long a batch may wait to fill, for a client that has such a setting. */
  lingerMs?: number;
}

export interface Contender {
  label: string;
  /** Settings to try. The best is kept for the repeats. */
  tunings: ClientTuning[];
  trial(tuning: ClientTuning, seconds: number): Promise<Readings>;
}

export interface Metric {
  reading: string;
  unit: Unit;
}

/** A contender's figure for one of the readings that its trials gave. */
export type Standings = (contender: Contender, metric?: Metric) => Figure;

const TUNING_SHARE = 0.4;

export function absence(label: string, error: unknown): Absent {
  if (error instanceof LeftOut) return { label, absent: 'left out', reason: 'by --only' };
  const reason = error instanceof Error ? error.message : String(error);
  console.error(`  ${label}: ${reason}`);
  return { label, absent: error instanceof Unavailable ? 'missing' : 'failed', reason };
}

function describe({ window, batch, lingerMs }: ClientTuning): string {
  return `window ${window}, batch ${batch}${lingerMs === undefined ? '' : `, linger ${lingerMs} ms`}`;
}

async function attempt(contender: Contender, tuning: Tuning, seconds: number): Promise<Readings> {
  // What the last system left unsynced must not slow this one's syncs.
  await promisify(execFile)('sync');
  const readings = await contender.trial(tuning, seconds);
  const shown = Object.entries(readings).map(([name, value]) => `${name} ${Number(value.toPrecision(3))}`);
  console.error(`  ${contender.label} (${describe(tuning)}): ${shown.join(', ')}`);
  return readings;
}

async function bestTuning(contender: Contender, { reading, unit }: Metric, seconds: number): Promise<Tuning> {
  if (contender.tunings.length === 1) return contender.tunings[0] as Tuning;
  const scores: number[] = [];
  for (const tuning of contender.tunings) {
    scores.push((await attempt(contender, tuning, seconds * TUNING_SHARE))[reading] ?? Number.NaN);
  }
  return contender.tunings[
    scores.indexOf(unit === 'ms' ? Math.min(...scores) : Math.max(...scores))
  ] as Tuning;
}

/** Tunes each contender for `goal`, then gives each a trial in turn, so that drift falls on all alike. */
export async function race(contenders: Contender[], goal: Metric, settings: Settings): Promise<Standings> {
  const entries = new Map<Contender, { tuning: Tuning; trials: Readings[] }>();
  const absent = new Map<Contender, Absent>();

  for (let repeat = 0; repeat < settings.repeats; repeat++) {
    for (const contender of repeat % 2 === 0 ? contenders : contenders.toReversed()) {
      if (absent.has(contender)) continue;
      try {
        const entry = entries.get(contender) ?? {
          tuning: await bestTuning(contender, goal, settings.seconds),
          trials: [],
        };
        entries.set(contender, entry);
        entry.trials.push(await attempt(contender, entry.tuning, settings.seconds));
      } catch (error) {
        absent.set(contender, absence(contender.label, error));
      }
    }
  }

  return (contender, { reading, unit } = goal) => {
    const failure = absent.get(contender);
    if (failure) return failure;
    const entry = entries.get(contender);
    const samples = entry?.trials.flatMap((readings) => readings[reading] ?? []) ?? [];
    if (!entry || samples.length === 0) throw new Error(`${contender.label} gave no ${reading}.`);
    return measured(contender.label, unit, samples, describe(entry.tuning));
  };
}
