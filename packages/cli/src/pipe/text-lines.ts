/** Formats message values as the lines that `metaq consume` prints. */
import { isUtf8 } from 'node:buffer';
import { JsonWriter } from '@metaq/common/records';
import type { Message } from '@metaq/consumer';
import { readValue } from '@metaq/consumer/message-json';

/** One line of output, without its line ending. */
export type OutputLine = string | Buffer;

const LF = 0x0a;
const CR = 0x0d;
const NEWLINE = Buffer.from([LF]);

/** Returns strings and bytes as they were sent, and any other value as JSON. A tombstone is `null`. */
export function lineOf(message: Message): OutputLine {
  const { value, isJson } = readValue(message);
  if (isJson) return new JsonWriter('exact').write(value);
  return typeof value === 'string' || Buffer.isBuffer(value)
    ? value
    : new JsonWriter('javascript').write(value);
}

/** Returns the reason why a program that reads lines could not recover this value exactly, if there is one. */
export function faultOfLine(line: OutputLine): string | undefined {
  if (typeof line === 'string') return line.includes('\n') ? 'holds a line feed' : undefined;
  if (line.includes(LF)) return 'holds a line feed';
  return line.at(-1) === CR ? 'ends in a carriage return' : undefined;
}

/** Spells each line feed as `\n`. That cannot be undone, since a backslash stays as it is. */
export function withEscapedLineFeeds(line: OutputLine): OutputLine {
  if (typeof line === 'string') return line.includes('\n') ? line.replaceAll('\n', '\\n') : line;
  return line.includes(LF) ? Buffer.from(line.toString('latin1').replaceAll('\n', '\\n'), 'latin1') : line;
}

/** Writes bytes that are not UTF-8 as `\xNN`, since a terminal would show them all as the same character. */
export function asReadableText(line: OutputLine): string {
  if (typeof line === 'string' || isUtf8(line)) return line.toString();
  return line.toString('latin1').replace(/[\x80-\xff]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16)}`);
}

export function joinLines(lines: OutputLine[]): string | Buffer {
  if (lines.length > 0 && lines.every((line) => typeof line === 'string')) return `${lines.join('\n')}\n`;
  return Buffer.concat(lines.flatMap((line) => [bytesOf(line), NEWLINE]));
}

export function joinWithoutEndings(lines: OutputLine[]): Buffer {
  return Buffer.concat(lines.map(bytesOf));
}

function bytesOf(line: OutputLine): Buffer {
  return typeof line === 'string' ? Buffer.from(line) : line;
}
