import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('..', import.meta.url));

/** Says what it runs, runs it in the checkout, and ends this process if it fails. */
export function run(command, ...args) {
  const line = [command, ...args].join(' ');
  console.error(`> ${line}`);
  // On Windows, npm is a batch file, which only a shell can run.
  const { status, error } = spawnSync(command, args, {
    cwd: ROOT,
    stdio: 'inherit',
    shell: process.platform === 'win32',
  });
  if (status === 0) return;
  console.error(`"${line}" failed${error ? `: ${error.message}` : ''}.`);
  process.exit(status ?? 1);
}
