import { join } from 'node:path';

export interface Settings {
  /** How long one trial measures. */
  seconds: number;
  repeats: number;
  /** Rows multiply their amounts of data, and their own durations, by this. */
  scale: number;
  /** The systems to run, by name. */
  systems: string[];
  /** Another Node for @platformatic/kafka. */
  kafkaNode?: string;
  /** Where the systems keep their data. */
  data: string;
  /** Where metaq's processes write CPU profiles. Absent: they do not. */
  profiles?: string;
}

export const FULL = { seconds: 1, repeats: 3, scale: 1 };
export const QUICK = { seconds: 0.3, repeats: 1, scale: 0.02 };

/** This code runs bundled, from bench/dist. */
export const BUILT = import.meta.dirname;
export const BENCH = join(BUILT, '..');
export const CHECKOUT = join(BENCH, '..');

/** Node's flags for a profile whose name starts with `name`, if profiles were asked for. */
export function profileFlags({ profiles }: Settings, name: string): string[] {
  if (!profiles) return [];
  const file = `${name.replace(/\W+/g, '-')}-${Date.now()}.cpuprofile`;
  return ['--cpu-prof', `--cpu-prof-dir=${profiles}`, `--cpu-prof-name=${file}`];
}
