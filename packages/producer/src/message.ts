import type { Partition } from '@metaq/common/protocol';

/** A string, or what has one obvious text: a number, a flag, UTF-8 bytes, or an object such as an ObjectId. */
export type TextLike = string | number | bigint | boolean | Uint8Array | { toJSON(): string };

/** An option or a header that is `undefined` or `null` counts as not given. */
export interface SendOptions {
  /** Messages with one key go to one partition, in the order sent. */
  key?: TextLike | null | undefined;
  tag?: TextLike | null | undefined;
  headers?: Record<string, TextLike | null | undefined> | null | undefined;
  /** Replaces the id that the producer would generate, so that consumers can recognise a message that is sent again. */
  id?: TextLike | null | undefined;
  /** Names the message's partition. It takes precedence over the key and the selector. */
  partition?: Partition | null | undefined;
  signal?: AbortSignal | null | undefined;
  /** These two must be empty here. To delay a message, see {@link DelayedSendOptions}. */
  delayMs?: null | undefined;
  deliverAt?: null | undefined;
}

export interface DelayedSendOptions extends Omit<SendOptions, 'delayMs' | 'deliverAt'> {
  /** Consumers get the message no sooner than this long from now. At most 366 days. */
  delayMs?: number | bigint | null | undefined;
  /** Consumers get the message no sooner than this: a Date, epoch milliseconds, or an ISO 8601 time with its zone. */
  deliverAt?: Date | number | bigint | string | null | undefined;
}

/** A message's options after they have been validated and converted to text. */
export interface MessageFields {
  key?: string | undefined;
  tag?: string | undefined;
  headers?: Record<string, string> | undefined;
  id?: string | undefined;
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

export interface SelectorMessage extends MessageFields {
  value: unknown;
}

/** Picks the message's partition from `partitions`, the sorted list of those that can be written to now. */
export type PartitionSelector = (
  topic: string,
  partitions: readonly Partition[],
  message: SelectorMessage,
) => Partition;
