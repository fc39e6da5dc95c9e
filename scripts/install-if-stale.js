import { statSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT, run } from './run.js';

/** Installs a folder's dependencies, unless that was done since its lockfile last changed. */
export function installIfStale(folder = '.') {
  const changedMs = (file) => statSync(join(ROOT, folder, file), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (changedMs('node_modules/.package-lock.json') >= changedMs('package-lock.json')) return;
  // No dependency needs its install script, and our own would make a slower build than the one that follows.
  const prefix = folder === '.' ? [] : ['--prefix', folder];
  run('npm', 'ci', ...prefix, '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund');
}
