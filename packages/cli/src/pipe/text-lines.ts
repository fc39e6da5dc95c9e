import { JsonWriter } from '@metaq/common/protocol';
import type { Message } from '@metaq/consumer';
import { readValue } from '@metaq/consumer/message-json';

const NEWLINE = Buffer.from('\n');

/** The values, one a line. Text and bytes go out as they are, but for a line feed, which is spelled `\n`. */
export function textOfMessages(messages: Message[]): string | Buffer {
  const lines = messages.map(lineOf);
  if (lines.every((line) => typeof line === 'string')) return `${lines.join('\n')}\n`;
  return Buffer.concat(
    lines.flatMap((line) => [typeof line === 'string' ? Buffer.from(line) : line, NEWLINE]),
  );
}

function lineOf(message: Message): string | Buffer {
  const value = readValue(message);
  if (typeof value === 'string') return value.includes('\n') ? value.replaceAll('\n', '\\n') : value;
  if (!Buffer.isBuffer(value)) return new JsonWriter('javascript').write(value);
  return value.includes(NEWLINE)
    ? Buffer.from(value.toString('latin1').replaceAll('\n', '\\n'), 'latin1')
    : value;
}
