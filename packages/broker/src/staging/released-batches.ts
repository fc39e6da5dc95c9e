/** Turns staged messages into ordinary batches. The same messages always give the same batches. */
import { FULL_BATCH_BYTES, type PartitionRef } from '@metaq/common/protocol';
import {
  type Batch,
  type BatchFields,
  encodeBatchHeader,
  HAS_TAG,
  RECORD_FLAGS,
  RECORD_NUMBER,
} from '@metaq/common/records';
import { ENTRY_RECORD, entryEnd, entryKey, entryProducerId, entryTarget } from './page.ts';
import type { BatchBytes } from './retrying-log-access.ts';

/** A batch for a release to append. It keeps its producer id and message numbers, so the messages keep their ids. */
export interface ReleasedBatch {
  target: PartitionRef;
  fields: Omit<BatchFields, 'sequence' | 'lowestAwaited'>;
  records: Buffer;
}

interface DueBatch {
  target: PartitionRef;
  producerId: number;
  firstNumber: number;
  entries: [page: Buffer, position: number][];
  bytes: number;
}

/** A record stores its number as a 32-bit distance from the batch's first number. */
const NUMBERS_PER_BATCH = 2 ** 32;
const FULL_BYTES = FULL_BATCH_BYTES / 4;

/** Encodes a batch with the id of its release, and with its index in that release as its sequence number. */
export function encodeReleased(
  { fields, records }: ReleasedBatch,
  release: number,
  sequence: number,
): BatchBytes {
  const extensions = { ...fields.extensions, release };
  const header = encodeBatchHeader({ ...fields, extensions, sequence, lowestAwaited: sequence }, records);
  return [header, records];
}

/** A transaction's records stay as they were sent, compressed or not. */
export function releasedPart(batch: Batch, target: PartitionRef): ReleasedBatch {
  const { codec, recordCount, producerId, firstNumber, records } = batch;
  const { transaction, ...extensions } = batch.extensions;
  return { target, records, fields: { codec, recordCount, producerId, firstNumber, extensions } };
}

/** Returns a gap batch, which tells consumers that damage destroyed this many staged messages. */
export function releasedGap(messages: number, target: PartitionRef): ReleasedBatch {
  const extensions = { span: messages, reason: 'damage' } as const;
  const fields = { kind: 'gap', recordCount: 0, producerId: 0, firstNumber: 0, extensions } as const;
  return { target, records: Buffer.alloc(0), fields };
}

/**
 * Groups due messages into batches by partition and producer. The batches have no key generation, because a delayed
 * message is not ordered with the other messages of its key.
 */
export class DueBatchBuilder {
  bytes = 0;
  readonly #groups: DueBatch[] = [];
  readonly #open = new Map<string, DueBatch>();

  readonly add = (page: Buffer, position: number): undefined => {
    const target = entryTarget(page, position);
    const producerId = entryProducerId(page, position);
    const { number } = entryKey(page, position);
    const firstNumber = number - (number % NUMBERS_PER_BATCH);
    const bytes = entryEnd(page, position) - position - ENTRY_RECORD;
    const name = `${target[0]} ${target[1]} ${producerId} ${firstNumber}`;
    let group = this.#open.get(name);
    if (!group || group.bytes + bytes > FULL_BYTES) {
      group = { target, producerId, firstNumber, entries: [], bytes: 0 };
      this.#open.set(name, group);
      this.#groups.push(group);
    }
    group.entries.push([page, position]);
    group.bytes += bytes;
    this.bytes += ENTRY_RECORD + bytes;
  };

  batches(): ReleasedBatch[] {
    return this.#groups.map(({ target, producerId, firstNumber, entries, bytes }) => {
      const records = Buffer.allocUnsafe(bytes);
      let at = 0;
      let flags = 0;
      for (const [page, position] of entries) {
        const length = page.copy(records, at, position + ENTRY_RECORD, entryEnd(page, position));
        records.writeUInt32LE(entryKey(page, position).number - firstNumber, at + RECORD_NUMBER);
        flags |= records.readUInt8(at + RECORD_FLAGS);
        at += length;
      }
      const extensions = flags & HAS_TAG ? ({ tags: true } as const) : undefined;
      return {
        target,
        records,
        fields: { recordCount: entries.length, producerId, firstNumber, extensions },
      };
    });
  }
}
