import {
  Batch,
  type BatchFields,
  decodeBatches,
  encodeBatchHeader,
  RecordDraft,
  readRecordValue,
  recordEnd,
} from '@metaq/common/protocol';

/** A batch of these values, as a producer would send it. */
export function batchOf(values: unknown[], fields: Partial<BatchFields> = {}) {
  const records = Buffer.concat(
    values.map((value, number) => {
      const draft = new RecordDraft(value);
      const record = Buffer.alloc(draft.bytes);
      draft.write(record, 0, number);
      return record;
    }),
  );
  const sequence = fields.sequence ?? 0;
  const defaults = {
    recordCount: values.length,
    producerId: 1,
    firstNumber: 0,
    sequence,
    lowestAwaited: sequence,
  };
  return new Batch(Buffer.concat([encodeBatchHeader({ ...defaults, ...fields }, records), records]));
}

/** Each message in stamped batches, by offset. */
export function valuesIn(bytes: Buffer) {
  const values = new Map<number, unknown>();
  for (const { baseOffset, recordCount, records } of decodeBatches(Buffer.from(bytes))) {
    for (let index = 0, position = 0; index < recordCount; index++, position = recordEnd(records, position)) {
      values.set(baseOffset + index, readRecordValue(records, position));
    }
  }
  return values;
}
