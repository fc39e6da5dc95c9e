import { join } from 'node:path';
import {
  lostUnder,
  MAX_MESSAGE_BYTES,
  MetaqError,
  MIB,
  numberedCountOn,
  numberedPartitions,
  parsePartition,
  partitionName,
  quote,
} from '@metaq/common/protocol';
import { DEAD_LETTER_SETTINGS, isDeadLetterTopic } from '@metaq/common/records';
import type { TopicNode } from '@metaq/common/zookeeper';
import { type BrokerConfig, defaultTopicSettings, type ResolvedTopicSettings } from '../config/index.ts';
import { settingsInEffect } from '../config/topic-overrides.ts';
import type { LogStore } from '../log/log-store.ts';
import type { PartitionLog, PartitionSpec } from '../log/partition-log.ts';
import { type RetentionPolicy, SEGMENTS_PER_RETENTION } from '../log/upkeep/retention.ts';
import type { DataFolder, StoredTopic } from './data-folder.ts';

/** One dead letter that is not redriven keeps its whole segment from expiring, so dead-letter segments are small. */
const DEAD_LETTER_SEGMENT_BYTES = 8 * MIB;

/** Says how far the drain of this broker has come. From `closing` on, no partition is listed as writable. */
export interface DrainState {
  stage: 'open' | 'closing' | 'closed' | 'retired';
}

/** Combines what this broker stores of one topic with the topic's settings. It is replaced when either changes. */
export class HostedTopic {
  readonly stored: StoredTopic;
  readonly settings: ResolvedTopicSettings;
  /** If the topic keeps dead letters for ever, this retention applies to those that have been redriven and read. */
  readonly redrivenRetention: RetentionPolicy | undefined;
  readonly maxMessageBytes: number;
  readonly #isBrokersLimit: boolean;
  readonly #isAllowed: boolean;
  readonly #brokerId: number;
  readonly #store: LogStore;
  readonly #drain: Readonly<DrainState>;
  readonly #firstOffsets = new Map<number, number>();

  constructor(stored: StoredTopic, config: BrokerConfig, store: LogStore, drain: Readonly<DrainState>) {
    const settings = settingsInEffect(config, stored.name, stored.overrides);
    this.stored = stored;
    this.settings = settings ?? defaultTopicSettings(config);
    this.redrivenRetention = keepsDeadLetters(stored) ? retentionOf(defaultTopicSettings(config)) : undefined;
    this.maxMessageBytes = maxMessageBytesOf(config, stored);
    this.#isBrokersLimit = this.maxMessageBytes === config.system.maxMessageSize;
    this.#isAllowed = settings !== undefined;
    this.#brokerId = config.system.brokerId;
    this.#store = store;
    this.#drain = drain;
    const { numbering } = stored;
    for (const [number, partition] of numbering?.lost ? numberedPartitions(numbering).entries() : []) {
      const { brokerId, index } = parsePartition(partition);
      const [lost] = lostUnder(numbering, number);
      if (brokerId === this.#brokerId && lost && lost.partition !== partition)
        this.#firstOffsets.set(index, lost.endOffset);
    }
  }

  /** The number of readable partitions never falls, so that their messages can always be consumed. */
  get counts(): TopicNode['brokers'][string] {
    return this.countsUnder(this.stored.numbering);
  }

  /** Works like `counts`, with a numbering that may be later than the stored one. */
  countsUnder(numbering: StoredTopic['numbering']): TopicNode['brokers'][string] {
    const readable = this.stored.partitions;
    const { stage } = this.#drain;
    const isWritable = this.#isAllowed && this.settings.acceptPublish && stage === 'open';
    return {
      readable,
      writable: isWritable
        ? Math.min(readable, writableCountOf({ numbering }, this.settings, this.#brokerId))
        : 0,
      ...(stage === 'retired' && { retired: true }),
      // Producers know the broker's own limit from its reply to their hello.
      ...(!this.#isBrokersLimit && { maxMessageBytes: this.maxMessageBytes }),
    };
  }

  get logs(): PartitionLog[] {
    return Array.from({ length: this.stored.partitions }, (_, index) => this.log(index));
  }

  get isEmpty(): boolean {
    return this.logs.every(({ endOffset }) => endOffset === 0);
  }

  get retention(): RetentionPolicy {
    return this.stored.retention ?? retentionOf(this.settings);
  }

  /** Returns the offset of a partition's first message, which is above 0 if the partition replaces a lost one. */
  firstOffsetOf(index: number): number {
    return this.#firstOffsets.get(index) ?? 0;
  }

  log(index: number): PartitionLog {
    const log = this.#store.current.log(this.stored.storedId, index);
    if (log) return log;
    throw new MetaqError('UNKNOWN_PARTITION', `${this.#subject} has been deleted.`);
  }

  /**
   * Throws if the topic refuses messages. A partition that is not listed as writable still takes them, since keys may
   * be pinned to it.
   */
  checkPublish(): void {
    if (this.#isAllowed && this.settings.acceptPublish) return;
    const why = this.#isAllowed ? 'acceptPublish is false' : 'it is no longer in server.ini';
    throw new MetaqError('PUBLISH_REFUSED', `${this.#subject} takes no messages: ${why}.`);
  }

  checkNotDrained(): void {
    if (this.#drain.stage === 'open' || this.#drain.stage === 'closing') return;
    throw new MetaqError('PUBLISH_REFUSED', `${this.#subject} takes no messages: the broker is drained.`);
  }

  checkSubscribe(group: string | undefined): void {
    const { acceptSubscribe, refusedGroups } = this.settings;
    if (!acceptSubscribe)
      throw new MetaqError('SUBSCRIBE_REFUSED', `${this.#subject} cannot be read: acceptSubscribe is false.`);
    const filter = group === undefined ? undefined : refusedGroups.get(group);
    if (filter === undefined) return;
    throw new MetaqError(
      'SUBSCRIBE_REFUSED',
      `${this.#subject} is filtered for this group by the Java class ${quote(filter)}, which cannot run here. ` +
        'Remove that line from server.ini, and subscribe with tags.',
    );
  }

  get #subject(): string {
    return `Topic ${quote(this.stored.name)} on broker ${this.#brokerId}`;
  }
}

/** Returns how many partitions of a topic should take messages on a broker. */
export function writableCountOf(
  { numbering }: Pick<StoredTopic, 'numbering'>,
  settings: ResolvedTopicSettings | undefined,
  brokerId: number,
): number {
  const numbered = numberedCountOn(numbering, brokerId);
  if (numbering?.isFixed) return numbered;
  return numbering?.hasKafkaKeys && numbered === 0 ? 0 : (settings?.numPartitions ?? 0);
}

/** Returns how many partitions of a topic a broker should have at least. With none, it does not host the topic. */
export function wantedCountOf(
  config: BrokerConfig,
  topic: Pick<StoredTopic, 'name' | 'overrides' | 'numbering'>,
): number {
  const { brokerId } = config.system;
  const settings = settingsInEffect(config, topic.name, topic.overrides);
  return Math.max(writableCountOf(topic, settings, brokerId), numberedCountOn(topic.numbering, brokerId));
}

/**
 * Returns the size of the largest value that a topic takes on this broker. A dead letter may come from any topic on any
 * broker, so a dead-letter topic takes the largest that there can be, unless it has a limit of its own.
 */
export function maxMessageBytesOf(
  config: BrokerConfig,
  { name, overrides }: Pick<StoredTopic, 'name' | 'overrides'>,
): number {
  const isForDeadLetters = isDeadLetterTopic(name) || hasDeadLetterRetention(overrides);
  const defaultBytes = isForDeadLetters ? MAX_MESSAGE_BYTES : config.system.maxMessageSize;
  return settingsInEffect(config, name, overrides)?.maxMessageSize ?? defaultBytes;
}

export function retentionOf({ deletePolicy, retentionBytes }: ResolvedTopicSettings): RetentionPolicy {
  return { ...deletePolicy, retentionBytes };
}

/**
 * Returns whether the topic still has the default retention of dead-letter topics, and not one that an operator chose.
 */
function keepsDeadLetters({ name, retention, overrides }: StoredTopic): boolean {
  if (isDeadLetterTopic(name)) return retention?.ageMs === Number.MAX_SAFE_INTEGER;
  return hasDeadLetterRetention(overrides);
}

/** A consumer gives these settings to a dead-letter topic that cannot be recognised by its name. */
function hasDeadLetterRetention(overrides: StoredTopic['overrides']): boolean {
  const { deletePolicy, retentionBytes } = overrides?.values ?? {};
  return (
    deletePolicy === DEAD_LETTER_SETTINGS.deletePolicy &&
    retentionBytes === DEAD_LETTER_SETTINGS.retentionBytes
  );
}

export function segmentBytesOf(
  { maxSegmentSize }: BrokerConfig['system'],
  retention: { retentionBytes?: number | undefined } | undefined,
): number {
  return Math.min(
    maxSegmentSize,
    (retention?.retentionBytes ?? Number.POSITIVE_INFINITY) / SEGMENTS_PER_RETENTION,
  );
}

export function partitionSpecs(
  topic: StoredTopic,
  { system }: BrokerConfig,
  folder: DataFolder,
): PartitionSpec[] {
  const { name, storedId, retention } = topic;
  const maxBytes = keepsDeadLetters(topic) ? DEAD_LETTER_SEGMENT_BYTES : Number.POSITIVE_INFINITY;
  const segmentBytes = Math.min(segmentBytesOf(system, retention), maxBytes);
  return Array.from({ length: topic.partitions }, (_, index) => ({
    topicId: storedId,
    index,
    // The name includes the id, so that no replica takes a deleted topic's log for that of a new topic of the same name.
    name: `${quote(name)} ${partitionName(system.brokerId, index)} (id ${storedId})`,
    folder: join(folder.topicFolder(topic), String(index)),
    segmentBytes,
    deletedBefore: topic.deletedBefore?.[index],
  }));
}
