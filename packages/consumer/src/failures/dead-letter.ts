/** Turns a message into its dead letter, and back. */
import { MAX_HEADERS_BYTES } from '@metaq/common/protocol';
import {
  EncodedValue,
  HEADER_OVERHEAD_BYTES,
  DEAD_LETTER_HEADERS as HEADERS,
  type LetterOrigin,
  PACKED_VALUE,
  RecordDraft,
  RecordWriter,
  readLetterOrigin,
} from '@metaq/common/records';
import { describeFailure } from '../events.ts';
import { batchContextOver, type Message, messageAt } from '../messages/message.ts';

const MAX_ERROR_CHARACTERS = 1000;

export interface FailureInfo {
  group: string | undefined;
  attempts: number;
  error: unknown;
}

export function deadLetterOf(
  message: Message,
  { group, attempts, error }: FailureInfo,
): Pick<Message, 'id' | 'key' | 'tag' | 'headers' | 'value'> {
  const { id, key, tag } = message;
  const isSendable = canBeSent(message);
  const added = {
    ...(group !== undefined && { [HEADERS.group]: group }),
    [HEADERS.topic]: message.topic,
    [HEADERS.partition]: message.partition,
    [HEADERS.offset]: String(message.offset),
    [HEADERS.timestamp]: String(message.timestamp),
    [HEADERS.attempts]: String(attempts),
    [HEADERS.error]: describeFailure(error).slice(0, MAX_ERROR_CHARACTERS).toWellFormed(),
    ...(!isSendable && { [HEADERS.undecodable]: 'true' }),
  };
  return {
    id,
    key,
    tag,
    headers: joinHeaders(message.headers, added),
    value: isSendable ? message.value : message.bytes,
  };
}

/** Returns the message of a dead letter as it was first delivered. */
export function originalMessageOf(letter: Message): Message {
  const { topic, partition, offset, timestamp } = readLetterOrigin(letter.headers) as LetterOrigin;
  const { id, key, tag, bytes } = letter;
  const headers = { ...letter.headers };
  for (const name of Object.values(HEADERS)) delete headers[name];
  const isRaw = HEADERS.undecodable in letter.headers || !canBeSent(letter);
  const value = isRaw ? new EncodedValue(PACKED_VALUE, bytes) : letter.value;
  const draft = new RecordDraft(value, { id, key, tag, headers });
  const writer = new RecordWriter(draft.bytes);
  writer.add(draft);
  const { records, baseTimestampMs } = writer;
  const batch = { idOrigin: 0, numberAt: () => 0, appendTimeMs: timestamp, baseTimestampMs, extensions: {} };
  return messageAt(batchContextOver({ topic, partition }, batch, records), 0, offset);
}

function canBeSent(message: Message): boolean {
  try {
    new RecordDraft(message.value);
    return true;
  } catch {
    return false;
  }
}

/**
 * Adds the dead-letter headers. If they do not fit, the message's largest headers are dropped, and a header says how
 * many.
 */
function joinHeaders(own: Record<string, string>, added: Record<string, string>): Record<string, string> {
  const sizeOf = ([name, text]: [string, string]): number =>
    HEADER_OVERHEAD_BYTES + Buffer.byteLength(name) + Buffer.byteLength(text);
  const entries = Object.entries(own).filter(([name]) => !Object.hasOwn(added, name));
  const reserved = Object.entries({ ...added, [HEADERS.droppedHeaders]: String(entries.length) });
  let bytes = [...entries, ...reserved].reduce((sum, entry) => sum + sizeOf(entry), 0);
  if (bytes <= MAX_HEADERS_BYTES) return { ...own, ...added };
  entries.sort((a, b) => sizeOf(a) - sizeOf(b));
  let dropped = 0;
  for (; bytes > MAX_HEADERS_BYTES; dropped++) bytes -= sizeOf(entries.pop() as [string, string]);
  return { ...Object.fromEntries(entries), ...added, [HEADERS.droppedHeaders]: String(dropped) };
}
