/** Batches as a producer of 0.1.0 wrote them, made from the description of that format. */
import { gzipSync } from 'node:zlib';
import { type BatchFields, encodeBatch, packValue } from '@metaq/common/records';
import { compressSync } from 'lz4-napi';

const uint = (bytes: number, value: number) => {
  const encoded = Buffer.alloc(bytes);
  encoded.writeUIntLE(value, 0, bytes);
  return encoded;
};
const text = (value: string) => Buffer.concat([uint(2, Buffer.byteLength(value)), Buffer.from(value)]);

export function version1Records(messages) {
  const records = messages.map(({ value, key, tag, id, headers, number, dueMs }, index) => {
    const kind = Buffer.isBuffer(value) ? 0 : typeof value === 'string' ? 1 : 2;
    const flags = [key, tag, id, headers].reduce(
      (all, field, at) => (field === undefined ? all : all | (4 << at)),
      kind,
    );
    const pairs = Buffer.concat(
      Object.entries(headers ?? {})
        .flat()
        .map(text),
    );
    const rest = Buffer.concat([
      uint(1, flags),
      uint(4, number ?? index),
      ...[key, tag, id].filter((field) => field !== undefined).map(text),
      ...(headers ? [uint(4, pairs.length), pairs] : []),
      Buffer.from(kind === 2 ? packValue(value) : value),
      ...(dueMs === undefined ? [] : [Buffer.from(Float64Array.of(dueMs).buffer)]),
    ]);
    return Buffer.concat([uint(4, 4 + rest.length), rest]);
  });
  return Buffer.concat(records);
}

export const VERSION_1_PACKERS = {
  lz4: (records) => compressSync(records),
  gzip: (records) => gzipSync(records),
};

export function version1Batch(
  messages,
  { codec = 'none', extensions, ...fields }: Partial<BatchFields> = {},
) {
  const records = version1Records(messages);
  const defaults = { recordCount: messages.length, producerId: 1, firstNumber: 0, sequence: 0 };
  const all = { ...defaults, lowestAwaited: fields.sequence ?? 0, ...fields, version: 1, codec };
  if (codec === 'none') return encodeBatch({ ...all, extensions }, records);
  return encodeBatch(
    { ...all, extensions: { ...extensions, unpacked: records.length } },
    VERSION_1_PACKERS[codec](records),
  );
}
