import type { Admin, Point } from '@metaq/admin';
import type { Command } from 'commander';
import { print } from '../terminal.ts';

/** The parsed options of the admin commands. Each command declares only some of them. */
export interface Flags {
  zookeeper?: string;
  json?: boolean;
  execute?: boolean;
  cancel?: boolean;
  wait?: boolean;
  acceptDataLoss?: boolean;
  partitions?: number;
  totalPartitions?: number;
  set?: Record<string, string>;
  unset?: string[];
  topic?: string;
  partition?: string;
  to: Point;
}

/**
 * Builds the action of a command that uses the admin client. The action passes the command's options and arguments to
 * `call`, and prints the result: as JSON with `--json`, and otherwise as `show` formats it.
 */
export function adminAction<Result, Args extends unknown[], Options = Flags>(
  call: (admin: Admin, flags: Options, ...args: Args) => Promise<Result>,
  show: (result: Result) => string | Promise<string>,
  hasFailed?: (result: Result) => boolean,
): (this: Command) => Promise<void> {
  return async function () {
    const flags = this.optsWithGlobals();
    const admin = await (await import('@metaq/admin')).createAdmin({ zookeeper: flags.zookeeper });
    try {
      const result = await call(admin, flags as Options, ...(this.processedArgs as Args));
      print(flags.json ? JSON.stringify(result, null, 2) : await show(result));
      if (hasFailed?.(result)) process.exitCode = 1;
    } finally {
      await admin.close();
    }
  };
}

/** Formats the last line of a command that takes `--execute`. It says what was done, or what would be done. */
export function outcome(executed: boolean, verb: string, pastTense: string, object: string): string {
  return executed ? `${pastTense} ${object}.` : `This would ${verb} ${object}. Add --execute to do it.`;
}
