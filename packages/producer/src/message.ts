import { unknownOption, wrongOption } from '@metaq/common/client';
import { describeKind, isPlainObject, MetaqError, type Partition } from '@metaq/common/protocol';

export interface SendOptions {
  /** Messages with one key go to one partition, in the order sent. */
  key?: string | undefined;
  tag?: string | undefined;
  headers?: Record<string, string> | undefined;
  /** Carried in place of the producer's own id, so that consumers can recognise a resend. */
  id?: string | undefined;
  /** Goes before the key and the selector. */
  partition?: Partition | undefined;
  signal?: AbortSignal | undefined;
  /** With a delay, they are {@link DelayedSendOptions}. */
  delayMs?: undefined;
  deliverAt?: undefined;
}

export interface DelayedSendOptions extends Omit<SendOptions, 'delayMs' | 'deliverAt'> {
  /** Consumers get the message no sooner than this long from now. At most 366 days. */
  delayMs?: number | undefined;
  /** Or no sooner than this: a Date, or epoch milliseconds. */
  deliverAt?: Date | number | undefined;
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

/** Picks one of `partitions`, which are those that can be written to now, sorted. */
export type PartitionSelector = (
  topic: string,
  partitions: readonly Partition[],
  message: OutgoingMessage,
) => Partition;

export type SendCall = 'send' | 'sendBatch';

const SEND_OPTIONS = ['key', 'tag', 'headers', 'id', 'partition', 'signal', 'delayMs', 'deliverAt'];

/** It runs for every message, hence the switch. The record's writer checks the fields that it stores. */
export function checkSendOptions(call: SendCall, options: unknown): void {
  if (!isPlainObject(options)) {
    const subject = call === 'send' ? 'The options of send' : 'Each message of sendBatch';
    throw new MetaqError('INVALID_OPTION', `${subject} must be an object, not ${describeKind(options)}.`);
  }
  for (const name in options) {
    switch (name) {
      case 'key':
      case 'tag':
      case 'headers':
      case 'id':
      case 'delayMs':
      case 'deliverAt':
        break;
      case 'partition':
        if (options.partition === undefined || typeof options.partition === 'string') break;
        throw wrongOption(call, name, "a partition's name, such as '0-1'", options.partition);
      case 'signal':
        if (options.signal === undefined || options.signal instanceof AbortSignal) break;
        throw wrongOption(call, name, 'an AbortSignal', options.signal);
      default:
        if (call === 'send') throw unknownOption(call, name, SEND_OPTIONS);
        if (name !== 'value') throw unknownOption(call, name, ['value', ...SEND_OPTIONS]);
    }
  }
}
