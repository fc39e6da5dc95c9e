import { tell } from './terminal.ts';

const INTERVAL_MS = 1000;

/** A listener that tells how far some work has come, once a second. Short work tells nothing. */
export function progressOf(activity: string): (done: number, total: number) => void {
  let toldMs = performance.now();
  return (done, total) => {
    if (performance.now() - toldMs < INTERVAL_MS) return;
    toldMs = performance.now();
    tell(`${activity}: ${Math.floor((100 * done) / total)}%`);
  };
}
