/** Kafka record batches that kafkajs writes and reads, so that our own code is checked against another's. */
import { gunzipSync, gzipSync } from 'node:zlib';
import * as zstd from '@bokuweb/zstd-wasm';
import { crc32c } from '@node-rs/crc32';
import Decoder from 'kafkajs/src/protocol/decoder.js';
import encodeRecord from 'kafkajs/src/protocol/recordBatch/record/v0/index.js';
import decodeBatch from 'kafkajs/src/protocol/recordBatch/v0/decoder.js';
import batches from 'kafkajs/src/protocol/recordBatch/v0/index.js';
import { compressFrameSync, decompressFrameSync } from 'lz4-napi';
import { compressSync } from 'snappy';

await zstd.init();

function xerial(records: Buffer) {
  const parts = [Buffer.from('82534e41505059000000000100000001', 'hex')];
  for (let at = 0; at < records.length; at += 32_768) {
    const block = compressSync(records.subarray(at, at + 32_768));
    const length = Buffer.alloc(4);
    length.writeUInt32BE(block.length);
    parts.push(length, block);
  }
  return Buffer.concat(parts);
}

/** Each way in which Kafka's clients compress, with the codec's number in a batch's attributes. */
export const PACKERS: Record<string, [number, (records: Buffer) => Buffer]> = {
  none: [0, (records) => records],
  gzip: [1, (records) => gzipSync(records)],
  snappy: [2, (records) => compressSync(records)],
  xerial: [2, xerial],
  lz4: [3, (records) => compressFrameSync(records)],
  'lz4 with checksums': [
    3,
    (records) => compressFrameSync(records, { contentChecksum: true, blockChecksums: true }),
  ],
  zstd: [4, (records) => Buffer.from(zstd.compress(records, 3))],
};

/** kafkajs takes headers as an object, with a list of values for a repeated name. */
export async function foreignBatch(messages, packer = 'none', alter = (packed: Buffer) => packed) {
  const times = messages.map(({ createdAt = 1_600_000_000_000 }) => createdAt);
  const records = messages.map(({ key = null, value, headers }, offsetDelta) =>
    encodeRecord({ key, value, headers, offsetDelta, timestampDelta: times[offsetDelta] - times[0] }),
  );
  const { buffer } = await batches.RecordBatch({
    records,
    firstTimestamp: times[0],
    maxTimestamp: times.reduce((latest, time) => Math.max(latest, time)),
    lastOffsetDelta: records.length - 1,
  });
  const [codec, pack] = PACKERS[packer];
  return withRecords(buffer, codec, alter(pack(buffer.subarray(61))));
}

/** Returns the batch with other records, and with a length and a checksum that match them. */
export function withRecords(batch: Buffer, attributes: number, records: Buffer) {
  const bytes = Buffer.concat([batch.subarray(0, 61), records]);
  bytes.writeInt32BE(bytes.length - 12, 8);
  bytes.writeInt16BE(attributes, 21);
  bytes.writeUInt32BE(crc32c(bytes.subarray(21)), 17);
  return bytes;
}

/** Reads a batch as a Kafka consumer does. kafkajs does not verify the checksum, so that is done here. */
export async function readForeign(bytes: Buffer) {
  if (!withRecords(bytes, bytes.readInt16BE(21), bytes.subarray(61)).equals(bytes))
    throw new Error('The length or the checksum is wrong.');
  const unpack = { 0: (records) => records, 1: gunzipSync, 3: decompressFrameSync }[bytes.readInt16BE(21)];
  const { records } = await decodeBatch(new Decoder(withRecords(bytes, 0, unpack(bytes.subarray(61)))));
  return records.map(({ offset, timestamp, key, value, headers }) => {
    return { offset: Number(offset), createdAt: Number(timestamp), key, value, headers };
  });
}
