/** The text that `browse` gives for the next page, and takes back. */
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
import type { PartitionPlace } from '../queries/nodes.ts';

export type Direction = 'older' | 'newer';

/**
 * Cuts every partition into the messages that are older and those that are newer. It has an offset for each, and not
 * one time for all, since messages share timestamps and the clocks of brokers differ.
 */
export interface BrowseCursor {
  topicId: number;
  /** The one partition that is browsed, if it is not all of them. */
  partition?: Partition | undefined;
  direction: Direction;
  /** By broker id and index. It is `null` for a partition that no page has been able to read yet. */
  offsets: Record<number, (number | null)[]>;
  /** Where such a partition is to be cut: at an offset, or at a time in epoch milliseconds. */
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
  // The letter is the format's version. It also keeps a command line from reading the cursor as a flag.
  return `a${deflateRawSync(JSON.stringify(cursor)).toString('base64url')}`;
}

export function decodeCursor(text: string): BrowseCursor {
  try {
    const packed = Buffer.from(text.slice(1), 'base64url');
    const cursor = JSON.parse(inflateRawSync(packed, { maxOutputLength: MAX_CURSOR_BYTES }).toString());
    if (text.startsWith('a') && isCursor(cursor)) return cursor;
  } catch {
    // It is refused below, like a cursor that has the wrong shape.
  }
  throw new MetaqError('INVALID_OPTION', 'That is no cursor. Give the whole "older" or "newer" of a page.');
}

/** All the messages of a partition that came after the cursor was made are newer than it. */
export function offsetIn({ offsets }: BrowseCursor, { brokerId, index }: PartitionPlace): number | null {
  const offset = offsets[brokerId]?.[index];
  return offset === undefined ? 0 : offset;
}

export function offsetsOf(
  places: readonly PartitionPlace[],
  offsetOf: (place: PartitionPlace) => number | null,
): BrowseCursor['offsets'] {
  const offsets: BrowseCursor['offsets'] = {};
  for (const place of places) {
    const ofBroker = offsets[place.brokerId] ?? [];
    ofBroker[place.index] = offsetOf(place);
    offsets[place.brokerId] = ofBroker;
  }
  return offsets;
}
