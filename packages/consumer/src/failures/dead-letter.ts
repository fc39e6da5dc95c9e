/** Turns a message into its dead letter, and back. */
import { MAX_HEADERS_BYTES } from '@metaq/common/protocol';
import {
  BYTES_VALUE,
  EncodedValue,
  DEAD_LETTER_HEADERS as HEADERS,
  type Header,
  headersBytes,
  type LetterOrigin,
  PACKED_VALUE,
  RecordDraft,
  RecordWriter,
  readLetterOrigin,
} from '@metaq/common/records';
import { describeFailure } from '../events.ts';
import { batchContextOver, type Message, messageAt, recordOf } from '../messages/message.ts';
import { copyOf, type MessageCopy } from '../messages/records.ts';

const MAX_ERROR_CHARACTERS = 1000;
const LETTER_HEADERS: readonly string[] = Object.values(HEADERS);

export interface FailureInfo {
  group: string | undefined;
  attempts: number;
  error: unknown;
}

export function deadLetterOf(message: Message, { group, attempts, error }: FailureInfo): MessageCopy {
  const copy = copyOf(message);
  // Such a value becomes bytes, so that it does not fail the readers of the dead letters too.
  const isUndecodable = copy.value.kind === PACKED_VALUE && !canBeDecoded(message);
  const added = {
    ...(group !== undefined && { [HEADERS.group]: group }),
    [HEADERS.topic]: message.topic,
    [HEADERS.partition]: message.partition,
    [HEADERS.offset]: String(message.offset),
    [HEADERS.timestamp]: String(message.timestamp),
    [HEADERS.attempts]: String(attempts),
    [HEADERS.error]: describeFailure(error).slice(0, MAX_ERROR_CHARACTERS).toWellFormed(),
    ...(isUndecodable && { [HEADERS.undecodable]: 'true' }),
  };
  return {
    ...copy,
    headers: joinHeaders(copy.headers ?? [], added),
    value: isUndecodable ? new EncodedValue(BYTES_VALUE, message.bytes) : copy.value,
  };
}

/** Returns the message of a dead letter as it was first delivered. */
export function originalMessageOf(letter: Message): Message {
  const { topic, partition, offset, timestamp } = readLetterOrigin(letter.headers) as LetterOrigin;
  const { encoding } = recordOf(letter).origin;
  const copy = copyOf(letter);
  const value =
    HEADERS.undecodable in letter.headers ? new EncodedValue(PACKED_VALUE, letter.bytes) : copy.value;
  const headers = copy.headers?.filter(([name]) => !LETTER_HEADERS.includes(name));
  // A letter that 0.1.0 wrote has no creation time, and neither had its message.
  const createdAt = letter.createdAt === letter.timestamp ? timestamp : letter.createdAt;
  const draft = new RecordDraft(value, { ...copy, headers, createdAt });
  const writer = new RecordWriter(draft.bytes);
  writer.add(draft);
  const { records, baseTimestampMs } = writer;
  const batch = { idOrigin: 0, numberAt: () => 0, appendTimeMs: timestamp, baseTimestampMs, extensions: {} };
  return messageAt(batchContextOver({ topic, partition, encoding }, batch, records), 0, offset);
}

function canBeDecoded(message: Message): boolean {
  try {
    void message.value;
    return true;
  } catch {
    return false;
  }
}

/**
 * Adds the dead-letter headers. If they do not fit, the message's largest headers are dropped, and a header says how
 * many.
 */
function joinHeaders(own: readonly Header[], added: Record<string, string>): Header[] {
  const given = own.filter(([name]) => !Object.hasOwn(added, name));
  const extra = Object.entries(added);
  let bytes = headersBytes([...given, ...extra, [HEADERS.droppedHeaders, String(given.length)]]);
  if (bytes <= MAX_HEADERS_BYTES) return [...given, ...extra];
  const bySize = given.toSorted((a, b) => headersBytes([a]) - headersBytes([b]));
  while (bytes > MAX_HEADERS_BYTES) bytes -= headersBytes(bySize.splice(-1));
  const kept = new Set(bySize);
  return [
    ...given.filter((header) => kept.has(header)),
    ...extra,
    [HEADERS.droppedHeaders, String(given.length - kept.size)],
  ];
}
