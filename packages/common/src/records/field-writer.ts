/** Writes the fields of a record. A field is a varint length, or -1 for null, and its bytes. */
import { Buffer } from 'node:buffer';
import type { HeaderValue } from './record.ts';
import { writeVarint } from './varint.ts';

/** Up to this length, a loop over ASCII text costs less than a call into Node, and the length takes one byte. */
export const SHORT_TEXT = 63;

/** Half a surrogate pair is counted, and written, as U+FFFD. */
export function byteLength(field: string | Uint8Array): number {
  return typeof field === 'string' ? Buffer.byteLength(field) : field.length;
}

/** Writes a length and its bytes, and returns the position after them. */
export function writeField(records: Buffer, position: number, field: HeaderValue): number {
  if (typeof field !== 'string' || field.length > SHORT_TEXT || !writeAscii(records, position + 1, field))
    return writeAnyField(records, position, field);
  records[position] = field.length << 1;
  return position + 1 + field.length;
}

function writeAnyField(records: Buffer, position: number, field: HeaderValue): number {
  if (field === null) return writeVarint(records, position, -1);
  const bytes = byteLength(field);
  const start = writeVarint(records, position, bytes);
  if (typeof field === 'string') records.write(field, start);
  else records.set(field, start);
  return start + bytes;
}

/** Returns the number of bytes written, or -1 if `text` has a surrogate. A character takes up to three bytes. */
export function writeUtf8(bytes: Buffer, position: number, text: string): number {
  let at = position;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code < 0x80) {
      bytes[at++] = code;
      continue;
    }
    if (code >= 0xd800 && code < 0xe000) return -1;
    if (code >= 0x800) bytes[at++] = 0xe0 | (code >> 12);
    bytes[at++] = (code >= 0x800 ? 0x80 : 0xc0) | ((code >> 6) & 0x3f);
    bytes[at++] = 0x80 | (code & 0x3f);
  }
  return at - position;
}

/** Returns false, after writing only a part of it, if `text` is not ASCII. */
export function writeAscii(records: Buffer, position: number, text: string): boolean {
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code >= 0x80) return false;
    records[position + index] = code;
  }
  return true;
}
