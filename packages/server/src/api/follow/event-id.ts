/**
 * Encodes the id of a server-sent event. The id holds the reader's offset in every partition, so any broker can resume
 * the stream from it. It comes back in a request header, which proxies limit to 8 KiB.
 *
 * The format is `topicId/at/` and then either `partition:offset,` for each of a few partitions, or `~` and varints in
 * base64url: the number of anchors, the four numbers of each, and runs of adjacent partitions. A run is a broker id, a
 * first index, a length, and each offset's difference from the previous one.
 */
import { MAX_PARTITIONS_PER_BROKER, MetaqError, parsePartition, partitionName } from '@metaq/common/protocol';
import type { Bookmark } from '@metaq/consumer/tail';

type BookmarkOffsets = Pick<Bookmark, 'offsets' | 'anchors'>;

const EVENT_ID = /^(\d{1,16})\/(earliest|\d{1,16})\/(?:((?:\d{1,10}-\d{1,5}:\d{1,15},)*)|~([\w-]+))$/;
/** An id with at most this many offsets is plain text, which people and brokers of version 0.1.0 can read. */
const MAX_PLAIN_OFFSETS = 64;

export function eventIdOf({ topicId, at, offsets, anchors }: Bookmark): string {
  let id = `${topicId}/${at}/`;
  if (anchors.size > 0 || offsets.size > MAX_PLAIN_OFFSETS) return `${id}~${pack({ offsets, anchors })}`;
  for (const [partition, offset] of offsets) id += `${partition}:${offset},`;
  return id;
}

export function bookmarkOf(eventId: string): Bookmark {
  const [, topicId, at, written = '', packed] = EVENT_ID.exec(eventId) ?? [];
  if (topicId === undefined) throw notAnId();
  const places = packed === undefined ? readPlainOffsets(written) : unpack(packed);
  return { topicId: Number(topicId), at: at === 'earliest' ? at : Number(at), ...places };
}

function readPlainOffsets(text: string): BookmarkOffsets {
  const offsets = new Map<string, number>();
  for (const [, partition, offset] of text.matchAll(/([^:]+):(\d+),/g))
    offsets.set(partition as string, Number(offset));
  return { offsets, anchors: new Map() };
}

function pack({ offsets, anchors }: BookmarkOffsets): string {
  const numbers = [anchors.size];
  for (const [brokerId, { timeMs, count, sum }] of anchors) numbers.push(brokerId, timeMs, count, sum);
  let run = { brokerId: -1, first: 0, length: 0, lengthAt: 0 };
  let previous = 0;
  for (const [partition, offset] of offsets) {
    const { brokerId, index } = parsePartition(partition);
    if (brokerId !== run.brokerId || index !== run.first + run.length)
      run = { brokerId, first: index, length: 0, lengthAt: numbers.push(brokerId, index, 0) - 1 };
    numbers[run.lengthAt] = ++run.length;
    // This is zigzag encoding, in which the lowest bit is the sign.
    numbers.push(offset >= previous ? 2 * (offset - previous) : 2 * (previous - offset) - 1);
    previous = offset;
  }
  return writeVarints(numbers).toString('base64url');
}

function unpack(text: string): BookmarkOffsets {
  const numbers = readVarints(Buffer.from(text, 'base64url')).reverse();
  const take = (max = Number.MAX_SAFE_INTEGER): number => {
    const number = numbers.pop();
    if (number === undefined || !(number <= max)) throw notAnId();
    return number;
  };
  const anchors = new Map();
  for (let left = take(); left > 0; left--)
    anchors.set(take(), { timeMs: take(), count: take(MAX_PARTITIONS_PER_BROKER), sum: take() });
  const offsets = new Map<string, number>();
  for (let offset = 0; numbers.length > 0; ) {
    const [brokerId, first, length] = [take(), take(), take()];
    for (let step = 0; step < length; step++) {
      const difference = take();
      offset += difference % 2 === 0 ? difference / 2 : -(difference + 1) / 2;
      if (offset < 0 || !Number.isSafeInteger(offset)) throw notAnId();
      offsets.set(partitionName(brokerId, first + step), offset);
    }
  }
  return { offsets, anchors };
}

/** Uses arithmetic, because JavaScript's bit operators stop at 32 bits. */
function writeVarints(numbers: readonly number[]): Buffer {
  const bytes: number[] = [];
  for (let number of numbers) {
    for (; number >= 128; number = Math.floor(number / 128)) bytes.push((number % 128) + 128);
    bytes.push(number);
  }
  return Buffer.from(bytes);
}

function readVarints(bytes: Buffer): number[] {
  const numbers: number[] = [];
  let [number, weight] = [0, 1];
  for (const byte of bytes) {
    number += (byte % 128) * weight;
    weight *= 128;
    if (byte >= 128) continue;
    numbers.push(number);
    [number, weight] = [0, 1];
  }
  if (weight > 1) throw notAnId();
  return numbers;
}

function notAnId(): MetaqError {
  return new MetaqError('INVALID_OPTION', 'Last-Event-ID must be the id of an event.');
}
