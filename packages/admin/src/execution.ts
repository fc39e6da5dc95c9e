import { A_FLAG, readOptions } from '@metaq/common/client';

/** The option of every call that discards or redelivers data. */
export interface Execution {
  /** Unless this is true, the call changes nothing, and its result is a preview of what it would do. */
  execute?: boolean | undefined;
}

export function readExecute(call: string, options: Execution | undefined): boolean {
  return readOptions(call, options, { execute: A_FLAG }).execute === true;
}
