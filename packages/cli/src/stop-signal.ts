import { constants } from 'node:os';

const SIGNALS = ['SIGINT', 'SIGTERM'] as const;
/** A second signal within this time is ignored, because under npm one Ctrl-C arrives from both the terminal and npm. */
const ECHO_MS = 1000;

/** Resolves at the first SIGINT or SIGTERM. A later one ends the process at once. */
export function stopRequested(): Promise<void> {
  let firstMs: number | undefined;
  return new Promise((resolve) => {
    for (const signal of SIGNALS) {
      process.on(signal, () => {
        firstMs ??= performance.now();
        if (performance.now() - firstMs > ECHO_MS) process.exit(128 + constants.signals[signal]);
        resolve();
      });
    }
  });
}

/** Waits for `starting`, but exits the process if a stop is requested first. It must be safe to interrupt. */
export async function unlessStopped<T extends object>(starting: Promise<T>, stop: Promise<void>): Promise<T> {
  return (await Promise.race([starting, stop])) ?? process.exit(0);
}
