import { createReadStream } from 'node:fs';
import { text } from 'node:stream/consumers';
import { MIB, quote } from '@metaq/common/protocol';
import { configError } from '../config/sections.ts';

const MAX_BYTES = 4 * MIB;

/** Returns the text of the file that the setting `key` names. No error repeats any of that text, which may be a secret. */
export async function readNamedFile(key: string, file: string, location: string): Promise<string> {
  const stream = createReadStream(file, { end: MAX_BYTES });
  const content = await text(stream).catch(({ code }: NodeJS.ErrnoException) => {
    throw configError(location, `${key} ${quote(file)} cannot be read (${code}).`);
  });
  if (stream.bytesRead <= MAX_BYTES) return content;
  throw configError(location, `${key} ${quote(file)} is larger than the limit of ${MAX_BYTES / MIB} MiB.`);
}
