import type { Message } from '@metaq/consumer';

const NEWLINE = Buffer.from('\n');

/** A value that cannot be decoded is shown as its bytes, so that it holds up nothing behind it. */
export function readValue(message: Message): unknown {
  try {
    return message.value;
  } catch {
    return message.bytes;
  }
}

/** JSON for people to read: bigints become digits in a string, bytes base64, and dates ISO 8601. */
export function showAsJson(value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, name, converted: unknown) {
    const item = this[name];
    if (Buffer.isBuffer(item)) return item.toString('base64');
    return typeof item === 'bigint' ? String(item) : converted;
  });
}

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
  if (!Buffer.isBuffer(value)) return showAsJson(value);
  return value.includes(NEWLINE)
    ? Buffer.from(value.toString('latin1').replaceAll('\n', '\\n'), 'latin1')
    : value;
}
