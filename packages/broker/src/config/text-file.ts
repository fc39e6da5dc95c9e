import { createReadStream } from 'node:fs';
import { text } from 'node:stream/consumers';
import { MIB } from '@metaq/common/protocol';
import { configError } from './sections.ts';

/** Reads server.ini or a file that it names. Errors begin with `subject`, and never repeat the text, which may be a secret. */
export async function readTextFile(
  file: string,
  location: string,
  subject: string,
  maxMib = 4,
): Promise<string> {
  // The file is read as a stream, because it may be a pipe, which has no size to check first.
  const stream = createReadStream(file, { end: maxMib * MIB });
  const content = await text(stream).catch(({ code, message }: NodeJS.ErrnoException) => {
    throw configError(
      location,
      `${subject} cannot be read: ${code === 'ENOENT' ? 'there is no such file' : message}.`,
    );
  });
  if (stream.bytesRead <= maxMib * MIB) return content;
  throw configError(location, `${subject} is larger than the limit of ${maxMib} MiB.`);
}
