import type { TopicRoute } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import type { PartitionQueue } from '../batching/partition-queue.ts';

/** Maps the keys of a fixed topic to partition queues as Kafka's Java producer does. It serves one route of the topic. */
export class FixedKeyRouting {
  /** Says why some keys have to wait, if they do. */
  readonly waitReason: string | undefined;
  /** A partition has no queue until its broker is known to have created it. */
  readonly #queues: (PartitionQueue | undefined)[];

  constructor({ fixed = [], readable }: TopicRoute, queueOf: (partition: Partition) => PartitionQueue) {
    const created = new Set(readable);
    this.#queues = fixed.map((partition) => (created.has(partition) ? queueOf(partition) : undefined));
    const missing = fixed.find((partition) => !created.has(partition));
    this.waitReason =
      missing && `The broker of partition ${missing} has not been found, or has yet to create it.`;
  }

  queueFor(key: Uint8Array): PartitionQueue | undefined {
    return this.#queues[(murmur2(key) & 0x7fff_ffff) % this.#queues.length];
  }
}

const KAFKA_SEED = 0x9747_b28c;
const MULTIPLIER = 0x5bd1_e995;

/** This is the 32-bit MurmurHash2, with the seed that Kafka uses. */
export function murmur2(bytes: Uint8Array): number {
  const { length } = bytes;
  let hash = KAFKA_SEED ^ length;
  for (let start = 0; start < length; start += 4) {
    let word = 0;
    for (let at = Math.min(start + 4, length) - 1; at >= start; at--)
      word = (word << 8) | (bytes[at] as number);
    if (start + 4 > length) {
      hash = Math.imul(hash ^ word, MULTIPLIER);
    } else {
      word = Math.imul(word, MULTIPLIER);
      hash = Math.imul(hash, MULTIPLIER) ^ Math.imul(word ^ (word >>> 24), MULTIPLIER);
    }
  }
  hash = Math.imul(hash ^ (hash >>> 13), MULTIPLIER);
  return hash ^ (hash >>> 15);
}
