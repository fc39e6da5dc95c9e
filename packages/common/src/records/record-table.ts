/**
 * A batch's record table holds what Kafka's records have no place for, and Kafka's clients have no use for. It has one
 * row for each of the batch's offsets, and all its rows have one size. Numbers are little-endian.
 *
 *     u8, u16 or u32  the message's number, counted from the batch's first. Left out if the numbers are consecutive
 *     f64             the due time in epoch milliseconds, in a batch of delayed messages
 */

const DUE_BYTES = 8;
const NO_TABLE = Buffer.alloc(0);

export const MAX_DELAY_MS = 366 * 86_400_000;

/** Encodes the table for the messages that have these numbers and, if they are delayed, these due times. */
export function encodeRecordTable(
  numbers: readonly number[],
  firstNumber: number,
  dueTimesMs?: readonly number[],
): Buffer {
  const numberBytes = numberBytesFor(numbers, firstNumber);
  const rowBytes = numberBytes + (dueTimesMs ? DUE_BYTES : 0);
  if (rowBytes === 0) return NO_TABLE;
  const table = Buffer.allocUnsafe(numbers.length * rowBytes);
  for (let row = 0, at = 0; row < numbers.length; row++) {
    const distance = (numbers[row] as number) - firstNumber;
    if (numberBytes > 0) table[at] = distance;
    if (numberBytes > 1) table[at + 1] = distance >>> 8;
    if (numberBytes > 2) table.writeUInt16LE(distance >>> 16, at + 2);
    at += numberBytes;
    if (dueTimesMs) at = table.writeDoubleLE(dueTimesMs[row] as number, at);
  }
  return table;
}

export function maxTableBytes(rows: number, isDelayed: boolean): number {
  return rows * (isDelayed ? 4 + DUE_BYTES : 4);
}

function numberBytesFor(numbers: readonly number[], firstNumber: number): number {
  let bits = 0;
  let differences = 0;
  for (let row = 0; row < numbers.length; row++) {
    const distance = (numbers[row] as number) - firstNumber;
    bits |= distance;
    differences |= distance ^ row;
  }
  if (differences === 0) return 0;
  return bits >>> 8 === 0 ? 1 : bits >>> 16 === 0 ? 2 : 4;
}

/** Reads the rows of a record table. */
export class RecordTable {
  readonly bytes: Buffer;
  readonly #rowBytes: number;

  constructor(bytes: Buffer, span: number) {
    this.bytes = bytes;
    this.#rowBytes = bytes.length / span;
  }

  /** Whether the rows have a possible size, and hold due times exactly if the batch is delayed. */
  fits(isDelayed: boolean): boolean {
    return [0, 1, 2, 4].includes(this.#rowBytes - (isDelayed ? DUE_BYTES : 0));
  }

  /** Returns the number of the message at `offsetDelta`, counted from the batch's first. */
  distanceAt(offsetDelta: number): number {
    const numberBytes = this.#rowBytes % DUE_BYTES;
    return numberBytes === 0 ? offsetDelta : this.bytes.readUIntLE(offsetDelta * this.#rowBytes, numberBytes);
  }

  dueMsAt(offsetDelta: number): number {
    return this.bytes.readDoubleLE((offsetDelta + 1) * this.#rowBytes - DUE_BYTES);
  }
}
