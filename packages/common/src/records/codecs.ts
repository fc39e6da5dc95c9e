/** The four codecs of Kafka's batches. A codec's library is loaded at its first use. */
import { promisify } from 'node:util';
import zlib from 'node:zlib';
import { MetaqError, messageOf } from '../protocol/errors.ts';
import { loadLz4, loadSnappy, loadZstdProgram } from '../protocol/lazy-modules.ts';
import { KIB, MIB } from '../protocol/limits.ts';
import type { CompressionCodec } from './kafka-batch.ts';

/** These are the codecs that our own producers offer. */
export type Compression = 'lz4' | 'gzip';
/** In a batch of version 1, lz4 is one block behind its size, and not a frame. */
export type CodecName = Exclude<CompressionCodec, 'none'> | 'lz4 block';

/** Unpacking throws `OutputTooLarge` before it takes much more memory than `maxBytes`, whatever the data claims. */
export interface Codec {
  pack?(records: Buffer): Buffer;
  unpack(packed: Buffer, maxBytes: number): Buffer;
  /** A codec has this if it is so slow that a large batch would hold up the event loop. */
  unpackOffThread?(packed: Buffer, maxBytes: number): Promise<Buffer>;
}

export class OutputTooLarge extends Error {}

const LOADERS: Record<CodecName, [load: () => Codec, library: string]> = {
  gzip: [gzip, 'Node with zlib'],
  snappy: [snappy, 'snappy'],
  lz4: [lz4, 'lz4-napi'],
  'lz4 block': [lz4Block, 'lz4-napi'],
  zstd: [zstd, '@bokuweb/zstd-wasm'],
};

const loaded: Partial<Record<CodecName, Codec>> = {};

export function codecOf(name: Compression): Codec & Required<Pick<Codec, 'pack'>>;
export function codecOf(name: CodecName): Codec;
export function codecOf(name: CodecName): Codec {
  const [load, library] = LOADERS[name];
  try {
    loaded[name] ??= load();
    return loaded[name];
  } catch (cause) {
    const text = `The ${name} codec cannot be loaded (${messageOf(cause).split('\n')[0]}). Install ${library} on the system that runs this program, and keep it out of any bundle.`;
    throw new MetaqError('UNSUPPORTED_VERSION', text, { cause });
  }
}

function checkFits(bytes: number, maxBytes: number): void {
  if (bytes > maxBytes) throw new OutputTooLarge();
}

/** Up to this size, decompressing costs less than handing the work to a thread. */
const SMALL_GZIP_BYTES = 32 * KIB;

function gzip(): Codec {
  const gunzip = promisify(zlib.gunzip);
  const claimedBytes = (packed: Buffer): number => packed.readUInt32LE(packed.length - 4);
  // The output is one chunk with a byte to spare, so that zlib neither allocates a second chunk nor joins chunks.
  const within = (packed: Buffer, maxBytes: number): zlib.ZlibOptions => ({
    maxOutputLength: maxBytes,
    chunkSize: Math.max(Math.min(claimedBytes(packed), maxBytes) + 1, 4 * KIB),
  });
  const rethrow = (error: unknown): never => {
    throw (error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE' ? new OutputTooLarge() : error;
  };
  const unpack = (packed: Buffer, maxBytes: number): Buffer => {
    try {
      return zlib.gunzipSync(packed, within(packed, maxBytes));
    } catch (error) {
      return rethrow(error);
    }
  };
  return {
    pack: (records) => zlib.gzipSync(records),
    unpack,
    async unpackOffThread(packed, maxBytes) {
      try {
        if (Math.max(packed.length, claimedBytes(packed)) <= SMALL_GZIP_BYTES)
          return unpack(packed, Math.min(maxBytes, SMALL_GZIP_BYTES));
      } catch (error) {
        // The claim covers only the last of several gzip members.
        if (!(error instanceof OutputTooLarge)) throw error;
      }
      return gunzip(packed, within(packed, maxBytes)).catch(rethrow);
    },
  };
}

/** Java's clients frame snappy: this magic, two 32-bit versions, and then blocks that each follow their length. */
const XERIAL_MAGIC = Buffer.from('\x82SNAPPY\0', 'latin1');
const XERIAL_HEADER_BYTES = 16;
/** Each block costs a call into the library. Encoders write blocks of 32 KiB, or of 1 KiB at the least. */
const MIN_AVERAGE_BLOCK_BYTES = 256;

function snappy(): Codec {
  const { uncompressSync } = loadSnappy();
  // The library allocates as much as the varint at the start of a block says.
  const claimedBytes = (block: Buffer): number => {
    let bytes = 0;
    for (let at = 0, byte = 0x80; byte >= 0x80 && at < 5; at++) {
      byte = block.readUInt8(at);
      bytes += (byte & 0x7f) * 128 ** at;
    }
    return bytes;
  };
  return {
    unpack(packed, maxBytes) {
      const isFramed = XERIAL_MAGIC.equals(packed.subarray(0, XERIAL_MAGIC.length));
      const blocks = isFramed ? xerialBlocks(packed, 1 + maxBytes / MIN_AVERAGE_BLOCK_BYTES) : [packed];
      const bytes = blocks.reduce((sum, block) => sum + claimedBytes(block), 0);
      checkFits(bytes, maxBytes);
      const parts = blocks.map((block) => uncompressSync(block) as Buffer);
      return parts.length === 1 ? (parts[0] as Buffer) : Buffer.concat(parts);
    },
  };
}

function xerialBlocks(packed: Buffer, maxBlocks: number): Buffer[] {
  const blocks: Buffer[] = [];
  for (let at = XERIAL_HEADER_BYTES; at < packed.length; ) {
    const end = at + 4 + packed.readUInt32BE(at);
    if (end > packed.length) throw new Error('a block is cut short');
    checkFits(blocks.push(packed.subarray(at + 4, end)), maxBlocks);
    at = end;
  }
  return blocks;
}

function lz4(): Codec {
  const { compressFrameSync, decompressFrameSync, uncompressSync } = loadLz4();
  // The library's frame decoder grows its output step by step, which takes three times as long and twice the memory.
  const unpackAsBlock = (packed: Buffer, maxBytes: number): Buffer | undefined => {
    const blockBytes = PLAIN_LZ4_HEADERS.get(packed.readUIntBE(4, 3)) ?? 0;
    const length = packed.readUInt32LE(PLAIN_LZ4_HEADER_BYTES);
    const end = PLAIN_LZ4_HEADER_BYTES + 4 + length;
    if (end + 4 !== packed.length || length > maxBytes || maxBytes > blockBytes) return undefined;
    const block = Buffer.from(packed.subarray(PLAIN_LZ4_HEADER_BYTES, end));
    block.writeUInt32LE(maxBytes);
    try {
      return uncompressSync(block);
    } catch {
      // Only the frame decoder tells a block that is too large from one that is damaged.
      return undefined;
    }
  };
  return {
    pack: (records) => compressFrameSync(records),
    unpack(packed, maxBytes) {
      checkLz4Frame(packed, maxBytes);
      const records = unpackAsBlock(packed, maxBytes) ?? decompressFrameSync(packed);
      checkFits(records.length, maxBytes);
      return records;
    },
  };
}

const LZ4_MAGIC = 0x184d2204;
const LZ4_FLAGS = { independent: 0x20, blockChecksums: 0x10, contentSize: 0x08, contentChecksum: 0x04 };
const LZ4_UNCOMPRESSED_BLOCK = 2 ** 31;
const MAX_LZ4_RATIO = 255;
/** Maps the three bytes after the magic, in a frame with no size and no checksums, to its largest block. */
const PLAIN_LZ4_HEADERS = new Map([
  [0x604082, 64 * KIB],
  [0x6050fb, 256 * KIB],
  [0x607073, 4 * MIB],
]);
const PLAIN_LZ4_HEADER_BYTES = 7;

/**
 * A frame need not say its size, and the library takes no limit. But each block has a largest size, and encoders fill all
 * blocks but the last. So a frame that passes this check unpacks to at most one block more than `maxBytes`.
 */
function checkLz4Frame(packed: Buffer, maxBytes: number): void {
  if (packed.readUInt32LE(0) !== LZ4_MAGIC) throw new Error('they are not an lz4 frame');
  const flags = packed.readUInt8(4);
  if (!(flags & LZ4_FLAGS.independent)) throw new Error("Kafka's clients cannot read linked lz4 blocks");
  const blockBytes = 2 ** (8 + 2 * ((packed.readUInt8(5) >> 4) & 7));
  let at = flags & LZ4_FLAGS.contentSize ? PLAIN_LZ4_HEADER_BYTES + 8 : PLAIN_LZ4_HEADER_BYTES;
  let mostBytes = 0;
  for (let word = packed.readUInt32LE(at); word !== 0; word = packed.readUInt32LE(at)) {
    const length = word % LZ4_UNCOMPRESSED_BLOCK;
    mostBytes += word === length ? Math.min(blockBytes, MAX_LZ4_RATIO * length) : length;
    checkFits(mostBytes, maxBytes + blockBytes);
    at += 4 + length + (flags & LZ4_FLAGS.blockChecksums ? 4 : 0);
  }
  if (at + (flags & LZ4_FLAGS.contentChecksum ? 8 : 4) !== packed.length)
    throw new Error('they are not exactly one lz4 frame');
}

function lz4Block(): Codec {
  const { uncompressSync } = loadLz4();
  return {
    unpack(packed, maxBytes) {
      // The library allocates as much as the first four bytes say.
      checkFits(packed.readUInt32LE(0), maxBytes);
      return uncompressSync(packed);
    },
  };
}

/** The functions of zstd's C library, under the names that the pinned version of the package gives them. */
interface ZstdExports {
  f: { buffer: ArrayBuffer; grow(pages: number): void };
  g(): void;
  n(): number;
  q(
    context: number,
    output: number,
    capacity: number,
    input: number,
    length: number,
    ...none: [0, 0]
  ): number;
  s(bytes: number): number;
  t(pointer: number): void;
}

const ZSTD_OUTPUT_TOO_SMALL = -70;
const WASM_PAGE_BYTES = 64 * KIB;

/** The package's own loader is asynchronous, and its wrapper allocates what a frame claims, so neither is used. */
function zstd(): Codec {
  const { Instance, Module } = Reflect.get(globalThis, 'WebAssembly');
  const abort = (): never => {
    throw new Error('zstd has aborted');
  };
  const growTo = (bytes: number): number => {
    memory.grow(Math.ceil(((bytes >>> 0) - memory.buffer.byteLength) / WASM_PAGE_BYTES));
    return 1;
  };
  const imports = { a: { a: abort, b: abort, c: abort, d: abort, e: growTo } };
  const instance = new Instance(new Module(loadZstdProgram()), imports);
  const {
    f: memory,
    g: start,
    n: createContext,
    q: decompress,
    s: malloc,
    t: free,
  } = instance.exports as unknown as ZstdExports;
  start();
  const context = createContext();
  return {
    unpack(packed, maxBytes) {
      const input = malloc(packed.length + maxBytes);
      if (input === 0) throw new OutputTooLarge();
      try {
        const output = input + packed.length;
        new Uint8Array(memory.buffer).set(packed, input);
        const bytes = decompress(context, output, maxBytes, input, packed.length, 0, 0);
        if (bytes === ZSTD_OUTPUT_TOO_SMALL) throw new OutputTooLarge();
        if (bytes < 0) throw new Error(`zstd reports error ${-bytes}`);
        return Buffer.from(new Uint8Array(memory.buffer, output, bytes));
      } finally {
        free(input);
      }
    },
  };
}
