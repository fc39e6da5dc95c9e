import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { watchdog } from '../../packages/testing/src/zookeeper/installed.ts';

export interface RunOptions {
  input?: string | Buffer;
  cwd?: string;
  /** Variables to add to the environment of this process. */
  env?: NodeJS.ProcessEnv;
  timeoutMs?: number;
}

/** Runs a program to its end, or kills it at the timeout. The status is null if it was killed. */
export async function tryProgram([file = '', ...args]: string[], options: RunOptions = {}) {
  const { input, cwd, env, timeoutMs: timeout = 170_000 } = options;
  const child = spawn(file, args, { cwd, env: { ...process.env, ...env }, timeout, killSignal: 'SIGKILL' });
  // A program may end without reading its input.
  child.stdin.on('error', () => {}).end(input);
  const [stdout, stderr, [status]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'close'),
  ]);
  return { status: status as number | null, stdout, stderr };
}

/** Runs a program and returns its standard output. If it fails, the error holds all that it printed. */
export async function runProgram(command: string[], options?: RunOptions) {
  const { status, stdout, stderr } = await tryProgram(command, options);
  if (status !== 0) throw new Error(`${command.join(' ')} ended with status ${status}:\n${stdout}${stderr}`);
  return stdout;
}

/** Starts a program that is killed when `stdin` of the returned child is closed, so that it never outlives this process. */
export function startWithWatchdog(command: string[], { cwd, env }: RunOptions = {}) {
  const args = ['-c', watchdog('KILL'), 'sh', ...command];
  return spawn('/bin/sh', args, { cwd, env: { ...process.env, ...env }, detached: true });
}
