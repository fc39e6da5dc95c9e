import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { types } from 'node:util';
import {
  A_START,
  A_STRING,
  A_STRING_OR_EMPTY,
  type ClientOptions,
  type ClientSettings,
  type OptionRules,
  oneOf,
  readClientOptions,
  readOptions,
  wholeNumber,
} from '@metaq/common/client';
import { checkName, describeKind, KIB, MetaqError, MIB } from '@metaq/common/protocol';
import { ENCODINGS, type Encoding } from '@metaq/common/records';
import { LIST_THE_TOPICS } from './brokers/requests.ts';
import type { From } from './brokers/start-offset-resolver.ts';
import { DELIVERY_RULES, type DeliveryOptions } from './delivery-options.ts';
import {
  GROUP_RULES,
  type GroupOptions,
  type GroupSettings,
  readGroupOptions,
  TAG_RULES,
  type TagOptions,
} from './group/options.ts';

export interface ConsumerOptions extends ClientOptions, GroupOptions {
  /** Members of a group share the partitions. Without one, this consumer reads them all and commits nothing. */
  group?: string | undefined;
  /** The id must be unique among the group's live members. `<hostname>:<uuid>` by default. */
  consumerId?: string | undefined;
  /** Where to begin a topic that the group has not read before. `'earliest'` by default. */
  from?: From | undefined;
  /** The bound on messages fetched and not yet handled, over all partitions. 64 MiB by default. */
  maxBufferBytes?: number | undefined;
  /** @internal The caller promises that the consumer reads no other topic, and that its id is unique. */
  onlyTopic?: string | undefined;
}

export interface MessagesOptions extends TagOptions {
  /** With `'json'`, values that are stored as bytes or as a string are parsed, as other programs' values need. */
  encoding?: Encoding | undefined;
}

export type SubscribeOptions = DeliveryOptions & MessagesOptions;

export interface BatchOptions extends SubscribeOptions {
  /** The most messages in one call of the handler. 1,000 by default. A function is asked before each call. */
  maxMessages?: number | (() => number) | undefined;
}

export interface ConsumerSettings extends ClientSettings {
  /** The name under which the offsets are kept. For a broadcast consumer, it includes the consumer's id. */
  group: string | undefined;
  /** The group's name as the application gave it. Brokers check the user's rights against this name. */
  givenGroup: string | undefined;
  groupSettings: GroupSettings | undefined;
  consumerId: string;
  from: From;
  maxBufferBytes: number;
}

export function readConsumerOptions(given: ConsumerOptions | undefined): ConsumerSettings {
  const options = readClientOptions<ConsumerOptions>('createConsumer', given, {
    ...GROUP_RULES,
    group: A_STRING,
    consumerId: A_STRING_OR_EMPTY,
    onlyTopic: A_STRING,
    from: A_START,
    maxBufferBytes: wholeNumber(64 * KIB),
  });
  const {
    group,
    consumerId = `${hostname()}:${randomUUID()}`,
    from = 'earliest',
    maxBufferBytes = 64 * MIB,
  } = options;
  if (group !== undefined) checkName('group', group);
  checkName('consumer', consumerId);
  const groupSettings = readGroupOptions(options);
  return {
    ...options,
    group: groupSettings?.name,
    givenGroup: group,
    groupSettings,
    consumerId,
    from,
    maxBufferBytes,
  };
}

const MESSAGES_RULES: OptionRules<MessagesOptions> = { ...TAG_RULES, encoding: oneOf(...ENCODINGS) };

export function readMessagesOptions(given: MessagesOptions | undefined): MessagesOptions {
  return readOptions('messages', given, MESSAGES_RULES);
}

export function readSubscribeOptions(given: SubscribeOptions | undefined): SubscribeOptions {
  return readOptions('subscribe', given, { ...DELIVERY_RULES, ...MESSAGES_RULES });
}

export function readBatchOptions(given: BatchOptions | undefined): BatchOptions {
  const { expected, accepts, convert } = wholeNumber(1);
  return readOptions('subscribeBatches', given, {
    ...DELIVERY_RULES,
    ...MESSAGES_RULES,
    maxMessages: {
      expected: `${expected}, or a function`,
      accepts: (limit) => typeof limit === 'function' || accepts(limit),
      convert,
    },
  });
}

export function readTopics(topics: string | readonly string[]): string[] {
  const names: unknown[] = Array.isArray(topics) || types.isSet(topics) ? [...topics] : [topics];
  if (names.some(types.isRegExp))
    throw new MetaqError('INVALID_NAME', `A topic cannot be a regular expression. ${LIST_THE_TOPICS}`);
  if (names.length === 0) throw new MetaqError('INVALID_OPTION', 'The list of topics is empty.');
  for (const name of names) checkName('topic', name);
  return [...new Set(names as string[])];
}

export function checkHandler(handler: unknown): void {
  if (typeof handler === 'function') return;
  throw new MetaqError(
    'INVALID_OPTION',
    `The handler must be a function, not ${describeKind(handler)}. Options come after it.`,
  );
}
