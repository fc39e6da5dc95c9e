/** Values as the lines that `consume` prints. */
import { isUtf8 } from 'node:buffer';
import { JsonWriter } from '@metaq/common/records';
import type { Message } from '@metaq/consumer';
import { readValue } from '@metaq/consumer/message-json';

/** A value without its line ending. */
export type Line = string | Buffer;

const LF = 0x0a;
const CR = 0x0d;
const NEWLINE = Buffer.from([LF]);

/** Text and bytes are as they were sent. Any other value is JSON. */
export function lineOf(message: Message): Line {
  const value = readValue(message);
  return typeof value === 'string' || Buffer.isBuffer(value)
    ? value
    : new JsonWriter('javascript').write(value);
}

/** Why a reader of lines could not get this value back, if it could not. */
export function faultOfLine(line: Line): string | undefined {
  if (typeof line === 'string') return line.includes('\n') ? 'holds a line feed' : undefined;
  if (line.includes(LF)) return 'holds a line feed';
  return line.at(-1) === CR ? 'ends in a carriage return' : undefined;
}

/** Spells each line feed as `\n`. That cannot be undone, since a backslash stays as it is. */
export function withEscapedLineFeeds(line: Line): Line {
  if (typeof line === 'string') return line.includes('\n') ? line.replaceAll('\n', '\\n') : line;
  return line.includes(LF) ? Buffer.from(line.toString('latin1').replaceAll('\n', '\\n'), 'latin1') : line;
}

/** For a terminal, which would show every byte that is not UTF-8 as the same sign. */
export function asReadableText(line: Line): string {
  if (typeof line === 'string' || isUtf8(line)) return line.toString();
  return line.toString('latin1').replace(/[\x80-\xff]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16)}`);
}

export function joinLines(lines: Line[]): string | Buffer {
  if (lines.length > 0 && lines.every((line) => typeof line === 'string')) return `${lines.join('\n')}\n`;
  return Buffer.concat(lines.flatMap((line) => [bytesOf(line), NEWLINE]));
}

export function joinWithoutEndings(lines: Line[]): Buffer {
  return Buffer.concat(lines.map(bytesOf));
}

function bytesOf(line: Line): Buffer {
  return typeof line === 'string' ? Buffer.from(line) : line;
}
