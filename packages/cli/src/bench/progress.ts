import { tell } from '../terminal.ts';

const INTERVAL_MS = 1000;

/** Tells what is going on, and then each second how many messages it has come to. */
export function withProgress<T>(activity: string, done: () => number, work: Promise<T>): Promise<T> {
  tell(`${activity}...`);
  const timer = setInterval(() => tell(`  ${done()}`), INTERVAL_MS);
  return work.finally(() => clearInterval(timer));
}
