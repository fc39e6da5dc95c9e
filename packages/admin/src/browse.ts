import { A_FUNCTION, A_STRING, type Cluster, checkOptions, wholeNumber } from '@metaq/common/client';
import {
  type Batch,
  fromWireError,
  type Gap,
  intactBatchAt,
  MetaqError,
  MIB,
  type Partition,
  unpackBatch,
} from '@metaq/common/protocol';
import type { Message } from '@metaq/consumer';
import { type PlainMessage, plainMessage } from '@metaq/consumer/message-json';
import { messagesOf } from '@metaq/consumer/records';
import { askLeader, orFailure } from './ask.ts';
import { describeLogs, type LogState } from './logs.ts';
import { type PartitionPlace, placesOf, readTopic } from './nodes.ts';
import { A_POINT, chosen, offsetsAt, type Point } from './offsets.ts';

export interface BrowseOptions {
  /** All by default. */
  partition?: Partition | undefined;
  /** Where to begin in each partition: `'earliest'` by default. `'latest'` gives the last messages. */
  from?: Point | undefined;
  /** Only messages with this key. Finding them reads every message from `from` on. */
  key?: string | undefined;
  /** 20 by default, and 1,000 at most. */
  limit?: number | undefined;
  /** Hears how many offsets have been searched, and of how many at most. */
  onProgress?: ((searched: number, total: number) => void) | undefined;
}

export interface Browsed {
  /** The oldest first. Fewer than `limit` if they would take more than 32 MiB. */
  messages: PlainMessage[];
  /** Offsets that were passed over because their messages are lost. */
  gaps: (Gap & { partition: Partition })[];
  /** Partitions that could not be read to the end. */
  unavailable: { partition: Partition; problem: string }[];
}

interface Find {
  message: PlainMessage;
  bytes: number;
}

const MAX_RESULT_BYTES = 32 * MIB;

export async function browse(cluster: Cluster, topic: string, options?: BrowseOptions): Promise<Browsed> {
  checkOptions<BrowseOptions>('browse', options, {
    partition: A_STRING,
    from: A_POINT,
    key: { expected: 'a string', accepts: (key) => typeof key === 'string' },
    limit: wholeNumber(1, 1000),
    onProgress: A_FUNCTION,
  });
  const { partition, from = 'earliest', key, limit = 20, onProgress } = options ?? {};
  const places = chosen(placesOf(await readTopic(cluster.registry, topic)), topic, partition);
  const result: Browsed = { messages: [], gaps: [], unavailable: [] };
  const logs = new Map<PartitionPlace, LogState>();
  for (const [place, state] of await describeLogs(cluster, places)) {
    if (typeof state === 'string') result.unavailable.push({ partition: place.partition, problem: state });
    else logs.set(place, state);
  }

  const isFromEnd = from === 'latest';
  const starts = await offsetsAt(cluster, logs, isFromEnd ? 'earliest' : from);
  const ranges = Array.from(logs, ([place, { endOffset }]) => {
    const start = Math.max(
      starts.get(place) as number,
      isFromEnd && key === undefined ? endOffset - limit : 0,
    );
    return { place, start, end: endOffset };
  });
  const total = ranges.reduce((sum, { start, end }) => sum + end - start, 0);
  const finds = new Finds(limit, isFromEnd);
  let searched = 0;
  const search = async ({ place, start, end }: (typeof ranges)[number]): Promise<void> => {
    for (let offset = start; offset < end; ) {
      const { batches, nextOffset, gap } = await fetchFrom(cluster, place, offset);
      if (gap) result.gaps.push({ ...gap, partition: place.partition });
      for (const batch of batches) {
        for (const message of messagesOf({ topic, partition: place.partition }, unpackBatch(batch))) {
          if (message.offset < offset || message.offset >= end || (key !== undefined && message.key !== key))
            continue;
          if (!finds.offer(message) && !isFromEnd) return;
        }
      }
      searched += Math.min(nextOffset, end) - offset;
      onProgress?.(searched, total);
      offset = nextOffset;
    }
  };
  for (const range of ranges) {
    const failure = await orFailure(search(range));
    if (failure instanceof MetaqError)
      result.unavailable.push({ partition: range.place.partition, problem: failure.message });
  }
  return { ...result, messages: finds.messages };
}

/** The oldest messages that it has been offered, or else the newest, within a count and a size. */
class Finds {
  readonly #limit: number;
  readonly #keepsNewest: boolean;
  readonly #finds: Find[] = [];
  #bytes = 0;

  constructor(limit: number, keepsNewest: boolean) {
    this.#limit = limit;
    this.#keepsNewest = keepsNewest;
  }

  get messages(): PlainMessage[] {
    return this.#finds.map(({ message }) => message);
  }

  /** Whether it has kept the message. */
  offer(message: Message): boolean {
    const finds = this.#finds;
    const find = { message: plainMessage(message), bytes: message.bytes.length };
    finds.splice(finds.findLastIndex((other) => other.message.timestamp <= message.timestamp) + 1, 0, find);
    this.#bytes += find.bytes;
    let isKept = true;
    while (finds.length > this.#limit || (this.#bytes > MAX_RESULT_BYTES && finds.length > 1)) {
      const dropped = (this.#keepsNewest ? finds.shift() : finds.pop()) as Find;
      this.#bytes -= dropped.bytes;
      isKept &&= dropped !== find;
    }
    return isKept;
  }
}

async function fetchFrom(
  cluster: Cluster,
  { brokerId, topicId, index }: PartitionPlace,
  offset: number,
): Promise<{ batches: Batch[]; nextOffset: number; gap?: Gap }> {
  const { reply, body } = await askLeader(cluster, brokerId, 'fetch', {
    partitions: [[topicId, index, offset]],
    maxBytes: MIB,
    partitionMaxBytes: MIB,
    waitMs: 0,
  });
  const [fetched] = reply.partitions;
  if (!fetched)
    throw new MetaqError('BROKER_UNAVAILABLE', `Broker ${brokerId} is waiting for its other replicas.`);
  if (fetched.length === 2) throw fromWireError(fetched[1]);
  const batches: Batch[] = [];
  for (let position = 0; position < body.length; ) {
    const batch = intactBatchAt(body, position);
    if (!batch) throw new MetaqError('CORRUPT_BATCH', `A batch from broker ${brokerId} fails its checksum.`);
    if (batch.kind === 'data') batches.push(batch);
    position += batch.bytes.length;
  }
  return { batches, nextOffset: fetched[2], gap: fetched[5] };
}
