import { MetaqError } from '@metaq/common/protocol';

/** A setting as it was written, whether in a file, an override or an object. */
export interface Entry {
  key: string;
  text: string;
  /** Where to look for it, such as `conf/server.ini, line 3`. */
  place: string;
}

/** `[kind]` or `[kind=name]`, with the settings below it. */
export interface Section {
  kind: string;
  name?: string;
  place: string;
  entries: Entry[];
}

export function configError(place: string, fault: string): MetaqError {
  return new MetaqError('INVALID_CONFIG', `${place}: ${fault}`);
}
