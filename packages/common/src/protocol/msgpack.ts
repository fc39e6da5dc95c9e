import { Packr } from 'msgpackr';
import { checkMsgpack, DATE_EXTENSION, UNDEFINED_EXTENSION } from './msgpack-check.ts';

// This is standard msgpack with no shared structures, so that every header and file can be read by itself.
const packr = new Packr({ useRecords: false, mapsAsObjects: true, structuredClone: false });
const EXTENSIONS = [UNDEFINED_EXTENSION, DATE_EXTENSION];

/** Packs metaq's own structures. Users' values go through `values.ts`. */
export function packPlain(value: unknown): Buffer {
  return packr.pack(value);
}

export function unpackPlain(bytes: Buffer, maxItems?: number): unknown {
  checkMsgpack(bytes, EXTENSIONS, maxItems);
  return packr.unpack(bytes);
}
