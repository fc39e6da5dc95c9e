/** Turns a message into its dead letter, and back. */
import { MAX_HEADERS_BYTES } from '@metaq/common/protocol';
import {
  DEAD_LETTER_HEADERS as HEADERS,
  type LetterOrigin,
  PACKED_VALUE,
  RECORD_FLAGS,
  RecordDraft,
} from '@metaq/common/records';
import { describeFailure } from '../events.ts';
import { type Message, messageAt, recordOf } from '../messages/message.ts';
import { withRecords } from '../messages/message-copy.ts';

const MAX_ERROR_CHARACTERS = 1000;
/** What a header costs beside its name and its text. */
const HEADER_OVERHEAD_BYTES = 4;

export interface Obituary {
  group: string | undefined;
  attempts: number;
  error: unknown;
}

export function deadLetterOf(
  message: Message,
  { group, attempts, error }: Obituary,
): Pick<Message, 'id' | 'key' | 'tag' | 'headers' | 'value'> {
  const { id, key, tag } = message;
  const isSendable = canBeSent(message);
  const notes = {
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
    headers: joinHeaders(message.headers, notes),
    value: isSendable ? message.value : message.bytes,
  };
}

/** The message as it was first delivered. */
export function messageOfLetter(
  letter: Message,
  { topic, partition, offset, timestamp }: LetterOrigin,
): Message {
  const { id, key, tag, bytes } = letter;
  const headers = { ...letter.headers };
  for (const name of Object.values(HEADERS)) delete headers[name];
  const isRaw = HEADERS.undecodable in letter.headers || !canBeSent(letter);
  const draft = new RecordDraft(isRaw ? bytes : letter.value, { id, key, tag, headers });
  const records = Buffer.allocUnsafe(draft.bytes);
  draft.write(records, 0, 0);
  if (isRaw) records[RECORD_FLAGS] = (records[RECORD_FLAGS] as number) | PACKED_VALUE;
  const { origin } = recordOf(letter);
  const batch = { producerId: 0, firstNumber: 0, appendTimeMs: timestamp, extensions: {} };
  return messageAt(withRecords({ ...origin, topic, partition, batch }, records), 0, offset);
}

function canBeSent(message: Message): boolean {
  try {
    new RecordDraft(message.value);
    return true;
  } catch {
    return false;
  }
}

/** Where both do not fit, the largest of the message's own make room, and the letter says how many. */
function joinHeaders(own: Record<string, string>, notes: Record<string, string>): Record<string, string> {
  const sizeOf = ([name, text]: [string, string]): number =>
    HEADER_OVERHEAD_BYTES + Buffer.byteLength(name) + Buffer.byteLength(text);
  const entries = Object.entries(own).filter(([name]) => !Object.hasOwn(notes, name));
  const reserved = Object.entries({ ...notes, [HEADERS.droppedHeaders]: String(entries.length) });
  let bytes = [...entries, ...reserved].reduce((sum, entry) => sum + sizeOf(entry), 0);
  if (bytes <= MAX_HEADERS_BYTES) return { ...own, ...notes };
  entries.sort((a, b) => sizeOf(a) - sizeOf(b));
  let dropped = 0;
  for (; bytes > MAX_HEADERS_BYTES; dropped++) bytes -= sizeOf(entries.pop() as [string, string]);
  return { ...Object.fromEntries(entries), ...notes, [HEADERS.droppedHeaders]: String(dropped) };
}
