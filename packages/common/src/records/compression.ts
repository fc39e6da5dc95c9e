/** Makes a stored batch readable: decompressed, and of version 2. Its header gives the size of its decompressed records. */
import { MetaqError, messageOf } from '../protocol/errors.ts';
import { Batch, MAX_BATCH_BYTES } from './batch.ts';
import { type Codec, codecOf, OutputTooLarge } from './codecs.ts';
import { toVersion2 } from './version-1.ts';

/**
 * Returns the decompressed size of the batch's records, according to its header, and throws if that is above `limit`.
 * A Kafka producer does not give the size, so until a broker has added it to the header, it is taken to be `limit`.
 */
export function unpackedBytes(batch: Batch, limit = MAX_BATCH_BYTES): number {
  const packedBytes = batch.bytes.length - batch.recordsPosition;
  if (batch.codec === 'none') return packedBytes;
  const { unpacked = batch.isFromKafka ? limit : 0 } = batch.extensions;
  // Our producers compress only where it helps. The output's size then also bounds the time to decompress.
  if (!Number.isInteger(unpacked) || unpacked <= (batch.isFromKafka ? 0 : packedBytes))
    throw new MetaqError('MALFORMED_BATCH', 'The batch is compressed, and no smaller for it.');
  if (unpacked <= limit) return unpacked;
  throw new MetaqError(
    'LIMIT_EXCEEDED',
    `The batch unpacks to ${unpacked} bytes, and the limit is ${limit}.`,
  );
}

/** Returns a batch of messages in the form that every reader takes: of version 2, with its `records` decompressed. */
export function unpackBatch(batch: Batch): Batch {
  return readableBatch(batch, unpackRecords(batch));
}

/** Works like {@link unpackBatch}, and leaves slow work to Node's pool. The batch's bytes must not change meanwhile. */
export async function unpackBatchOffThread(batch: Batch): Promise<Batch> {
  return readableBatch(batch, await unpackRecordsOffThread(batch));
}

/** Returns a batch of messages in version 2. One that is of that version already stays compressed. */
export function upgradeBatch(batch: Batch): Batch {
  return batch.version === 1 ? unpackBatch(batch) : batch;
}

/** Returns the batch in its readable form, given its decompressed `records`. */
export function readableBatch(batch: Batch, records: Buffer): Batch {
  if (batch.version === 1) return toVersion2(batch, records);
  return batch.codec === 'none' ? batch : new DecompressedBatch(batch, records);
}

/** Returns the batch's records decompressed, and still in its own version. */
export function unpackRecords(batch: Batch, limit?: number): Buffer {
  if (batch.codec === 'none') return batch.records;
  const [codec, maxBytes] = planFor(batch, limit);
  try {
    return checkSize(batch, codec.unpack(batch.records, maxBytes));
  } catch (cause) {
    throw undecodable(batch, maxBytes, cause);
  }
}

export async function unpackRecordsOffThread(batch: Batch, limit?: number): Promise<Buffer> {
  if (batch.codec === 'none') return batch.records;
  const [codec, maxBytes] = planFor(batch, limit);
  try {
    return checkSize(batch, await (codec.unpackOffThread ?? codec.unpack)(batch.records, maxBytes));
  } catch (cause) {
    throw undecodable(batch, maxBytes, cause);
  }
}

/** Pairs a compressed batch's bytes with its decompressed records. */
class DecompressedBatch extends Batch {
  readonly #records: Buffer;

  constructor(packed: Batch, records: Buffer) {
    super(packed.bytes);
    this.#records = records;
  }

  override get records(): Buffer {
    return this.#records;
  }
}

function planFor(batch: Batch, limit: number | undefined): [Codec, maxBytes: number] {
  const { codec, version } = batch;
  if (codec !== undefined && codec !== 'none')
    return [codecOf(version === 1 && codec === 'lz4' ? 'lz4 block' : codec), unpackedBytes(batch, limit)];
  throw new MetaqError(
    'UNSUPPORTED_VERSION',
    'A batch is compressed in a way that this metaq cannot read. Upgrade metaq here.',
  );
}

function checkSize({ extensions: { unpacked } }: Batch, records: Buffer): Buffer {
  if (records.length === (unpacked ?? records.length)) return records;
  throw new Error('they are shorter than the header says');
}

function undecodable({ extensions }: Batch, maxBytes: number, cause: unknown): MetaqError {
  const isTooLarge = cause instanceof OutputTooLarge;
  if (isTooLarge && extensions.unpacked === undefined)
    return new MetaqError('LIMIT_EXCEEDED', `The batch unpacks to more than the limit of ${maxBytes} bytes.`);
  const reason = isTooLarge ? 'they are longer than the header says' : messageOf(cause);
  return new MetaqError('MALFORMED_BATCH', `The batch's records cannot be unpacked: ${reason}.`, { cause });
}
