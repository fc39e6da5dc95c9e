import { type Batch, type Compression, codecOf, encodeBatch, fieldsOf } from '@metaq/common/records';

/** `batch` with its records compressed. `unpacked` and `alter` make one that lies or is damaged. */
export function compressed(
  batch: Batch,
  codec: Compression,
  { unpacked = batch.records.length, alter = (packed: Buffer) => packed } = {},
) {
  const { kafkaHeader, ...fields } = fieldsOf(batch);
  return encodeBatch(
    { ...fields, codec, extensions: { unpacked } },
    alter(codecOf(codec).pack(batch.records)),
    batch,
  );
}
