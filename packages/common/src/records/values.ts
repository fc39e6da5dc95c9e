import { TextDecoder } from 'node:util';
import { Packr, Unpackr } from 'msgpackr';
import { KIB, MAX_MESSAGE_BYTES } from '../protocol/limits.ts';
import {
  BIGINT_EXTENSION,
  checkMsgpack,
  DATE_EXTENSION,
  UNDEFINED_EXTENSION,
} from '../protocol/msgpack-check.ts';
import { isPlainObject } from '../protocol/value-kinds.ts';
import { protectMarks } from './byte-order-marks.ts';
import { parseStoredJson } from './json-reader.ts';
import { JsonWriter } from './json-writer.ts';
import { PlainPacker } from './plain-packer.ts';
import { toPlainValue } from './value-check.ts';

export const ENCODINGS = ['msgpack', 'json'] as const;

/** How values other than bytes are stored. `msgpack`, the default, stores a string as its text. */
export type Encoding = (typeof ENCODINGS)[number];

/** It refuses bytes that are not UTF-8, and drops a leading byte order mark. */
const decoder = new TextDecoder('utf-8', { fatal: true });

// This is standard msgpack that any language can read, except for `undefined` and bigints beyond 64 bits.
const packr = new Packr({
  useRecords: false,
  mapsAsObjects: true,
  variableMapSize: true,
  useBigIntExtension: true,
  useToJSON: false,
  structuredClone: false,
});
const plainPacker = new PlainPacker((leaf) => packr.pack(leaf));
const EXTENSIONS = [UNDEFINED_EXTENSION, BIGINT_EXTENSION, DATE_EXTENSION];
/** No extension can make a value this short costly, so it is spared the check. */
const HARMLESS_BYTES = KIB;

// msgpackr prepares each buffer that is new to it, which costs more than copying a short value into one that is not.
const scratch = Buffer.alloc(HARMLESS_BYTES);
const scratchUnpackr = new Unpackr({ useRecords: false, mapsAsObjects: true, copyBuffers: true });

/**
 * Packs a value as plain data, or throws if that would lose some of it. It throws early if the size must exceed
 * `maxBytes`.
 */
export function packValue(value: unknown, maxBytes = MAX_MESSAGE_BYTES): Buffer {
  return plainPacker.pack(value, maxBytes) ?? convertAndPack(value, maxBytes);
}

function convertAndPack(value: unknown, maxBytes: number): Buffer {
  const { plain, hasNegativeZero } = toPlainValue(value, maxBytes);
  return hasNegativeZero ? packWithNegativeZeros(plain) : packr.pack(plain);
}

export function unpackValue(packed: Buffer): unknown {
  const bytes = protectMarks(packed, EXTENSIONS);
  if (bytes.length <= HARMLESS_BYTES) {
    scratch.set(bytes);
    return scratchUnpackr.unpack(scratch, bytes.length);
  }
  checkMsgpack(bytes, EXTENSIONS);
  return packr.unpack(bytes);
}

/** Refuses the same values as `packValue`. It writes a bigint as a number, and other types beyond JSON as strings. */
export function encodeJsonValue(value: unknown, maxBytes: number): Buffer {
  return Buffer.from(new JsonWriter('exact').write(toPlainValue(value, maxBytes).plain));
}

export function decodeJsonValue(bytes: Uint8Array): unknown {
  return parseStoredJson(decoder.decode(bytes));
}

/**
 * msgpackr writes -0, which rounding gives all the time, as the integer 0. The two floats next below it
 * differ from it in their last byte alone, so packing with each in its place shows which bytes to clear.
 */
function packWithNegativeZeros(value: unknown): Buffer {
  const packed = packr.pack(replaceNegativeZeros(value, -Number.MIN_VALUE));
  const other = packr.pack(replaceNegativeZeros(value, -2 * Number.MIN_VALUE));
  for (let at = 0; at < packed.length; at++) if (packed[at] !== other[at]) packed[at] = 0;
  return packed;
}

function replaceNegativeZeros(value: unknown, standIn: number): unknown {
  if (Array.isArray(value)) return Array.from(value, (item) => replaceNegativeZeros(item, standIn));
  if (!isPlainObject(value)) return Object.is(value, -0) ? standIn : value;
  return Object.fromEntries(
    Object.entries(value).map(([name, item]) => [name, replaceNegativeZeros(item, standIn)]),
  );
}
