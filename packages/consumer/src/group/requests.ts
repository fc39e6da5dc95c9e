/** Helpers for the ZooKeeper transactions that write the nodes of many partitions at once. */
import { MetaqError } from '@metaq/common/protocol';
import { describePartition, type TopicPartition } from '../topic-partition.ts';

const MAX_REQUEST_BYTES = 900_000;
/** This is enough for a partition's offset node and owner node with the longest names. */
const PARTITION_BYTES = 4500;

/** Divides partitions among requests that stay below ZooKeeper's limit. `extraBytesOf` adds to a partition's size. */
export function splitIntoRequests<T>(
  partitions: readonly T[],
  extraBytesOf?: (partition: T) => number,
): T[][] {
  const requests: T[][] = [];
  let freeBytes = 0;
  for (const partition of partitions) {
    const bytes = PARTITION_BYTES + (extraBytesOf?.(partition) ?? 0);
    if (bytes > freeBytes) {
      requests.push([]);
      freeBytes = MAX_REQUEST_BYTES;
    }
    requests.at(-1)?.push(partition);
    freeBytes -= bytes;
  }
  return requests;
}

export function notOwned(partition: TopicPartition): MetaqError {
  const text = `The transaction was aborted: ${describePartition(partition)} is no longer owned by the consumer.`;
  return new MetaqError('TRANSACTION_ABORTED', text, { outcome: 'not-written' });
}
