/** Questions about logs that fetch no messages. */

import { inParallel } from '@metaq/common/async';
import {
  MetaqError,
  type PartitionRef,
  type ReplyOf,
  type RequestOf,
  toWireError,
  type WireError,
} from '@metaq/common/protocol';
import type { PartitionLog } from '../log/partition-log.ts';
import type { Principal } from '../security/principal.ts';
import type { Service } from './service.ts';

const PARALLEL_READS = 16;
const KNOWN_TIMES = 16;

/** By offset, the append times last asked for. A group that lags asks for the same one again and again. */
const knownTimes = new WeakMap<PartitionLog, Map<number, number>>();

export async function describeLogs(
  service: Service,
  who: Principal,
  { partitions, acceptsLowEnd }: RequestOf<'describeLogs'>,
): Promise<ReplyOf<'describeLogs'>> {
  service.replication.checkLeading();
  const logs: ReplyOf<'describeLogs'>['logs'] = Array(partitions.length);
  const messagesBefore: ReplyOf<'describeLogs'>['messagesBefore'] = Array(partitions.length).fill(null);
  await inParallel([...partitions.entries()], PARALLEL_READS, async ([entry, [topicId, index, offset]]) => {
    try {
      const log = readableLog(service, who, [topicId, index]);
      if (!acceptsLowEnd && !service.replication.isHighWatermarkCurrent(log)) throw unsettled(service);
      const { startOffset, highWatermark } = log;
      const bytes = log.sizeBytes;
      const before = (end: number): number =>
        log.emptyOffsets.messagesBetween(0, Math.min(end, highWatermark));
      messagesBefore[entry] = [before(startOffset), before(highWatermark), before(offset)];
      logs[entry] = [startOffset, highWatermark, bytes, await ageMsAt(log, offset, highWatermark)];
    } catch (error) {
      logs[entry] = toWireError(service.asFailure(error));
    }
  });
  return { logs, messagesBefore };
}

export async function findOffsets(
  service: Service,
  who: Principal,
  { partitions, at }: RequestOf<'offsets'>,
): Promise<ReplyOf<'offsets'>> {
  const offsets: (number | WireError)[] = [];
  for (const partition of partitions) {
    try {
      offsets.push(await offsetAt(service, readableLog(service, who, partition), at));
    } catch (error) {
      offsets.push(toWireError(service.asFailure(error)));
    }
  }
  return { offsets };
}

/** Throws rather than give the log's end while an earlier leader may have shown a higher one. */
async function offsetAt(
  service: Service,
  log: PartitionLog,
  at: RequestOf<'offsets'>['at'],
): Promise<number> {
  if (at === 'earliest') return log.startOffset;
  const { highWatermark } = log;
  const isSettled = service.replication.isHighWatermarkCurrent(log);
  const offset = at === 'latest' ? highWatermark : await log.offsetAt(at, highWatermark);
  if (offset >= highWatermark && !isSettled) throw unsettled(service);
  return offset;
}

function unsettled({ settings }: Service): MetaqError {
  return new MetaqError(
    'NOT_ENOUGH_REPLICAS',
    `Broker ${settings.brokerId} is waiting for its other replicas.`,
  );
}

/** Throws unless this replica leads, and the caller may read the log. */
function readableLog(service: Service, who: Principal, [topicId, index]: PartitionRef): PartitionLog {
  service.replication.checkLeading();
  const topic = service.topics.withPartition(topicId, index);
  who.checkSubscribe(topic.stored.name);
  return topic.log(index);
}

async function ageMsAt(log: PartitionLog, fromOffset: number, endOffset: number): Promise<number> {
  const offset = Math.max(fromOffset, log.startOffset);
  // A seal has a time too, but nobody waits for it.
  if (log.countMessages(offset, endOffset) === 0) return 0;
  const timeMs = knownTimes.get(log)?.get(offset) ?? (await readTimeMs(log, offset, endOffset));
  if (timeMs === undefined) return 0;
  const times = knownTimes.get(log) ?? new Map<number, number>();
  knownTimes.set(log, times.set(offset, timeMs));
  if (times.size > KNOWN_TIMES) times.delete(times.keys().next().value as number);
  return Math.max(0, log.clock.nowMs() - (log.segmentAt(offset)?.plausibleTimeMs(timeMs) ?? timeMs));
}

/** Of the first message from `fromOffset` on. */
async function readTimeMs(
  log: PartitionLog,
  fromOffset: number,
  endOffset: number,
): Promise<number | undefined> {
  // A group that has yet to read a partition costs no file.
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
