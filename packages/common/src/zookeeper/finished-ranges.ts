/**
 * The finished ranges of a partition: the offsets above a group's committed offset whose messages it has finished.
 *
 * They are kept in a sibling of the offset node, and count only if one ZooKeeper transaction wrote both nodes. Anything
 * that writes the offset alone therefore cancels them: a reset, a seek, or a member that knows nothing of ranges. A
 * Kafka client finishes no ranges, so the sibling holds the metadata of its commit instead, under the same rule.
 */
import { isCount, isPlainObject, listOf } from '../protocol/index.ts';
import type { ZNode } from './operations.ts';

/** `bounds` holds the start and the end of each range, in rising order. Each is stored as its distance from the last. */
export function encodeFinishedRanges(offset: number, bounds: readonly number[]): string {
  return JSON.stringify(bounds.map((bound, index) => bound - (bounds[index - 1] ?? offset)));
}

/** Returns the bounds of the ranges. A node that cannot be decoded has none, which only makes messages come again. */
export function decodeFinishedRanges(offsetNode: ZNode | undefined, rangesNode: ZNode | undefined): number[] {
  const distances = parseSibling(offsetNode, rangesNode);
  if (!offsetNode || !listOf(isCount)(distances)) return [];
  let bound = Number(offsetNode.data);
  const bounds = (distances as number[]).map((distance) => (bound += distance));
  return bounds.length % 2 === 0 && Number.isSafeInteger(bound) ? bounds : [];
}

export function encodeCommitMetadata(metadata: string, mayBeUnread = false): string {
  return JSON.stringify({ metadata, ...(mayBeUnread && { mayBeUnread }) });
}

/** Returns the offset up to which the nodes show that a partition has been read, or `NaN` if they show nothing. */
export function decodeReadOffset(offsetNode: ZNode | undefined, sibling: ZNode | undefined): number {
  const value = parseSibling(offsetNode, sibling);
  if (isPlainObject(value) && value.mayBeUnread) return Number.NaN;
  return decodeFinishedRanges(offsetNode, sibling).at(-1) ?? Number.parseInt(offsetNode?.data ?? '', 10);
}

export function decodeCommitMetadata(offsetNode: ZNode, sibling: ZNode | undefined): string {
  const value = parseSibling(offsetNode, sibling);
  return isPlainObject(value) && typeof value.metadata === 'string' ? value.metadata : '';
}

function parseSibling(offsetNode: ZNode | undefined, sibling: ZNode | undefined): unknown {
  if (!offsetNode || sibling?.modifiedZxid !== offsetNode.modifiedZxid) return undefined;
  try {
    return JSON.parse(sibling.data);
  } catch {
    return undefined;
  }
}
