/** Compresses and decompresses a batch's records. The header stays uncompressed, and gives their decompressed size. */

import { promisify } from 'node:util';
import zlib from 'node:zlib';
import { MetaqError, messageOf } from '../protocol/errors.ts';
import { loadLz4 } from '../protocol/lazy-modules.ts';
import { Batch, type CompressionCodec, MAX_BATCH_BYTES } from './batch.ts';

export type Compression = Exclude<CompressionCodec, 'none'>;

/** Unpacking never takes more memory than `bytes`, whatever the packed data claims. */
interface Compressor {
  pack(records: Buffer): Buffer;
  unpack(packed: Buffer, bytes: number): Buffer;
  unpackOffThread(packed: Buffer, bytes: number): Promise<Buffer>;
}

const LOADERS: Record<Compression, () => Compressor> = {
  lz4() {
    const lz4 = loadLz4();
    // The library allocates as much as the first four bytes say.
    const sized = (packed: Buffer, bytes: number): Buffer => {
      if (packed.readUInt32LE(0) !== bytes) throw new Error('they name another size than the header does');
      return packed;
    };
    return {
      pack: (records) => lz4.compressSync(records),
      unpack: (packed, bytes) => lz4.uncompressSync(sized(packed, bytes)),
      unpackOffThread: (packed, bytes) => lz4.uncompress(sized(packed, bytes)),
    };
  },
  gzip() {
    const gunzip = promisify(zlib.gunzip);
    // The output is one chunk with a byte to spare, so that zlib neither allocates a second chunk nor joins chunks.
    const within = (bytes: number): object => ({
      maxOutputLength: bytes,
      chunkSize: Math.max(bytes + 1, zlib.constants.Z_MIN_CHUNK),
    });
    return {
      pack: (records) => zlib.gzipSync(records),
      unpack: (packed, bytes) => zlib.gunzipSync(packed, within(bytes)),
      unpackOffThread: (packed, bytes) => gunzip(packed, within(bytes)),
    };
  },
};

const loaded: Partial<Record<Compression, Compressor>> = {};

/** Returns a codec's compressor, and loads its library at the first use. */
export function compressorOf(codec: Compression): Compressor {
  try {
    loaded[codec] ??= LOADERS[codec]();
    return loaded[codec];
  } catch (cause) {
    const text = `The ${codec} codec cannot be loaded (${messageOf(cause).split('\n')[0]}). Install lz4-napi on the system that runs this program, and keep it out of any bundle.`;
    throw new MetaqError('UNSUPPORTED_VERSION', text, { cause });
  }
}

/** Returns the decompressed size of the batch's records, according to its header. Throws if that is above `limit`. */
export function unpackedBytes(batch: Batch, limit = MAX_BATCH_BYTES): number {
  const packedBytes = batch.bytes.length - batch.headerBytes;
  if (batch.codec === 'none') return packedBytes;
  const { unpacked = 0 } = batch.extensions;
  // Compressed records must be smaller than their output. The output's size then also bounds the time to decompress
  // them.
  if (!Number.isInteger(unpacked) || unpacked <= packedBytes)
    throw new MetaqError('MALFORMED_BATCH', 'The batch is compressed, and no smaller for it.');
  if (unpacked <= limit) return unpacked;
  throw new MetaqError(
    'LIMIT_EXCEEDED',
    `The batch unpacks to ${unpacked} bytes, and the limit is ${limit}.`,
  );
}

/** Returns the same batch with its `records` decompressed. */
export function unpackBatch(batch: Batch): Batch {
  if (batch.codec === 'none') return batch;
  const [compressor, bytes] = planFor(batch);
  try {
    return new DecompressedBatch(batch, compressor.unpack(batch.records, bytes));
  } catch (cause) {
    throw undecodable(cause);
  }
}

/** Works like {@link unpackBatch}, on a thread of Node's pool. The batch's bytes must not change meanwhile. */
export async function unpackBatchOffThread(batch: Batch): Promise<Batch> {
  if (batch.codec === 'none') return batch;
  const [compressor, bytes] = planFor(batch);
  try {
    return new DecompressedBatch(batch, await compressor.unpackOffThread(batch.records, bytes));
  } catch (cause) {
    throw undecodable(cause);
  }
}

/** Pairs a compressed batch's bytes with its decompressed records. */
class DecompressedBatch extends Batch {
  readonly #records: Buffer;

  constructor(packed: Batch, records: Buffer) {
    if (records.length !== packed.extensions.unpacked)
      throw new Error('they are shorter than the header says');
    super(packed.bytes);
    this.#records = records;
  }

  override get records(): Buffer {
    return this.#records;
  }
}

function planFor(batch: Batch): [Compressor, bytes: number] {
  if (batch.codec !== undefined) return [compressorOf(batch.codec as Compression), unpackedBytes(batch)];
  throw new MetaqError(
    'UNSUPPORTED_VERSION',
    'A batch is compressed in a way that this metaq cannot read. Upgrade metaq here.',
  );
}

function undecodable(cause: unknown): MetaqError {
  return new MetaqError('MALFORMED_BATCH', `The batch's records cannot be unpacked: ${messageOf(cause)}.`, {
    cause,
  });
}
