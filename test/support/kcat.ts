import { type RunOptions, runProgram } from './program.ts';
import { QUIET_INSTALL, systemProgram } from './system-program.ts';

export const KCAT = systemProgram('kcat', ['kcat'], { apt: [`${QUIET_INSTALL} kcat`], brew: 'kcat' });

/** Runs kcat against the brokers at `bootstrap` and returns its standard output. Rejects if it fails. */
export function kcat(bootstrap: string, args: string[], options?: RunOptions) {
  return runProgram([KCAT.path(), '-b', bootstrap, ...args], options);
}
