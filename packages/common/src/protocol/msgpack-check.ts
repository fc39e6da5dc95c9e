/**
 * msgpackr always decodes its own extensions, and has no switch for them. With those, hostile input can have code
 * compiled, or have one long string decoded again for every six bytes. This check finds them in one pass, before
 * msgpackr sees the input.
 */

export const UNDEFINED_EXTENSION = 0;
export const BIGINT_EXTENSION = 0x42;
export const DATE_EXTENSION = 0xff;
const STR_8 = 0xd9;
export const STR_32 = 0xdb;

/** Gives for each marker from 0xc0 on the width of its length, its other fixed bytes, and whether it is an extension. */
const FORMATS: readonly (readonly [lengthBytes: number, fixedBytes: number, isExtension?: true])[] = [
  ...[0, 0, 0, 0].map(fixed), // nil, unused, false, true
  ...[1, 2, 4].map(sized), // bin
  ...[1, 2, 4].map((width) => [width, 1, true] as const), // ext
  ...[4, 8, 1, 2, 4, 8, 1, 2, 4, 8].map(fixed), // float, uint, int
  ...[1, 2, 4, 8, 16].map((bytes) => [0, 1 + bytes, true] as const), // fixext
  ...[1, 2, 4].map(sized), // str
  ...[2, 4, 2, 4].map(fixed), // array, map: their items follow like any others
];

/**
 * Throws at an extension that is not `allowed`, and past `maxItems`, since one byte can decode to an object of sixty
 * bytes. All other faults are left for the decoder to find.
 */
export function checkMsgpack(
  bytes: Buffer,
  allowed: readonly number[],
  maxItems = bytes.length,
  onLongString?: (start: number, textStart: number, length: number) => void,
): void {
  for (let at = 0, items = 1; at < bytes.length; items++) {
    if (items > maxItems) throw new Error(`it has more items than the limit of ${maxItems}`);
    const marker = bytes[at++] as number;
    if (marker < 0xa0 || marker >= 0xe0) continue;
    if (marker < 0xc0) {
      at += marker - 0xa0;
      continue;
    }
    const [lengthBytes, fixedBytes, isExtension] = FORMATS[marker - 0xc0] as (typeof FORMATS)[number];
    let length = 0;
    for (const end = at + lengthBytes; at < end; at++) length = length * 256 + (bytes[at] ?? 0);
    if (isExtension && !allowed.includes(bytes[at] ?? UNDEFINED_EXTENSION))
      throw new Error(`it uses the msgpack extension ${bytes[at]}`);
    if (marker >= STR_8 && marker <= STR_32) onLongString?.(at - lengthBytes - 1, at, length);
    at += length + fixedBytes;
  }
}

function fixed(bytes: number): [number, number] {
  return [0, bytes];
}

function sized(width: number): [number, number] {
  return [width, 0];
}
