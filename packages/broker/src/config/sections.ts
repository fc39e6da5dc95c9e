import { MetaqError } from '@metaq/common/protocol';

/** A setting as it was written, whether in a file, an override or an object. */
export interface WrittenSetting {
  key: string;
  text: string;
  /** This says where the setting was written, such as `conf/server.ini, line 3`. */
  location: string;
}

/** A section is a heading, `[kind]` or `[kind=name]`, with the settings below it. */
export interface Section {
  kind: string;
  name?: string;
  location: string;
  entries: WrittenSetting[];
}

export function configError(location: string, fault: string): MetaqError {
  return new MetaqError('INVALID_CONFIG', `${location}: ${fault}`);
}
