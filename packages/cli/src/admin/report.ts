import { type Admin, createAdmin } from '@metaq/admin';
import { print } from '../terminal.ts';

export interface AdminOptions {
  zookeeper?: string;
  json?: boolean;
}

export interface ExecuteOptions extends AdminOptions {
  execute?: boolean;
}

/** The last line of a command that takes `--execute`. */
export function outcome(
  executed: boolean,
  [verb, done]: [verb: string, done: string],
  object: string,
): string {
  return executed ? `${done} ${object}.` : `This would ${verb} ${object}. Add --execute to do it.`;
}

/** Makes one call of the admin client, and prints its result: as JSON, or as `show` puts it for people. */
export async function report<Result>(
  { zookeeper, json }: AdminOptions,
  call: (admin: Admin) => Promise<Result>,
  show: (result: Result) => string,
): Promise<Result> {
  const admin = await createAdmin({ zookeeper });
  try {
    const result = await call(admin);
    print(json ? JSON.stringify(result, null, 2) : show(result));
    return result;
  } finally {
    await admin.close();
  }
}
