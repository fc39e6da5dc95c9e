/**
 * A record is one message inside a batch. Numbers are little-endian.
 *
 *     0  u32  length of the whole record
 *     4  u8   the value's kind in the low two bits, then a flag for each optional field
 *     5  u32  the message's number, counted from the batch's first
 *     9  key, tag and id, each if flagged: a u16 length and UTF-8
 *        headers, if flagged: a u32 length, then names and values in turn, each like a key
 *        the value, to the end of the record
 */
export const RECORD_FLAGS = 4;
export const RECORD_NUMBER = 5;
export const RECORD_FIELDS = 9;

export const VALUE_KIND_MASK = 0b11;
export const BYTES_VALUE = 0;
export const STRING_VALUE = 1;
export const PACKED_VALUE = 2;

export const HAS_KEY = 1 << 2;
export const HAS_TAG = 1 << 3;
export const HAS_ID = 1 << 4;
export const HAS_HEADERS = 1 << 5;

/** Returns the encoded size of these headers, which is what their limit applies to. */
export function headersBytes(headers: Record<string, string>): number {
  return Object.entries(headers)
    .flat()
    .reduce((sum, text) => sum + 2 + Buffer.byteLength(text), 0);
}

/** Generates the id of a message whose sender gave it none. */
export function messageId(producerId: number, number: number): string {
  return `${producerId.toString(36)}-${number.toString(36)}`;
}

/**
 * Returns where the field with the flag `field` starts in the record at `position`, or would start if it were there.
 * Without `field`, it returns where the value starts.
 */
export function fieldPosition(records: Buffer, position: number, field = HAS_HEADERS << 1): number {
  const before = (records[position + RECORD_FLAGS] as number) & (field - 1);
  let at = position + RECORD_FIELDS;
  if (before & HAS_KEY) at += 2 + uint16At(records, at);
  if (before & HAS_TAG) at += 2 + uint16At(records, at);
  if (before & HAS_ID) at += 2 + uint16At(records, at);
  if (before & HAS_HEADERS) at += 4 + uint32At(records, at);
  return at;
}

// These run for every message, so they skip the argument checks that Buffer's own methods make.
export function uint16At(records: Buffer, position: number): number {
  return (records[position] as number) | ((records[position + 1] as number) << 8);
}

export function uint32At(records: Buffer, position: number): number {
  return (uint16At(records, position) | (uint16At(records, position + 2) << 16)) >>> 0;
}
