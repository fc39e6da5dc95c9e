import { type ClientOptions, oneOf, readClientOptions, wholeNumber } from '@metaq/common/client';
import { MAX_DELIVERY_TIMEOUT_MS, MIB } from '@metaq/common/protocol';
import type { PartitionSelector } from './message.ts';

export interface ProducerOptions extends ClientOptions {
  /**
   * Where messages without a key go: each to the next partition, which is the default, or a batch at a time.
   * A function decides for keyed messages too.
   */
  selector?: 'round-robin' | 'sticky' | PartitionSelector;
  /** How long a message is tried for. 30,000 by default. */
  deliveryTimeoutMs?: number;
  /** The memory that unsettled sends may take. Past it, `send` rejects with `BUFFER_FULL`. 256 MiB by default. */
  maxBufferBytes?: number;
  /**
   * What becomes of an unkeyed message that a lost broker may have stored. By default it goes to another
   * partition, and may then be stored twice. With `'wait'` it waits for that broker.
   */
  onUnknown?: 'reroute' | 'wait';
}

export type ProducerSettings = Required<ProducerOptions>;

const NAMED_SELECTORS = oneOf('round-robin', 'sticky');

export function readProducerOptions(options: ProducerOptions | undefined): ProducerSettings {
  const common = readClientOptions('createProducer', options, {
    selector: {
      expected: `${NAMED_SELECTORS.expected} or a function`,
      accepts: (selector) => typeof selector === 'function' || NAMED_SELECTORS.accepts(selector),
    },
    deliveryTimeoutMs: wholeNumber(1, MAX_DELIVERY_TIMEOUT_MS),
    maxBufferBytes: wholeNumber(1),
    onUnknown: oneOf('reroute', 'wait'),
  });
  return {
    ...common,
    selector: options?.selector ?? 'round-robin',
    deliveryTimeoutMs: options?.deliveryTimeoutMs ?? 30_000,
    maxBufferBytes: options?.maxBufferBytes ?? 256 * MIB,
    onUnknown: options?.onUnknown ?? 'reroute',
  };
}
