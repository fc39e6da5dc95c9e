import { MAX_AWAITED_BATCHES, MAX_DELIVERY_TIMEOUT_MS, MetaqError } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import {
  checkKafkaSequence,
  findKafkaOriginal,
  KAFKA_ENTRIES,
  type SequenceEntry,
} from './kafka-sequences.ts';

interface ProducerHistory {
  lastTimeMs: number;
  /** Lists the batches whose outcome the producer may not know yet, oldest first. The list is never empty. */
  recent: SequenceEntry[];
}

/** The id of a Kafka producer is negated here, so that it can never be taken for that of a native producer. */
export type ProducerState = [producerId: number, lastTimeMs: number, recent: SequenceEntry[]];

type Sequenced = Pick<Batch, 'producerId' | 'sequence'> & Partial<Pick<Batch, 'isFromKafka' | 'recordCount'>>;

const MEMORY_MS = 2 * MAX_DELIVERY_TIMEOUT_MS;
const MAX_PRODUCERS = 10_000;

/** Remembers each producer's latest batches in one partition, so that a retry can be told from a new batch. */
export class ProducerStateTable {
  readonly #producers: Map<number, ProducerHistory>;
  readonly #maxProducers: number;

  constructor(state: readonly ProducerState[], maxProducers = MAX_PRODUCERS) {
    this.#maxProducers = maxProducers;
    this.#producers = new Map(
      state.map(([id, lastTimeMs, recent]) => [id, { lastTimeMs, recent: [...recent] }]),
    );
  }

  /** If this batch is a retry of a stored batch, returns the base offset of the stored one. */
  originalOf({ producerId, sequence, isFromKafka, recordCount }: Sequenced): number | undefined {
    if (!isFromKafka)
      return this.#producers.get(producerId)?.recent.find((entry) => entry[0] === sequence)?.[1];
    const recent = producerId === 0 ? undefined : this.#producers.get(-producerId)?.recent;
    return recent && findKafkaOriginal(recent, sequence, recordCount);
  }

  knowsKafkaProducer(producerId: number): boolean {
    return this.#producers.has(-producerId);
  }

  lastSequenceOf(producerId: number): number | undefined {
    return this.#producers.get(producerId)?.recent.at(-1)?.[0];
  }

  /** Throws if the batch would overtake one that its producer still awaits, or if a later batch is already stored. */
  checkSequence(batch: Batch): void {
    if (!isSequenced(batch)) return;
    const { producerId, sequence, lowestAwaited } = batch;
    if (batch.isFromKafka) {
      checkKafkaSequence(this.#producers.get(-producerId)?.recent.at(-1), batch);
      return;
    }
    const last = this.lastSequenceOf(producerId);
    const expected = last === undefined ? lowestAwaited : Math.max(last + 1, lowestAwaited);
    if (sequence === expected) return;
    throw new MetaqError(
      'OUT_OF_SEQUENCE',
      `The batch has sequence ${sequence}, and ${expected} comes next.`,
    );
  }

  /** Records a stored batch. Batches come in order, except for those that a repair puts back. */
  record(batch: Batch): void {
    if (!isSequenced(batch)) return;
    const { producerId, sequence, lowestAwaited, baseOffset, appendTimeMs } = batch;
    if (batch.isFromKafka) {
      this.#add(-producerId, appendTimeMs, [sequence, baseOffset, batch.recordCount]);
      return;
    }
    const { recent } = this.#add(producerId, appendTimeMs, [sequence, baseOffset]);
    while ((recent[0]?.[0] as number) < lowestAwaited) recent.shift();
  }

  /** Returns the entries for the batches in a range of offsets, for a replica that will never receive those batches. */
  within(fromOffset: number, toOffset: number): ProducerState[] {
    return this.snapshot().flatMap(([id, lastTimeMs, recent]): ProducerState[] => {
      const inside = recent.filter(([, baseOffset]) => fromOffset <= baseOffset && baseOffset < toOffset);
      return inside.length > 0 ? [[id, lastTimeMs, inside]] : [];
    });
  }

  /** Adds the entries that `within` returned on another replica. */
  adopt(states: readonly ProducerState[]): void {
    for (const [id, lastTimeMs, recent] of states)
      for (const entry of recent) this.#add(id, lastTimeMs, entry);
  }

  #add(producerId: number, timeMs: number, entry: SequenceEntry): ProducerHistory {
    let producer = this.#producers.get(producerId);
    if (!producer) {
      producer = { lastTimeMs: timeMs, recent: [] };
      this.#producers.set(producerId, producer);
    }
    const { recent } = producer;
    producer.lastTimeMs = Math.max(producer.lastTimeMs, timeMs);
    // Kafka's sequence numbers wrap, so those entries are sorted by their offsets.
    const [by, limit] = producerId < 0 ? ([1, KAFKA_ENTRIES] as const) : ([0, MAX_AWAITED_BATCHES] as const);
    const before = recent.findLastIndex((other) => other[by] <= entry[by]);
    if (recent[before]?.[by] !== entry[by]) recent.splice(before + 1, 0, entry);
    if (recent.length > limit) recent.shift();
    return producer;
  }

  /** Entries that the truncated batches had displaced stay forgotten, since their producer no longer awaited them. */
  truncate(endOffset: number): void {
    for (const [id, producer] of this.#producers) {
      producer.recent = producer.recent.filter(([, baseOffset]) => baseOffset < endOffset);
      if (producer.recent.length === 0) this.#producers.delete(id);
    }
  }

  /** Forgets the producers that can no longer retry at `nowMs`, if that is given, and returns a copy of the rest. */
  snapshot(nowMs = 0): ProducerState[] {
    const all = Array.from(
      this.#producers,
      ([id, { lastTimeMs, recent }]): ProducerState => [id, lastTimeMs, [...recent]],
    );
    const kept = all.filter(([, lastTimeMs]) => lastTimeMs > nowMs - MEMORY_MS);
    if (kept.length > this.#maxProducers) kept.sort((a, b) => b[1] - a[1]).length = this.#maxProducers;
    if (kept.length < all.length) {
      const ids = new Set(kept.map(([id]) => id));
      for (const [id] of all) if (!ids.has(id)) this.#producers.delete(id);
    }
    return kept;
  }
}

/**
 * The batches that staging writes itself have no sequence to check, although a released batch names its original
 * producer. Nor has the batch of a Kafka producer that is not idempotent.
 */
function isSequenced(batch: Batch): boolean {
  return batch.kind === 'staging' || batch.isFromKafka
    ? batch.producerId !== 0
    : batch.extensions.release === undefined;
}
