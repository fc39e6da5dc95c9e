import { Batch, type Compression, compressorOf, encodeBatchHeader } from '@metaq/common/records';

/** `batch` with its records compressed. `unpacked` and `alter` make one that lies or is damaged. */
export function compressed(
  batch: Batch,
  codec: Compression,
  { unpacked = batch.records.length, alter = (packed: Buffer) => packed } = {},
) {
  const { recordCount, producerId, firstNumber, sequence, lowestAwaited } = batch;
  const packed = alter(compressorOf(codec).pack(batch.records));
  const fields = { recordCount, producerId, firstNumber, sequence, lowestAwaited };
  const header = encodeBatchHeader({ ...fields, codec, extensions: { unpacked } }, packed);
  const result = new Batch(Buffer.concat([header, packed]));
  result.stamp(batch);
  return result;
}
