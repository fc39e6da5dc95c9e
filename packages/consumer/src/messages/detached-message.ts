import type { TransactionalOffsets } from '@metaq/common/client';
import { distinctTextOf, readOffsetDelta, recordEnd } from '@metaq/common/records';
import { type BatchContext, batchContextOver, type Message, messageAt, recordOf } from './message.ts';

/** The memory that a copy and its entry in the task queue take in addition to the record. */
const OVERHEAD_BYTES = 512;

/**
 * A private copy of a message that may have to wait or be retried. It keeps no fetch reply alive, and no handler can
 * alter it.
 */
export class DetachedMessage {
  readonly offset: number;
  /** The offset at which it was read. That is `offset`, except for a redriven message, where it is the dead letter's. */
  readonly logOffset: number;
  /** Messages for which this text is the same are handled one at a time. */
  readonly key: string | undefined;
  readonly #origin: BatchContext;
  /** The record has one character for each byte. A small Buffer would keep alive the whole pool that it was cut from. */
  readonly #record: string;
  /** The number behind its generated id, which is not in the record. */
  readonly #number: number;

  constructor(message: Message, logOffset: number = message.offset) {
    const { origin, position } = recordOf(message);
    this.offset = message.offset;
    this.logOffset = logOffset;
    const { key } = message;
    this.key = key?.includes('\uFFFD') ? distinctTextOf(message.keyBytes as Buffer) : key;
    this.#record = origin.records.toString('latin1', position, recordEnd(origin.records, position));
    this.#number = origin.batch.numberAt(readOffsetDelta(origin.records, position));
    this.#origin = detached(origin);
  }

  get bytes(): number {
    return this.#record.length + OVERHEAD_BYTES;
  }

  /** Returns a new message with its own bytes. */
  open(transactional?: TransactionalOffsets): Message {
    const { idOrigin, appendTimeMs, baseTimestampMs, extensions } = this.#origin.batch;
    const batch = { idOrigin, numberAt: () => this.#number, appendTimeMs, baseTimestampMs, extensions };
    const origin = batchContextOver(this.#origin, batch, Buffer.from(this.#record, 'latin1'));
    origin.transactional = transactional;
    return messageAt(origin, 0, this.offset);
  }
}

const NO_RECORDS = Buffer.alloc(0);
const detachedOrigins = new WeakMap<BatchContext, BatchContext>();

/** Returns the batch's context without the memory of its records. */
function detached(origin: BatchContext): BatchContext {
  const known = detachedOrigins.get(origin);
  if (known) return known;
  const { idOrigin, appendTimeMs, baseTimestampMs, extensions } = origin.batch;
  const batch = { idOrigin, numberAt: () => 0, appendTimeMs, baseTimestampMs, extensions };
  const made = batchContextOver(origin, batch, NO_RECORDS);
  detachedOrigins.set(origin, made);
  return made;
}
