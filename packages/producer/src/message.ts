import type { Partition } from '@metaq/common/protocol';
import type { Encoding, RecordFields } from '@metaq/common/records';

/** A string, or what has one obvious text: a number, a flag, UTF-8 bytes, or an object such as an ObjectId. */
export type TextLike = string | number | bigint | boolean | Uint8Array | { toJSON(): string };

/** An option that is `undefined` or `null` counts as not given. */
export interface SendOptions {
  /** Messages with one key go to one partition, in the order sent. A key may be any bytes. */
  key?: TextLike | null | undefined;
  tag?: TextLike | null | undefined;
  /**
   * A value may be any bytes. In an object, one that is `undefined` or `null` is left out. A list may repeat a name, and
   * stores `null` as a header with no value.
   */
  headers?:
    | Record<string, TextLike | null | undefined>
    | readonly (readonly [name: string, value: TextLike | null])[]
    | null
    | undefined;
  /** When the event happened: a Date, epoch milliseconds, or an ISO 8601 time with its zone. By default it is now. */
  createdAt?: Date | number | bigint | string | null | undefined;
  /** Replaces the producer's `encoding`. */
  encoding?: Encoding | null | undefined;
  /** Sends the message with no value, which says that its key is deleted. The value must then be `null`. */
  isTombstone?: boolean | null | undefined;
  /** Replaces the id that the producer would generate, so that consumers can recognise a message that is sent again. */
  id?: TextLike | null | undefined;
  /** Names the message's partition. It takes precedence over the key and the selector. */
  partition?: Partition | null | undefined;
  signal?: AbortSignal | null | undefined;
  /** These two must be empty here. To delay a message, see {@link DelayedSendOptions}. */
  delayMs?: null | undefined;
  deliverAt?: null | undefined;
}

export type DeleteOptions = Omit<SendOptions, 'key' | 'isTombstone'>;

export interface DelayedSendOptions extends Omit<SendOptions, 'delayMs' | 'deliverAt'> {
  /** Consumers get the message no sooner than this long from now. At most 366 days. */
  delayMs?: number | bigint | null | undefined;
  /** Consumers get the message no sooner than this: a Date, epoch milliseconds, or an ISO 8601 time with its zone. */
  deliverAt?: Date | number | bigint | string | null | undefined;
}

/** A message's options after they have been validated and converted. */
export interface MessageFields extends RecordFields {
  encoding?: Encoding | undefined;
  isTombstone?: boolean | undefined;
  partition?: Partition | undefined;
  signal?: AbortSignal | undefined;
}

export interface DelayedMessage<Value = unknown> extends DelayedSendOptions {
  value: Value;
}

export interface OutgoingMessage<Value = unknown> extends SendOptions {
  value: Value;
}

/** The result of a delayed or transactional send. Such a message gets an offset only when it enters its partition. */
export interface StagedResult {
  id: string;
  partition: Partition;
}

export interface SendResult extends StagedResult {
  offset: number;
}

/** The key and the headers are text, as a consumer will read them. */
export interface SelectorMessage extends Omit<MessageFields, 'key' | 'headers'> {
  key?: string | undefined;
  headers?: Record<string, string> | undefined;
  value: unknown;
}

/** Picks the message's partition from `partitions`, the sorted list of those that can be written to now. */
export type PartitionSelector = (
  topic: string,
  partitions: readonly Partition[],
  message: SelectorMessage,
) => Partition;
