import { inParallel } from '@metaq/common/async';
import { MetaqError, type PartitionRef } from '@metaq/common/protocol';
import { needsUpgrade } from '@metaq/common/records';
import type { PartitionLog } from '../log/partition-log.ts';
import type { Principal } from '../security/principal.ts';
import type { ApiOptions } from './options.ts';
import { findFirstFrom, findHighestTimestamp, type TimestampedOffset } from './timestamps.ts';

const PARALLEL_READS = 16;
const CACHED_TIMES_PER_LOG = 16;

export interface LogDescription {
  startOffset: number;
  highWatermark: number;
  sizeBytes: number;
  /** The age of the first message from the requested offset on, or 0 if there is no such message. */
  ageMs: number;
  /** The number of messages that were ever appended before each of three offsets. Some offsets hold no message. */
  messagesBefore: [startOffset: number, highWatermark: number, requestedOffset: number];
}

/** Answers questions about the offsets and sizes of logs, without returning any messages, and moves their start offsets. */
export class OffsetsApi {
  readonly #options: ApiOptions;
  /** The append times that were last looked up, by offset. A group that lags asks for the same one repeatedly. */
  readonly #cachedTimes = new WeakMap<PartitionLog, Map<number, number>>();

  constructor(options: ApiOptions) {
    this.#options = options;
  }

  /** A time, in epoch milliseconds, finds the first message appended then or later, or else the high watermark. */
  async listOffsets(
    principal: Principal,
    partitions: readonly PartitionRef[],
    at: 'earliest' | 'latest' | number,
  ): Promise<(number | MetaqError)[]> {
    const offsets: (number | MetaqError)[] = [];
    for (const partition of partitions)
      offsets.push(
        await this.offsetAt(principal, partition, at).catch((error) => this.#options.errors.refuse(error)),
      );
    return offsets;
  }

  /** Finds the first record whose own timestamp is `at` or later, or the first of those with the highest timestamp. */
  async findTimestamp(
    principal: Principal,
    partition: PartitionRef,
    at: number | 'highest',
  ): Promise<TimestampedOffset | undefined> {
    const log = this.#readableLog(principal, partition);
    const isCurrent = this.#options.replication.isHighWatermarkCurrent(log);
    const found = await (at === 'highest' ? findHighestTimestamp(log) : findFirstFrom(log, at));
    if (!isCurrent && (!found || at === 'highest')) throw this.#waitingForReplicas();
    return found;
  }

  /**
   * Deletes the messages below an offset in each partition, and resolves to the partitions' start offsets once every
   * in-sync replica has stored them. Each replica then frees the disk space of whole segments by itself.
   */
  async deleteRecords(
    principal: Principal,
    partitions: readonly [...PartitionRef, before: number | 'latest'][],
  ): Promise<(number | MetaqError)[]> {
    const { replication, topics, errors, logger } = this.#options;
    principal.checkAdmin('delete messages');
    const { leaderEpoch } = replication;
    if (replication.needsVersion1) throw needsUpgrade('a deletion of messages', 'A replica of this broker');
    const offsetsByTopic = new Map<number, number[]>();
    const results = partitions.map(([topicId, index, before]) => {
      try {
        const log = this.#readableLog(principal, [topicId, index]);
        const offset = this.#committedOffset(log, before);
        if (offset <= (log.spec.deletedBefore ?? 0)) return log.startOffset;
        const offsets = offsetsByTopic.get(topicId) ?? [];
        offsets[index] = Math.max(offset, offsets[index] ?? 0);
        offsetsByTopic.set(topicId, offsets);
        logger.debug({ partition: log.key, offset, user: principal.name }, 'Deleting messages on request');
        return Math.max(offset, log.startOffset);
      } catch (error) {
        return errors.refuse(error);
      }
    });
    await topics.deleteBefore(offsetsByTopic);
    await leaderEpoch.confirm();
    return results;
  }

  /** With `acceptsLowEnd`, a new leader reports its high watermark even if an earlier leader may have shown a higher one. */
  async describeLogs(
    principal: Principal,
    partitions: readonly [...PartitionRef, offset: number][],
    acceptsLowEnd = false,
  ): Promise<(LogDescription | MetaqError)[]> {
    const { replication, errors } = this.#options;
    replication.checkLeading();
    const logs: (LogDescription | MetaqError)[] = Array(partitions.length);
    await inParallel([...partitions.entries()], PARALLEL_READS, async ([entry, [topicId, index, offset]]) => {
      try {
        const log = this.#readableLog(principal, [topicId, index]);
        if (!acceptsLowEnd && !replication.isHighWatermarkCurrent(log)) throw this.#waitingForReplicas();
        const { startOffset, highWatermark, sizeBytes } = log;
        const before = (end: number): number =>
          log.emptyOffsets.messagesBetween(0, Math.min(end, highWatermark));
        logs[entry] = {
          startOffset,
          highWatermark,
          sizeBytes,
          messagesBefore: [before(startOffset), before(highWatermark), before(offset)],
          ageMs: await this.#ageMsAt(log, Math.max(offset, startOffset), highWatermark),
        };
      } catch (error) {
        logs[entry] = errors.refuse(error);
      }
    });
    return logs;
  }

  async offsetAt(
    principal: Principal,
    partition: PartitionRef,
    at: 'earliest' | 'latest' | number,
  ): Promise<number> {
    const log = this.#readableLog(principal, partition);
    if (at === 'earliest') return log.startOffset;
    const { highWatermark } = log;
    const isCurrent = this.#options.replication.isHighWatermarkCurrent(log);
    const offset = at === 'latest' ? highWatermark : await log.offsetAt(at, highWatermark);
    // A new leader must not report its high watermark while an earlier leader may have shown a higher one.
    if (offset >= highWatermark && !isCurrent) throw this.#waitingForReplicas();
    return offset;
  }

  #committedOffset(log: PartitionLog, offset: number | 'latest'): number {
    const { highWatermark } = log;
    if (offset !== 'latest' && offset >= 0 && offset <= highWatermark) return offset;
    if (!this.#options.replication.isHighWatermarkCurrent(log)) throw this.#waitingForReplicas();
    if (offset === 'latest') return highWatermark;
    throw new MetaqError(
      'OFFSET_OUT_OF_RANGE',
      `Offset ${offset} is outside ${log.key}, which ends at ${highWatermark}.`,
    );
  }

  #waitingForReplicas(): MetaqError {
    const text = `Broker ${this.#options.settings.brokerId} is waiting for its other replicas.`;
    return new MetaqError('NOT_ENOUGH_REPLICAS', text);
  }

  #readableLog(principal: Principal, [topicId, index]: PartitionRef): PartitionLog {
    this.#options.replication.checkLeading();
    const topic = this.#options.topics.withPartition(topicId, index);
    principal.checkSubscribe(topic.stored.name);
    return topic.log(index);
  }

  async #ageMsAt(log: PartitionLog, offset: number, endOffset: number): Promise<number> {
    // Markers such as seals have append times too, but no consumer is waiting for them.
    if (log.countMessages(offset, endOffset) === 0) return 0;
    const timeMs = this.#cachedTimes.get(log)?.get(offset) ?? (await readFirstTimeMs(log, offset, endOffset));
    if (timeMs === undefined) return 0;
    const times = this.#cachedTimes.get(log) ?? new Map<number, number>();
    this.#cachedTimes.set(log, times.set(offset, timeMs));
    if (times.size > CACHED_TIMES_PER_LOG) times.delete(times.keys().next().value as number);
    return Math.max(0, log.clock.nowMs() - (log.segmentAt(offset)?.plausibleTimeMs(timeMs) ?? timeMs));
  }
}

/** Returns the append time of the first message from `fromOffset` on. */
async function readFirstTimeMs(
  log: PartitionLog,
  fromOffset: number,
  endOffset: number,
): Promise<number | undefined> {
  // The first time of a segment is in memory, so a group that has not begun to read a partition costs no disk read.
  const segment = fromOffset < endOffset ? log.segmentAt(fromOffset) : undefined;
  if (segment?.baseOffset === fromOffset && segment.firstTimeMs > 0) return segment.firstTimeMs;
  for (let offset = fromOffset; offset < Math.min(endOffset, log.highWatermark); ) {
    const { appendTimeMs, nextOffset } = await log.inspect(offset, endOffset, ({ batches, nextOffset }) => ({
      appendTimeMs: batches[0]?.appendTimeMs,
      nextOffset,
    }));
    if (appendTimeMs !== undefined) return appendTimeMs;
    offset = nextOffset;
  }
  return undefined;
}
