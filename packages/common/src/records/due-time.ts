/** On its way to the broker, a delayed message's record ends in its due time: an f64 of epoch milliseconds. */
import { fieldPosition } from './record.ts';
import { recordEnd } from './record-reader.ts';
import { RecordDraft, type RecordFields } from './record-writer.ts';

export const DUE_BYTES = 8;
export const MAX_DELAY_MS = 366 * 86_400_000;

/** This is the draft of a delayed message's record, which writes the due time behind the value. */
export class DelayedRecordDraft extends RecordDraft {
  readonly #dueMs: number;

  constructor(dueMs: number, value: unknown, fields: RecordFields | undefined, maxValueBytes: number) {
    super(value, fields, maxValueBytes);
    this.#dueMs = dueMs;
    this.bytes += DUE_BYTES;
  }

  override write(records: Buffer, position: number, number: number): void {
    super.write(records, position, number);
    records.writeDoubleLE(this.#dueMs, position + this.bytes - DUE_BYTES);
  }
}

/** Returns `undefined` if the record is too short to hold a due time. */
export function readDueMs(records: Buffer, position: number): number | undefined {
  const at = recordEnd(records, position) - DUE_BYTES;
  return at < fieldPosition(records, position) ? undefined : records.readDoubleLE(at);
}
