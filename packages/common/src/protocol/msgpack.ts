import { Packr } from 'msgpackr';

// Standard msgpack with no shared structures, so that every header and file can be read by itself.
const packr = new Packr({ useRecords: false, mapsAsObjects: true, structuredClone: false });

/** Packs metaq's own structures. Users' values go through `values.ts`. */
export function packPlain(value: unknown): Buffer {
  return packr.pack(value);
}

export function unpackPlain(bytes: Buffer): unknown {
  return packr.unpack(bytes);
}
