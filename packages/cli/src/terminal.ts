import { escapeControls, MetaqError, messageOf } from '@metaq/common/protocol';

const PROGRESS_INTERVAL_MS = 1000;

/**
 * Escapes every control character except tabs and line feeds, so that a terminal cannot act on it. JSON stays valid.
 */
export function escapeForTerminal(text: string): string {
  return text.replace(/[^\t\n]+/g, escapeControls);
}

/** Writes a command's result to standard output. */
export function print(text: string): void {
  process.stdout.write(`${escapeForTerminal(text)}\n`);
}

/** Writes progress or a warning to standard error. */
export function tell(text: string): void {
  process.stderr.write(`${escapeForTerminal(text)}\n`);
}

/** Prints an expected failure as one sentence, and a bug with its stack trace. Both set the exit code to 1. */
export function reportFailure(error: unknown): void {
  const isBug = error instanceof Error && !(error instanceof MetaqError) && !('syscall' in error);
  tell(`metaq: ${isBug ? error.stack : messageOf(error)}`);
  process.exitCode = 1;
}

/** Returns a callback that prints a percentage at most once a second. Work that ends sooner prints nothing. */
export function progressOf(activity: string): (done: number, total: number) => void {
  let toldMs = performance.now();
  return (done, total) => {
    if (performance.now() - toldMs < PROGRESS_INTERVAL_MS) return;
    toldMs = performance.now();
    tell(`${activity}: ${Math.floor((100 * done) / total)}%`);
  };
}

/** Prints the activity, and then the number of messages done once a second, until `work` settles. */
export function withProgress<T>(activity: string, done: () => number, work: Promise<T>): Promise<T> {
  tell(`${activity}...`);
  const timer = setInterval(() => tell(`  ${done()}`), PROGRESS_INTERVAL_MS);
  return work.finally(() => clearInterval(timer));
}
