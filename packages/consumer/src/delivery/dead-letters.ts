import type { ClientSettings } from '@metaq/common/client';
import {
  DEAD_LETTER_HEADERS as HEADERS,
  MAX_HEADERS_BYTES,
  MetaqError,
  RecordDraft,
} from '@metaq/common/protocol';
import { createProducer, type Producer, type SendResult } from '@metaq/producer';
import { describeFailure } from '../events.ts';
import type { Message } from '../message.ts';

const MAX_ERROR_CHARACTERS = 1000;
/** What a header costs beside its name and its text. */
const HEADER_OVERHEAD_BYTES = 4;

export interface Obituary {
  group: string | undefined;
  attempts: number;
  error: unknown;
}

/** Writes a consumer's dead letters, through a producer that it opens for the first. */
export class DeadLetters {
  readonly #settings: ClientSettings;
  #producer: Promise<Producer> | undefined;
  #isClosed = false;

  constructor(settings: ClientSettings) {
    this.#settings = settings;
  }

  /** Resolves once it is durable. */
  async send(topic: string, message: Message, obituary: Obituary): Promise<SendResult> {
    const { value, ...fields } = deadLetterOf(message, obituary);
    return (await this.#open()).send(topic, value, fields);
  }

  /** A letter still under way belongs to work that was given up, and will be delivered again. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#producer?.then((producer) => producer.close({ timeoutMs: 0 })).catch(() => {});
  }

  #open(): Promise<Producer> {
    if (this.#isClosed) throw new MetaqError('CLOSED', 'The consumer was closed.');
    const { zookeeper, sessionTimeoutMs, logger } = this.#settings;
    this.#producer ??= createProducer({ zookeeper, sessionTimeoutMs, logger }).catch((error) => {
      this.#producer = undefined;
      throw error;
    });
    return this.#producer;
  }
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
