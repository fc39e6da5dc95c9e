import type { Partition } from '@metaq/common/protocol';

/** A string, or what has one obvious text: a number, a flag, UTF-8 bytes, or an object such as an ObjectId. */
export type TextLike = string | number | bigint | boolean | Uint8Array | { toJSON(): string };

/** An option that is `undefined` or `null` is not given, and neither is such a header. */
export interface SendOptions {
  /** Messages with one key go to one partition, in the order sent. */
  key?: TextLike | null | undefined;
  tag?: TextLike | null | undefined;
  headers?: Record<string, TextLike | null | undefined> | null | undefined;
  /** Carried in place of the producer's own id, so that consumers can recognise a resend. */
  id?: TextLike | null | undefined;
  /** Goes before the key and the selector. */
  partition?: Partition | null | undefined;
  signal?: AbortSignal | null | undefined;
  /** With a delay, they are {@link DelayedSendOptions}. */
  delayMs?: null | undefined;
  deliverAt?: null | undefined;
}

export interface DelayedSendOptions extends Omit<SendOptions, 'delayMs' | 'deliverAt'> {
  /** Consumers get the message no sooner than this long from now. At most 366 days. */
  delayMs?: number | bigint | null | undefined;
  /** Or no sooner than this: a Date, epoch milliseconds, or an ISO 8601 time with its zone. */
  deliverAt?: Date | number | bigint | string | null | undefined;
}

/** The options of a message as the producer has read them. */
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

/** Of a delayed or transactional message, which gets its offset when it enters its partition. */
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

/** Picks one of `partitions`, which are those that can be written to now, sorted. */
export type PartitionSelector = (
  topic: string,
  partitions: readonly Partition[],
  message: SelectorMessage,
) => Partition;
