import {
  type ClientOptions,
  type ClientSettings,
  isEmpty,
  type OptionRule,
  oneOf,
  readClientOptions,
  wholeNumber,
} from '@metaq/common/client';
import { MAX_DELIVERY_TIMEOUT_MS, MetaqError, MIB } from '@metaq/common/protocol';
import { codecOf, ENCODINGS, type Encoding } from '@metaq/common/records';
import type { PartitionSelector } from './message.ts';

export interface ProducerOptions extends ClientOptions {
  /**
   * Whether messages without a key go to the next partition one at a time (the default) or a batch at a time. A function
   * chooses the partition for keyed messages too.
   */
  selector?: 'round-robin' | 'sticky' | PartitionSelector | undefined;
  /** How long the producer keeps retrying a message. The default is 30,000. */
  deliveryTimeoutMs?: number | undefined;
  /** The memory that unsettled sends may take. Past it, `send` rejects with `BUFFER_FULL`. 256 MiB by default. */
  maxBufferBytes?: number | undefined;
  /**
   * What happens to an unkeyed message that a lost broker may have stored. By default it goes to another partition, and
   * may then be stored twice. With `'wait'` it waits for that broker.
   */
  onUnknown?: 'reroute' | 'wait' | undefined;
  /** The codec for batches. A batch is compressed only if that makes it smaller. The default is `'none'`. */
  compression?: 'none' | 'lz4' | 'gzip' | undefined;
  /** With `'json'`, every value but bytes is stored as JSON text, which any program can read. */
  encoding?: Encoding | undefined;
  /** A topic's route is forgotten after this long without a send, and read again at the next. The default is 5 minutes. */
  topicIdleMs?: number | undefined;
  /** The `host:port` of brokers or of a TCP load balancer, used in place of ZooKeeper. Keys and transactions are refused. */
  brokers?: readonly string[] | undefined;
  /** @internal A mirror sets this to the ids of the clusters that its messages have passed through. */
  via?: readonly string[] | undefined;
}

export type ProducerSettings = ClientSettings &
  Required<Omit<ProducerOptions, keyof ClientOptions | 'brokers' | 'via'>> &
  Pick<ProducerOptions, 'brokers'> & { via?: readonly string[] };

const ZOOKEEPER_OPTIONS = ['zookeeper', 'zookeeperAuth', 'sessionTimeoutMs'] as const;
const NAMED_SELECTORS = oneOf('round-robin', 'sticky');
const SOME_ADDRESSES: OptionRule = {
  expected: "a list of one or more 'host:port', with an IPv6 host in brackets",
  accepts: (list) => Array.isArray(list) && list.length > 0 && Array.from(list).every(parseAddress),
  convert: (list) => (typeof list === 'string' ? list.split(',').map((address) => address.trim()) : list),
};

export function readProducerOptions(given: ProducerOptions | undefined): ProducerSettings {
  const options = readClientOptions('createProducer', given, {
    selector: {
      expected: `${NAMED_SELECTORS.expected} or a function`,
      accepts: (selector) => typeof selector === 'function' || NAMED_SELECTORS.accepts(selector),
    },
    deliveryTimeoutMs: wholeNumber(1, MAX_DELIVERY_TIMEOUT_MS),
    maxBufferBytes: wholeNumber(1),
    onUnknown: oneOf('reroute', 'wait'),
    compression: oneOf('none', 'lz4', 'gzip'),
    encoding: oneOf(...ENCODINGS),
    topicIdleMs: wholeNumber(10, 2 ** 31 - 1),
    brokers: SOME_ADDRESSES,
    via: { expected: 'a list of cluster ids', accepts: Array.isArray },
  });
  const { brokers, compression = 'none' } = options;
  const needless = brokers && ZOOKEEPER_OPTIONS.find((name) => !isEmpty(given?.[name]));
  if (needless) {
    throw new MetaqError(
      'INVALID_OPTION',
      `The options brokers and ${needless} of createProducer cannot be combined: with brokers, it uses no ZooKeeper.`,
    );
  }
  // The codec is loaded now, so that a failure to load it rejects `createProducer` and not a later send.
  if (compression !== 'none') codecOf(compression);
  return {
    ...options,
    compression,
    encoding: options.encoding ?? 'msgpack',
    selector: options.selector ?? 'round-robin',
    deliveryTimeoutMs: options.deliveryTimeoutMs ?? 30_000,
    maxBufferBytes: options.maxBufferBytes ?? 256 * MIB,
    onUnknown: options.onUnknown ?? 'reroute',
    topicIdleMs: options.topicIdleMs ?? 5 * 60_000,
  };
}

export function parseAddress(text: unknown): { host: string; port: number } | undefined {
  const { bracketed, name, port } =
    /^(?:\[(?<bracketed>[\da-f:.]+)\]|(?<name>[\w.-]+)):(?<port>\d{1,5})$/i.exec(
      typeof text === 'string' ? text : '',
    )?.groups ?? {};
  const host = bracketed ?? name;
  return host && Number(port) >= 1 && Number(port) <= 65_535 ? { host, port: Number(port) } : undefined;
}
