/**
 * Kafka's rules for an idempotent producer. Its sequence numbers count records, wrap at 2^31, and start again at 0 in
 * each producer epoch. A batch's header holds the epoch and the first record's number together as its `sequence`.
 */
import { MetaqError } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';

export type SequenceEntry = [sequence: number, baseOffset: number, recordCount?: number];

const SEQUENCES_PER_EPOCH = 2 ** 31;
/** A Kafka producer has at most this many batches in flight to one partition. */
const MAX_IN_FLIGHT = 5;
/** A truncation may remove all the batches that are in flight, and the table must still know what preceded them. */
export const KAFKA_ENTRIES = 2 * MAX_IN_FLIGHT;

/** The producer has already sent this partition a batch of a later epoch. */
export class StaleProducerEpochError extends MetaqError {
  constructor(epoch: number, current: number) {
    super(
      'OUT_OF_SEQUENCE',
      `The batch has producer epoch ${epoch}, and its producer has reached ${current}.`,
    );
  }
}

export function kafkaSequenceOf(producerEpoch: number, baseSequence: number): number {
  return producerEpoch * SEQUENCES_PER_EPOCH + baseSequence;
}

/** Whether `sequence` comes after `earlier` in the same epoch. */
export function followsInEpoch(sequence: number, earlier: number): boolean {
  const distance = (sequence - earlier + SEQUENCES_PER_EPOCH) % SEQUENCES_PER_EPOCH;
  return epochOf(sequence) === epochOf(earlier) && distance > 0 && distance < SEQUENCES_PER_EPOCH / 2;
}

/** Returns the base offset of the batch that this one repeats, if that is among the last five of the current epoch. */
export function findKafkaOriginal(
  recent: readonly SequenceEntry[],
  sequence: number,
  recordCount: number | undefined,
): number | undefined {
  if (epochOf(sequence) !== epochOf(recent.at(-1)?.[0] ?? 0)) return undefined;
  return recent.slice(-MAX_IN_FLIGHT).find((entry) => entry[0] === sequence && entry[2] === recordCount)?.[1];
}

/**
 * Throws unless the batch continues its producer's `last` one. A producer that the partition does not know may have
 * been forgotten, and so may start anywhere, unless it still awaits the outcome of an earlier batch.
 */
export function checkKafkaSequence(
  last: SequenceEntry | undefined,
  { sequence, lowestAwaited }: Batch,
): void {
  const number = sequence % SEQUENCES_PER_EPOCH;
  if (!last) {
    if (lowestAwaited === sequence) return;
    throw new MetaqError(
      'OUT_OF_SEQUENCE',
      `The batch has sequence ${number}, and an earlier one was refused.`,
    );
  }
  const [lastSequence, , recordCount = 0] = last;
  const [epoch, current] = [epochOf(sequence), epochOf(lastSequence)];
  if (epoch < current) throw new StaleProducerEpochError(epoch, current);
  const expected = epoch > current ? 0 : (lastSequence + recordCount) % SEQUENCES_PER_EPOCH;
  if (number !== expected)
    throw new MetaqError('OUT_OF_SEQUENCE', `The batch has sequence ${number}, and ${expected} comes next.`);
}

function epochOf(sequence: number): number {
  return Math.floor(sequence / SEQUENCES_PER_EPOCH);
}
