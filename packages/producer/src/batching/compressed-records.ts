import { type BatchFields, type Codec, compressorOf, encodeBatchHeader } from '@metaq/common/records';

/** What naming the unpacked size adds to a header, at most. */
const EXTENSION_BYTES = 17;
/** Less than this seldom shrinks. */
const MIN_PACKED_BYTES = 128;

/** A batch's records as they travel: compressed, if that makes the batch smaller. */
export class CompressedRecords {
  readonly unpackedBytes: number;
  readonly #codec: Codec = 'none';
  readonly #body: Buffer;

  constructor(codec: Codec, records: Buffer) {
    this.unpackedBytes = records.length;
    this.#body = records;
    if (codec === 'none' || records.length < MIN_PACKED_BYTES) return;
    const packed = compressorOf(codec).pack(records);
    if (packed.length + EXTENSION_BYTES >= records.length) return;
    this.#codec = codec;
    this.#body = packed;
  }

  /** The memory that it holds beside the records. */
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
