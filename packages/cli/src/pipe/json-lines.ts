import { parseJson } from '@metaq/common/records';
import type { Message } from '@metaq/consumer';
import { messageJson } from '@metaq/consumer/message-json';
import type { DelayedMessage } from '@metaq/producer';
import { messageOfJson } from '@metaq/producer/message-json';

/** `consume --json` prints these fields about where a message came from. They do not affect where it is sent. */
const IGNORED_FIELDS = new Set(['topic', 'partition', 'offset', 'timestamp', 'receipt', 'attempt']);

/** Formats the line that `consume --json` prints, from which {@link messageOfLine} gets the same value back. */
export function lineOfMessage(message: Message): string {
  return messageJson(message, 'javascript');
}

/** Reads a line of `produce --json`. */
export function messageOfLine(line: string): DelayedMessage {
  return messageOfJson(parseJson(line, 'It'), IGNORED_FIELDS);
}
