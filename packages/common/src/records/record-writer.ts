import { wallClockMs } from '../async/index.ts';
import type { BufferPool } from '../protocol/buffer-pool.ts';
import { keyPosition, readAttributes, recordEnd } from './record.ts';
import type { RecordDraft } from './record-draft.ts';
import { varintBytes, varlongBytes, writeVarint, writeVarlong } from './varint.ts';

type Buffers = Pick<BufferPool, 'take' | 'give'>;

const UNPOOLED: Buffers = { take: (bytes) => Buffer.allocUnsafe(bytes), give: () => {} };

/** Appends the records of one batch at consecutive offsets. It owns their buffer, and replaces it when it is full. */
export class RecordWriter {
  buffer: Buffer;
  /** The size of the records so far. */
  bytes = 0;
  recordCount = 0;
  /** The creation time of the first record. */
  baseTimestampMs = -1;
  maxTimestampMs = -1;
  readonly #buffers: Buffers;

  constructor(capacityBytes: number, buffers = UNPOOLED) {
    this.#buffers = buffers;
    this.buffer = buffers.take(capacityBytes);
  }

  get records(): Buffer {
    return this.buffer.subarray(0, this.bytes);
  }

  add(draft: RecordDraft): void {
    const position = this.begin(draft.attributes, draft.createdAtMs ?? recentTimeMs(), draft.fieldsBytes);
    draft.writeFields(this.buffer, position);
  }

  /** Appends the record at `position` of another batch. */
  copy(records: Buffer, position: number, createdAtMs: number): void {
    const start = keyPosition(records, position);
    const end = recordEnd(records, position);
    const target = this.begin(readAttributes(records, position), createdAtMs, end - start);
    records.copy(this.buffer, target, start, end);
  }

  /** Appends a record but for its key, value and headers, and returns where in `buffer` the caller must write those. */
  begin(attributes: number, createdAtMs: number, fieldsBytes: number): number {
    const offsetDelta = this.recordCount++;
    if (offsetDelta === 0) this.baseTimestampMs = createdAtMs;
    if (createdAtMs > this.maxTimestampMs) this.maxTimestampMs = createdAtMs;
    const timeDelta = createdAtMs - this.baseTimestampMs;
    const isSoon = timeDelta >= 0 && timeDelta < 64;
    const length = 1 + (isSoon ? 1 : varlongBytes(timeDelta)) + varintBytes(offsetDelta) + fieldsBytes;
    const end = this.bytes + varintBytes(length) + length;
    if (end > this.buffer.length) this.#grow(end);

    const { buffer } = this;
    let at = writeVarint(buffer, this.bytes, length);
    buffer[at++] = attributes;
    if (isSoon) buffer[at++] = timeDelta << 1;
    else at = writeVarlong(buffer, at, timeDelta);
    this.bytes = end;
    return writeVarint(buffer, at, offsetDelta);
  }

  /** Gives the buffer back. Nothing may read the records afterwards. */
  release(): void {
    this.#buffers.give(this.buffer);
  }

  #grow(neededBytes: number): void {
    const larger = this.#buffers.take(Math.max(neededBytes, 2 * this.buffer.length));
    this.buffer.copy(larger, 0, 0, this.bytes);
    this.release();
    this.buffer = larger;
  }
}

/** Reading the clock costs a tenth of a send, so this many records that are written without a pause share a reading. */
const RECORDS_PER_READING = 64;
const clock = { timeMs: 0, usesLeft: 0 };
const settled = Promise.resolve();

function recentTimeMs(): number {
  if (clock.usesLeft-- <= 0) readClock();
  return clock.timeMs;
}

function readClock(): void {
  clock.timeMs = wallClockMs();
  clock.usesLeft = RECORDS_PER_READING - 1;
  settled.then(forgetReading);
}

function forgetReading(): void {
  clock.usesLeft = 0;
}
