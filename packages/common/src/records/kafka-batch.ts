/**
 * Kafka's record batch, which every batch of version 2 holds. Its numbers are big-endian.
 *
 *      0  i64  base offset                           27  i64  base timestamp
 *      8  i32  length of the rest                    35  i64  latest timestamp
 *     12  i32  leader epoch                          43  i64  producer id
 *     16  i8   magic, which is 2                     51  i16  producer epoch
 *     17  u32  CRC32C, of byte 21 onward             53  i32  base sequence
 *     21  i16  attributes                            57  i32  record count
 *     23  i32  last offset delta                     61  the records, compressed together or not
 */
import { crc32c } from '@node-rs/crc32';

const LENGTH = 8;
const LEADER_EPOCH = 12;
const MAGIC = 16;
const CHECKSUM = 17;
const ATTRIBUTES = 21;
const LAST_OFFSET_DELTA = 23;
const BASE_TIMESTAMP = 27;
const MAX_TIMESTAMP = 35;
const PRODUCER_ID = 43;
const PRODUCER_EPOCH = 51;
const BASE_SEQUENCE = 53;
const RECORD_COUNT = 57;

export const KAFKA_HEADER_BYTES = 61;
export const KAFKA_MAGIC = 2;

/** The lowest three bits of the attributes are an index into this list. */
const CODECS = ['none', 'gzip', 'snappy', 'lz4', 'zstd'] as const;
export type CompressionCodec = (typeof CODECS)[number];

const CODEC_MASK = 0b111;
const HAS_APPEND_TIMES = 1 << 3;
const IS_TRANSACTIONAL = 1 << 4;
const IS_CONTROL = 1 << 5;

export interface KafkaBatchFields {
  codec?: CompressionCodec | undefined;
  recordCount: number;
  /** The batch takes up this many offsets, if that differs from its record count. */
  span?: number | undefined;
  /** Each record's creation time is counted from this one. */
  baseTimestampMs?: number | undefined;
  maxTimestampMs?: number | undefined;
  isControl?: boolean;
}

/** Encodes the header for `records`, with a base offset of 0 and with no producer id. */
export function encodeKafkaHeader(fields: KafkaBatchFields, records: Buffer): Buffer {
  const { codec = 'none', recordCount, span = recordCount, baseTimestampMs = -1 } = fields;
  const header = Buffer.allocUnsafe(KAFKA_HEADER_BYTES);
  writeKafkaOffset(header, 0, 0);
  header.writeInt32BE(KAFKA_HEADER_BYTES - LEADER_EPOCH + records.length, LENGTH);
  header[MAGIC] = KAFKA_MAGIC;
  header.writeInt16BE(CODECS.indexOf(codec) | (fields.isControl ? IS_CONTROL : 0), ATTRIBUTES);
  header.writeInt32BE((span - 1) | 0, LAST_OFFSET_DELTA);
  writeInt53(header, baseTimestampMs, BASE_TIMESTAMP);
  writeInt53(header, fields.maxTimestampMs ?? baseTimestampMs, MAX_TIMESTAMP);
  for (let at = PRODUCER_ID; at < RECORD_COUNT; at++) header[at] = 0xff;
  header.writeUInt32BE(recordCount, RECORD_COUNT);
  return withChecksum(header, records);
}

function withChecksum(header: Buffer, records: Buffer): Buffer {
  header.writeUInt32BE(crc32c(records, crc32c(header.subarray(ATTRIBUTES))), CHECKSUM);
  return header;
}

/** Reads the header fields of a Kafka record batch. Only `magic` may be read if it is shorter than its header. */
export class KafkaBatch {
  readonly bytes: Buffer;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
  }

  /** This is the length of the whole batch, according to its header. */
  get length(): number {
    return LEADER_EPOCH + this.bytes.readInt32BE(LENGTH);
  }
  get magic(): number | undefined {
    return this.bytes[MAGIC];
  }
  get codec(): CompressionCodec | undefined {
    return CODECS[this.#attributes & CODEC_MASK];
  }
  /** Only a Kafka broker may set this, to replace the records' creation times. */
  get hasAppendTimes(): boolean {
    return (this.#attributes & HAS_APPEND_TIMES) !== 0;
  }
  get isTransactional(): boolean {
    return (this.#attributes & IS_TRANSACTIONAL) !== 0;
  }
  get isControl(): boolean {
    return (this.#attributes & IS_CONTROL) !== 0;
  }
  get span(): number {
    return this.bytes.readInt32BE(LAST_OFFSET_DELTA) + 1;
  }
  get baseTimestampMs(): number {
    return readInt53(this.bytes, BASE_TIMESTAMP);
  }
  get maxTimestampMs(): number {
    return readInt53(this.bytes, MAX_TIMESTAMP);
  }
  get producerId(): bigint {
    return this.bytes.readBigInt64BE(PRODUCER_ID);
  }
  get producerEpoch(): number {
    return this.bytes.readInt16BE(PRODUCER_EPOCH);
  }
  get baseSequence(): number {
    return this.bytes.readInt32BE(BASE_SEQUENCE);
  }
  get recordCount(): number {
    return this.bytes.readUInt32BE(RECORD_COUNT);
  }
  get header(): Buffer {
    return this.bytes.subarray(0, KAFKA_HEADER_BYTES);
  }
  get records(): Buffer {
    return this.bytes.subarray(KAFKA_HEADER_BYTES);
  }

  /** Returns a copy of the header with another latest timestamp, and with the checksum to match. */
  headerWith(maxTimestampMs: number): Buffer {
    const header = Buffer.from(this.header);
    writeInt53(header, maxTimestampMs, MAX_TIMESTAMP);
    return withChecksum(header, this.records);
  }

  get #attributes(): number {
    return this.bytes.readInt16BE(ATTRIBUTES);
  }
}

/** Whether the Kafka batch that takes up the rest of `bytes` from `position` matches its checksum. */
export function isIntactKafkaBatch(bytes: Buffer, position: number): boolean {
  return crc32c(bytes.subarray(position + ATTRIBUTES)) === bytes.readUInt32BE(position + CHECKSUM);
}

/** Writes the base offset of the Kafka batch at `position`, and no leader epoch. Its checksum covers neither. */
export function writeKafkaOffset(bytes: Buffer, position: number, baseOffset: number): void {
  writeInt53(bytes, baseOffset, position);
  bytes.writeInt32BE(-1, position + LEADER_EPOCH);
}

function readInt53(bytes: Buffer, position: number): number {
  return bytes.readInt32BE(position) * 2 ** 32 + bytes.readUInt32BE(position + 4);
}

function writeInt53(bytes: Buffer, value: number, position: number): void {
  bytes.writeInt32BE(Math.floor(value / 2 ** 32) | 0, position);
  bytes.writeUInt32BE(value >>> 0, position + 4);
}
