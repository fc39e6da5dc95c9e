import { MAX_PARTITIONS_PER_BROKER } from '@metaq/common/protocol';
import { followsInEpoch } from '../log/kafka-sequences.ts';

/**
 * Tracks, for one connection, the first batch whose outcome each Kafka producer awaits in each partition. A partition
 * takes any sequence number from a producer that it does not know. So if such a producer's first batch is refused and
 * will be sent again, only this keeps the batches behind it from overtaking it.
 */
export class AwaitedBatches {
  /** The key names a producer and a partition. */
  readonly #sequences = new Map<string, number>();

  /** Notes a batch that has arrived, and says whether it is awaited already, or comes behind one that is. */
  add(key: string, sequence: number): 'new' | 'repeated' | 'behind' {
    const first = this.#sequences.get(key);
    if (first !== undefined && followsInEpoch(sequence, first)) return 'behind';
    this.#sequences.set(key, sequence);
    if (this.#sequences.size > MAX_PARTITIONS_PER_BROKER)
      this.#sequences.delete(this.#sequences.keys().next().value as string);
    return first === sequence ? 'repeated' : 'new';
  }

  /** Notes that a batch has been stored, or refused for good. */
  settle(key: string, sequence: number): void {
    if (this.#sequences.get(key) === sequence) this.#sequences.delete(key);
  }
}
