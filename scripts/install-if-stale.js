import { statSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT, run } from './run.js';

/** Installs the dependencies, unless that was done since the lockfile last changed. */
export function installIfStale() {
  const changedMs = (file) => statSync(join(ROOT, file), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (changedMs('node_modules/.package-lock.json') >= changedMs('package-lock.json')) return;
  // No dependency needs its install script, and our own would make a slower build than the one that follows.
  run('npm', 'ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund');
}
