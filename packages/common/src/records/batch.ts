/**
 * A producer encodes a batch once. A broker then writes the stamp, which is its first 26 bytes, and stores and serves
 * it otherwise unchanged. Numbers are little-endian.
 *
 *      0  u32  stamp checksum, of bytes 4 to 30      30  u8   version
 *      4  u32  length of the whole batch             31  u8   kind, codec in bits 4 to 6, and FROM_KAFKA
 *      8  u64  base offset                           32  u16  length of the header
 *     16  u32  epoch                                 34  u32  record count
 *     20  u48  append time, in milliseconds          38  u64  producer id
 *     26  u32  content checksum, from byte 30        46  u48  first message number
 *                                                    52  u48  sequence
 *     59  extensions, if any, as one msgpack map     58  u8   sequence minus the lowest awaited one
 *
 * In version 2, the header is followed by a u32 length, a record table of that length, and an unchanged Kafka record
 * batch. The content checksum ends where that batch's records start, since Kafka's own checksum covers them.
 *
 * In version 1, the body follows the header directly, and the content checksum covers it. metaq 0.1.0 wrote its records
 * so. A batch that holds no records of version 2, such as a seal, still has version 1, so that 0.1.0 can read it.
 */
import { crc32 } from '@node-rs/crc32';
import { MetaqError } from '../protocol/errors.ts';
import { MAX_MESSAGE_BYTES, MIB } from '../protocol/limits.ts';
import { packPlain, unpackPlain } from '../protocol/msgpack.ts';
import {
  type CompressionCodec,
  encodeKafkaHeader,
  isIntactKafkaBatch,
  KAFKA_HEADER_BYTES,
  KafkaBatch,
} from './kafka-batch.ts';
import { RecordTable } from './record-table.ts';

const LENGTH = 4;
const BASE_OFFSET = 8;
const EPOCH = 16;
const APPEND_TIME = 20;
const CONTENT_CHECKSUM = 26;
const VERSION = 30;
const KIND = 31;
const HEADER_LENGTH = 32;
const RECORD_COUNT = 34;
const PRODUCER_ID = 38;
const FIRST_NUMBER = 46;
const SEQUENCE = 52;
const AWAITED = 58;

const TABLE_LENGTH_BYTES = 4;
const FROM_KAFKA = 0x80;

export const BATCH_VERSION = 2;
export const MIN_BATCH_BYTES = 59;
/** A record's 32-bit number is added to the batch's first number, and the sum must fit in 48 bits. */
export const MAX_FIRST_NUMBER = 2 ** 48 - 2 ** 32;
export const MAX_BATCH_BYTES = MAX_MESSAGE_BYTES + MIB;

const KINDS = ['data', 'seal', 'gap', 'staging'] as const;
const CODECS = ['none', 'lz4', 'gzip', 'snappy', 'zstd'] as const;
export type BatchKind = (typeof KINDS)[number];

/**
 * Names a batch's transaction, the batch's number within it, its age, and the timeout that was asked for, or 0.
 * Producers of version 0.1.0 leave out `isSequenced`, and brokers of that version refuse a batch that has it.
 */
export type TransactionLabel = [
  token: string,
  part: number,
  ageMs: number,
  timeoutMs?: number,
  isSequenced?: true,
];

/** These optional header fields cost nothing in a batch that lacks them. A reader ignores names that it does not know. */
export interface BatchExtensions {
  /** The batch takes up this many offsets, if that differs from its record count. */
  span?: number;
  reason?: 'retention' | 'damage';
  /** This is the size of the records before compression. */
  unpacked?: number;
  /** This generation of the key layout routed the records. */
  generation?: number;
  /** Marks a batch that is to be staged until its transaction ends. */
  transaction?: TransactionLabel;
  /** Marks a batch of delayed messages, whose record table holds their due times. */
  delayed?: true;
  /**
   * Identifies the release that moved the batch from staging to its partition. `sequence` is then its index in that
   * release.
   */
  release?: number;
  /** In a broker's staging logs, this holds the staging code's own metadata about the batch. */
  staged?: unknown;
  /** Lists the ids of the clusters that mirrors have copied these records from, in order. */
  via?: readonly string[];
  /** Lists every tag among the records. It is absent if there are none, and `true` if they are not listed. */
  tags?: string[] | true;
}

export interface BatchFields {
  version?: number;
  kind?: BatchKind;
  codec?: CompressionCodec;
  recordCount: number;
  /** The producer id is a whole number below 2^53. */
  producerId: number;
  /** Each record's number is counted from this one. With the producer id, it makes the message's id. */
  firstNumber: number;
  sequence: number;
  /** This is the lowest sequence whose outcome the producer still waits for. It is at most 255 below `sequence`. */
  lowestAwaited: number;
  extensions?: BatchExtensions;
  isFromKafka?: boolean;
  /** The record table, if the batch needs one. */
  table?: Buffer;
  baseTimestampMs?: number;
  maxTimestampMs?: number;
  /** The Kafka header of these very records, if they have one already. */
  kafkaHeader?: Buffer;
}

export interface Stamp {
  baseOffset: number;
  epoch: number;
  appendTimeMs: number;
}

const NO_EXTENSIONS: BatchExtensions = Object.freeze({});

const NOTHING = Buffer.alloc(0);

/** Encodes all of a batch that precedes `records`. The two are separate buffers, so that a retry copies no records. */
export function encodeBatchHeader(fields: BatchFields, records: Buffer): Buffer {
  return encodeHeader(fields, records, 0);
}

/** Returns a buffer of exactly this size, which need not be cleared. */
export type Allocate = (bytes: number) => Buffer;

/** Encodes a whole batch in one buffer, with a copy of `records`. */
export function encodeBatch(fields: BatchFields, records: Buffer, stamp?: Stamp, allocate?: Allocate): Batch {
  const batch = new Batch(encodeHeader(fields, records, records.length, allocate));
  batch.bytes.set(records, batch.bytes.length - records.length);
  if (stamp) batch.stamp(stamp);
  return batch;
}

function encodeHeader(
  fields: BatchFields,
  records: Buffer,
  spareBytes: number,
  allocate: Allocate = Buffer.allocUnsafe,
): Buffer {
  const { version = BATCH_VERSION, codec = 'none', recordCount, table = NOTHING } = fields;
  const extensions = fields.extensions ? packPlain(fields.extensions) : NOTHING;
  const headerBytes = MIN_BATCH_BYTES + extensions.length;
  const end = headerBytes + (version === 1 ? 0 : TABLE_LENGTH_BYTES + table.length + KAFKA_HEADER_BYTES);
  const header = allocate(end + spareBytes).fill(0, 0, VERSION);
  header.writeUInt32LE(end + records.length, LENGTH);
  header[VERSION] = version;
  header[KIND] =
    KINDS.indexOf(fields.kind ?? 'data') |
    (CODECS.indexOf(codec) << 4) |
    (fields.isFromKafka ? FROM_KAFKA : 0);
  header.writeUInt16LE(headerBytes, HEADER_LENGTH);
  header.writeUInt32LE(recordCount, RECORD_COUNT);
  writeUInt53(header, fields.producerId, PRODUCER_ID);
  header.writeUIntLE(fields.firstNumber, FIRST_NUMBER, 6);
  header.writeUIntLE(fields.sequence, SEQUENCE, 6);
  header.writeUInt8(fields.sequence - fields.lowestAwaited, AWAITED);
  if (extensions.length > 0) header.set(extensions, MIN_BATCH_BYTES);
  if (version !== 1) {
    const { baseTimestampMs, maxTimestampMs } = fields;
    const inner = { codec, recordCount, span: fields.extensions?.span, baseTimestampMs, maxTimestampMs };
    header.writeUInt32LE(table.length, headerBytes);
    if (table.length > 0) header.set(table, headerBytes + TABLE_LENGTH_BYTES);
    header.set(fields.kafkaHeader ?? encodeKafkaHeader(inner, records), end - KAFKA_HEADER_BYTES);
  }
  const checksum = crc32(header.subarray(VERSION, end));
  header.writeUInt32LE(version === 1 ? crc32(records, checksum) : checksum, CONTENT_CHECKSUM);
  return header;
}

/** Returns the fields that would encode the batch again. To encode other records with them, drop `kafkaHeader`. */
export function fieldsOf(batch: Batch): BatchFields {
  const { version, kind, codec, recordCount, producerId, firstNumber, sequence, lowestAwaited } = batch;
  const fields = { version, kind, codec, recordCount, producerId, firstNumber, sequence, lowestAwaited };
  const extensions = batch.headerBytes > MIN_BATCH_BYTES ? batch.extensions : undefined;
  if (version === 1) return { ...fields, extensions };
  const { baseTimestampMs, maxTimestampMs, header: kafkaHeader } = batch.kafka;
  const { isFromKafka, table } = batch;
  return {
    ...fields,
    extensions,
    isFromKafka,
    table: table.bytes,
    baseTimestampMs,
    maxTimestampMs,
    kafkaHeader,
  };
}

/**
 * Reads the header fields of one record batch from its bytes. No field can be trusted until the checksums are verified.
 */
export class Batch {
  readonly bytes: Buffer;
  #extensions: BatchExtensions | undefined;
  #kafka: KafkaBatch | undefined;
  #table: RecordTable | undefined;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
  }

  /** Returns the batch that starts at `position`, unless its length is impossible or runs past the end. */
  static at(bytes: Buffer, position: number): Batch | undefined {
    if (position + MIN_BATCH_BYTES > bytes.length) return undefined;
    const end = position + bytes.readUInt32LE(position + LENGTH);
    if (end < position + MIN_BATCH_BYTES || end > bytes.length) return undefined;
    return new Batch(bytes.subarray(position, end));
  }

  get baseOffset(): number {
    return readUInt53(this.bytes, BASE_OFFSET);
  }
  get endOffset(): number {
    return this.baseOffset + (this.extensions.span ?? this.recordCount);
  }
  get epoch(): number {
    return this.bytes.readUInt32LE(EPOCH);
  }
  get appendTimeMs(): number {
    return this.bytes.readUIntLE(APPEND_TIME, 6);
  }
  get version(): number {
    return this.bytes.readUInt8(VERSION);
  }
  get kind(): BatchKind | undefined {
    return KINDS[this.bytes.readUInt8(KIND) & 0xf];
  }
  get codec(): CompressionCodec | undefined {
    return CODECS[(this.bytes.readUInt8(KIND) & ~FROM_KAFKA) >> 4];
  }
  /** Whether a Kafka producer wrote the Kafka batch, and a broker put this header before it. */
  get isFromKafka(): boolean {
    return (this.bytes.readUInt8(KIND) & FROM_KAFKA) !== 0;
  }
  get headerBytes(): number {
    return this.bytes.readUInt16LE(HEADER_LENGTH);
  }
  get recordCount(): number {
    return this.bytes.readUInt32LE(RECORD_COUNT);
  }
  get producerId(): number {
    return readUInt53(this.bytes, PRODUCER_ID);
  }
  get firstNumber(): number {
    return this.bytes.readUIntLE(FIRST_NUMBER, 6);
  }
  get sequence(): number {
    return this.bytes.readUIntLE(SEQUENCE, 6);
  }
  get lowestAwaited(): number {
    return this.sequence - this.bytes.readUInt8(AWAITED);
  }
  get extensions(): BatchExtensions {
    if (this.headerBytes === MIN_BATCH_BYTES) return NO_EXTENSIONS;
    this.#extensions ??= unpackPlain(
      this.bytes.subarray(MIN_BATCH_BYTES, this.headerBytes),
    ) as BatchExtensions;
    return this.#extensions;
  }
  get recordsPosition(): number {
    const { bytes, headerBytes } = this;
    if (this.version !== BATCH_VERSION) return headerBytes;
    const tableBytes = headerBytes + TABLE_LENGTH_BYTES <= bytes.length ? bytes.readUInt32LE(headerBytes) : 0;
    return headerBytes + TABLE_LENGTH_BYTES + tableBytes + KAFKA_HEADER_BYTES;
  }
  /** These are the records as they are stored. `unpackBatch` returns a batch whose records can be read. */
  get records(): Buffer {
    return this.bytes.subarray(this.recordsPosition);
  }
  /** The latest creation time among the records, according to their producer. */
  get maxTimestampMs(): number {
    return this.version === 1 ? this.appendTimeMs : this.kafka.maxTimestampMs;
  }

  // Only a batch of version 2 has the following parts.
  get kafka(): KafkaBatch {
    this.#kafka ??= new KafkaBatch(this.bytes.subarray(this.recordsPosition - KAFKA_HEADER_BYTES));
    return this.#kafka;
  }
  get table(): RecordTable {
    this.#table ??= new RecordTable(
      this.bytes.subarray(this.headerBytes + TABLE_LENGTH_BYTES, this.recordsPosition - KAFKA_HEADER_BYTES),
      this.extensions.span ?? this.recordCount,
    );
    return this.#table;
  }
  get baseTimestampMs(): number {
    return this.kafka.baseTimestampMs;
  }
  /** With a message's number, this makes its id. Kafka's producers need not have an id, so the append time stands in. */
  get idOrigin(): number {
    return this.isFromKafka ? this.appendTimeMs : this.producerId;
  }
  numberAt(offsetDelta: number): number {
    return this.firstNumber + this.table.distanceAt(offsetDelta);
  }

  get hasIntactContent(): boolean {
    const { bytes } = this;
    const checksum = bytes.readUInt32LE(CONTENT_CHECKSUM);
    if (this.version !== BATCH_VERSION) return crc32(bytes.subarray(VERSION)) === checksum;
    const end = this.recordsPosition;
    return (
      end <= bytes.length &&
      crc32(bytes.subarray(VERSION, end)) === checksum &&
      isIntactKafkaBatch(bytes, end - KAFKA_HEADER_BYTES)
    );
  }

  /** Writes the header fields that a broker assigns when it appends the batch, and their checksum. */
  stamp({ baseOffset, epoch, appendTimeMs }: Stamp): void {
    writeUInt53(this.bytes, baseOffset, BASE_OFFSET);
    this.bytes.writeUInt32LE(epoch, EPOCH);
    this.bytes.writeUIntLE(appendTimeMs, APPEND_TIME, 6);
    this.bytes.writeUInt32LE(crc32(this.bytes.subarray(LENGTH, VERSION)), 0);
  }
}

/** Returns the length of the batch at `position`, if its first 30 bytes match their checksum. The rest may be absent. */
export function stampedLengthAt(bytes: Buffer, position: number): number | undefined {
  if (position + VERSION > bytes.length) return undefined;
  const length = bytes.readUInt32LE(position + LENGTH);
  // A scan of a damaged file calls this at every byte, so the costly checksum is tested last.
  if (length < MIN_BATCH_BYTES || length > MAX_BATCH_BYTES) return undefined;
  if (bytes[position + BASE_OFFSET + 7] !== 0) return undefined;
  const checksum = crc32(bytes.subarray(position + LENGTH, position + VERSION));
  return checksum === bytes.readUInt32LE(position) ? length : undefined;
}

/** Returns the batch at `position`, if it is complete and matches both of its checksums. */
export function intactBatchAt(bytes: Buffer, position: number): Batch | undefined {
  const batch = stampedLengthAt(bytes, position) === undefined ? undefined : Batch.at(bytes, position);
  return batch?.hasIntactContent ? batch : undefined;
}

/** Splits the body of a fetch reply into its batches, and verifies each. */
export function decodeBatches(bytes: Buffer): Batch[] {
  const batches: Batch[] = [];
  for (let position = 0; position < bytes.length; ) {
    const batch = intactBatchAt(bytes, position);
    if (!batch) throw new MetaqError('CORRUPT_BATCH', 'A batch does not match its checksum.');
    checkBatchVersion(batch);
    batches.push(batch);
    position += batch.bytes.length;
  }
  return batches;
}

export function checkBatchVersion({ version }: Batch): void {
  if (version === 1 || version === BATCH_VERSION) return;
  throw new MetaqError(
    'UNSUPPORTED_VERSION',
    `A batch has format version ${version}, and this metaq reads versions 1 and ${BATCH_VERSION}. Upgrade metaq here.`,
  );
}

function readUInt53(bytes: Buffer, position: number): number {
  const high = bytes.readUInt32LE(position + 4);
  const low = bytes.readUInt32LE(position);
  return high === 0 ? low : high * 2 ** 32 + low;
}

function writeUInt53(bytes: Buffer, value: number, position: number): void {
  bytes.writeUInt32LE(value >>> 0, position);
  bytes.writeUInt32LE(Math.floor(value / 2 ** 32), position + 4);
}
