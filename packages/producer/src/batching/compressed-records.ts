import { type BatchFields, type Compression, codecOf, encodeBatchHeader } from '@metaq/common/records';

/** The most that recording the uncompressed size adds to a batch's header. */
const EXTENSION_BYTES = 17;
/** Records smaller than this seldom shrink, so they are not compressed. */
const MIN_PACKED_BYTES = 128;

/** Holds a batch's records in the form in which they are sent: compressed, if that makes the batch smaller. */
export class CompressedRecords {
  readonly unpackedBytes: number;
  readonly #codec: Compression | 'none' = 'none';
  readonly #body: Buffer;

  constructor(codec: Compression | 'none', records: Buffer) {
    this.unpackedBytes = records.length;
    this.#body = records;
    if (codec === 'none' || records.length < MIN_PACKED_BYTES) return;
    const packed = codecOf(codec).pack(records);
    if (packed.length + EXTENSION_BYTES >= records.length) return;
    this.#codec = codec;
    this.#body = packed;
  }

  /** The memory that the compressed copy takes. */
  get ownBytes(): number {
    return this.#codec === 'none' ? 0 : this.#body.length;
  }

  encode(fields: BatchFields): [header: Buffer, body: Buffer] {
    const codec = this.#codec;
    const described =
      codec === 'none'
        ? fields
        : { ...fields, codec, extensions: { ...fields.extensions, unpacked: this.unpackedBytes } };
    return [encodeBatchHeader(described, this.#body), this.#body];
  }
}
