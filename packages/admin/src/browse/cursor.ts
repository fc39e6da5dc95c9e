/** Encodes and decodes the opaque cursors that `browse` returns for the previous and the next page. */
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import {
  among,
  either,
  having,
  isCount,
  isText,
  listOf,
  MetaqError,
  MIB,
  optional,
  type Partition,
  tableOf,
} from '@metaq/common/protocol';
import type { PartitionLocation } from '../queries/nodes.ts';

export type Direction = 'older' | 'newer';

/**
 * Divides each partition into older and newer messages. It holds an offset for each partition, not one time for all,
 * because messages share timestamps and the clocks of brokers differ.
 */
export interface BrowseCursor {
  topicId: number;
  /** The partition that is being browsed, if only one is. */
  partition?: Partition | undefined;
  direction: Direction;
  /** The dividing offsets, by broker id and partition index. One is `null` if no page could read that partition. */
  offsets: Record<number, (number | null)[]>;
  /**
   * The offset, or the time in epoch milliseconds, at which browsing began. A partition that no page could read yet
   * is browsed from there once it can be read.
   */
  origin: number | { timeMs: number };
}

const MAX_CURSOR_BYTES = 4 * MIB;

const isCursor = having({
  topicId: isCount,
  partition: optional(isText),
  direction: among('older', 'newer'),
  offsets: tableOf(isText, listOf(either(isCount, among(null)))),
  origin: either(isCount, having({ timeMs: isCount })),
});

export function encodeCursor(cursor: BrowseCursor): string {
  // The leading "a" is the format's version. It also keeps a command line from reading the cursor as a flag.
  return `a${deflateRawSync(JSON.stringify(cursor)).toString('base64url')}`;
}

export function decodeCursor(text: string): BrowseCursor {
  try {
    const packed = Buffer.from(text.slice(1), 'base64url');
    const cursor = JSON.parse(inflateRawSync(packed, { maxOutputLength: MAX_CURSOR_BYTES }).toString());
    if (text.startsWith('a') && isCursor(cursor)) return cursor;
  } catch {
    // Text that cannot be decoded is refused below, like a cursor of the wrong shape.
  }
  throw new MetaqError('INVALID_OPTION', 'That is no cursor. Give the whole "older" or "newer" of a page.');
}

/** Returns a partition's dividing offset. It is 0 for a partition that was added after the cursor was made. */
export function offsetIn({ offsets }: BrowseCursor, { brokerId, index }: PartitionLocation): number | null {
  const offset = offsets[brokerId]?.[index];
  return offset === undefined ? 0 : offset;
}

export function offsetsOf(
  locations: readonly PartitionLocation[],
  offsetOf: (location: PartitionLocation) => number | null,
): BrowseCursor['offsets'] {
  const offsets: BrowseCursor['offsets'] = {};
  for (const location of locations) {
    const ofBroker = offsets[location.brokerId] ?? [];
    ofBroker[location.index] = offsetOf(location);
    offsets[location.brokerId] = ofBroker;
  }
  return offsets;
}
