/**
 * Kafka's varints: zigzag, then seven bits to a byte, lowest first. These functions run several times for each message,
 * so they skip the argument checks of Buffer's own methods, and keep their rare cases apart so that V8 inlines them.
 */

export const MAX_VARINT_BYTES = 5;
export const MAX_VARLONG_BYTES = 10;
/** No length or count is below -1, so a varint of too many bytes is read as this. */
const OVERLONG = -2;

/** Returns the 32-bit number at `position`. */
export function varintAt(bytes: Buffer, position: number): number {
  const first = bytes[position] as number;
  if (first < 0x80) return (first >> 1) ^ -(first & 1);
  const second = bytes[position + 1] as number;
  if (second < 0x80) return (((first & 0x7f) >> 1) | (second << 6)) ^ -(first & 1);
  return longerVarintAt(bytes, position);
}

function longerVarintAt(bytes: Buffer, position: number): number {
  let zigzag = 0;
  for (let index = 0; index < MAX_VARINT_BYTES; index++) {
    const byte = bytes[position + index] as number;
    zigzag |= (byte & 0x7f) << (7 * index);
    if (byte < 0x80) return (zigzag >>> 1) ^ -(zigzag & 1);
  }
  return OVERLONG;
}

/** Returns the 64-bit number at `position`, which is exact if it is a safe integer. */
export function varlongAt(bytes: Buffer, position: number): number {
  const first = bytes[position] as number;
  let magnitude = (first & 0x7f) >> 1;
  for (let at = position, scale = 64; (bytes[at++] as number) >= 0x80; scale *= 128)
    magnitude += ((bytes[at] as number) & 0x7f) * scale;
  return first & 1 ? -magnitude - 1 : magnitude;
}

/** Returns the position after the number that starts at `position`. */
export function varintEnd(bytes: Buffer, position: number): number {
  let at = position;
  while ((bytes[at] as number) >= 0x80) at++;
  return at + 1;
}

/** Reads one 32-bit number after another, which takes half the time of finding each number and its end apart. */
export class VarintReader {
  position: number;
  readonly #bytes: Buffer;

  constructor(bytes: Buffer, position: number) {
    this.#bytes = bytes;
    this.position = position;
  }

  next(): number {
    const first = this.#bytes[this.position++] as number;
    return first < 0x80 ? (first >> 1) ^ -(first & 1) : this.#rest(first);
  }

  #rest(first: number): number {
    const second = this.#bytes[this.position++] as number;
    if (second < 0x80) return (((first & 0x7f) >> 1) | (second << 6)) ^ -(first & 1);
    const start = this.position - 2;
    this.position = varintEnd(this.#bytes, start);
    return longerVarintAt(this.#bytes, start);
  }
}

/** Returns the encoded size of a 32-bit number that is at least -1. */
export function varintBytes(value: number): number {
  if (value < 0x40) return 1;
  if (value < 0x2000) return 2;
  return value < 0x10_0000 ? 3 : value < 0x800_0000 ? 4 : 5;
}

/** Writes a length or a count, which is at least -1 and below 2^30, and returns the position after it. */
export function writeVarint(bytes: Buffer, position: number, value: number): number {
  if (value >= 0x2000) return writeLongerVarint(bytes, position, value);
  if (value < 0x40) {
    bytes[position] = (value << 1) ^ (value >> 31);
    return position + 1;
  }
  bytes[position] = (value << 1) | 0x80;
  bytes[position + 1] = value >> 6;
  return position + 2;
}

function writeLongerVarint(bytes: Buffer, position: number, value: number): number {
  let at = position;
  let zigzag = value << 1;
  for (; zigzag >= 0x80; zigzag >>= 7) bytes[at++] = zigzag | 0x80;
  bytes[at] = zigzag;
  return at + 1;
}

export function varlongBytes(value: number): number {
  let bytes = 1;
  for (let limit = 64; value >= limit || value < -limit; limit *= 128) bytes++;
  return bytes;
}

/** Writes a safe integer, and returns the position after it. */
export function writeVarlong(bytes: Buffer, position: number, value: number): number {
  const magnitude = value < 0 ? -value - 1 : value;
  let at = position;
  let byte = (magnitude % 64) * 2 + (value < 0 ? 1 : 0);
  for (let rest = Math.floor(magnitude / 64); rest > 0; rest = Math.floor(rest / 128)) {
    bytes[at++] = byte | 0x80;
    byte = rest % 128;
  }
  bytes[at] = byte;
  return at + 1;
}
