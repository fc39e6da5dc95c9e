import { wallClockMs } from '../async/index.ts';
import type { BufferPool } from '../protocol/buffer-pool.ts';
import { keyPosition, readAttributes, recordEnd } from './record.ts';
import type { RecordDraft } from './record-draft.ts';
import { MAX_VARINT_BYTES, varintBytes, varlongBytes, writeVarint, writeVarlong } from './varint.ts';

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
  /** The next record's creation time, counted from the first's. */
  #timeDeltaMs = 0;
  #timeBytes = 1;
  /** That time as it is written, if it takes one byte, or else -1. */
  #shortTime = 0;
  /** Identifies the reading of the clock that the creation time came from, if it did. */
  #reading = -1;

  constructor(capacityBytes: number, buffers = UNPOOLED) {
    this.#buffers = buffers;
    this.buffer = buffers.take(capacityBytes);
  }

  get records(): Buffer {
    return this.buffer.subarray(0, this.bytes);
  }

  add(draft: RecordDraft): void {
    if (draft.createdAtMs !== undefined) this.#setTime(draft.createdAtMs, -1);
    else {
      if (clock.usesLeft-- <= 0) readClock();
      if (this.#reading !== clock.reading) this.#setTime(clock.timeMs, clock.reading);
    }
    const position = this.#writePrefix(draft.attributes, draft.fieldsBytes);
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
    this.#setTime(createdAtMs, -1);
    return this.#writePrefix(attributes, fieldsBytes);
  }

  /** Gives the buffer back. Nothing may read the records afterwards. */
  release(): void {
    this.#buffers.give(this.buffer);
  }

  #setTime(createdAtMs: number, reading: number): void {
    if (this.recordCount === 0) this.baseTimestampMs = createdAtMs;
    this.maxTimestampMs = Math.max(this.maxTimestampMs, createdAtMs);
    this.#timeDeltaMs = createdAtMs - this.baseTimestampMs;
    this.#timeBytes = varlongBytes(this.#timeDeltaMs);
    this.#shortTime = this.#timeBytes === 1 ? (this.#timeDeltaMs << 1) ^ (this.#timeDeltaMs >> 31) : -1;
    this.#reading = reading;
  }

  #writePrefix(attributes: number, fieldsBytes: number): number {
    const offsetDelta = this.recordCount++;
    const length = 1 + this.#timeBytes + varintBytes(offsetDelta) + fieldsBytes;
    if (this.bytes + MAX_VARINT_BYTES + length > this.buffer.length) this.#makeRoom(length);
    const { buffer } = this;
    let at = writeVarint(buffer, this.bytes, length);
    this.bytes = at + length;
    buffer[at++] = attributes;
    if (this.#shortTime >= 0) buffer[at++] = this.#shortTime;
    else at = writeVarlong(buffer, at, this.#timeDeltaMs);
    return writeVarint(buffer, at, offsetDelta);
  }

  #makeRoom(length: number): void {
    const neededBytes = this.bytes + varintBytes(length) + length;
    if (neededBytes <= this.buffer.length) return;
    const larger = this.#buffers.take(Math.max(neededBytes, 2 * this.buffer.length));
    this.buffer.copy(larger, 0, 0, this.bytes);
    this.release();
    this.buffer = larger;
  }
}

/** Reading the clock costs a tenth of a send, so this many records that are written without a pause share a reading. */
const RECORDS_PER_READING = 64;
const clock = { timeMs: 0, reading: 0, usesLeft: 0, willExpire: false };
const settled = Promise.resolve();

function readClock(): void {
  const nowMs = wallClockMs();
  if (nowMs !== clock.timeMs) clock.reading++;
  clock.timeMs = nowMs;
  clock.usesLeft = RECORDS_PER_READING - 1;
  if (!clock.willExpire) settled.then(expireReading);
  clock.willExpire = true;
}

function expireReading(): void {
  clock.usesLeft = 0;
  clock.willExpire = false;
}
