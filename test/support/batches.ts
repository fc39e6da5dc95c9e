import {
  Batch,
  type BatchFields,
  decodeBatches,
  encodeBatchHeader,
  RecordDraft,
  type RecordFields,
  readRecordValue,
  recordEnd,
} from '@metaq/common/records';

type Content = RecordFields & { value: unknown };

/** A batch of these values, as a producer would send it. */
export function batchOf(values: unknown[], fields: Partial<BatchFields> = {}) {
  return encode(
    values.map((value) => ({ value })),
    fields,
  );
}

/** A batch as a broker would serve it. */
export function stampedBatch(baseOffset: number, messages: Content[], fields: Partial<BatchFields> = {}) {
  const batch = encode(messages, { producerId: 35, firstNumber: 36, ...fields });
  batch.stamp({ baseOffset, epoch: 1, appendTimeMs: 1_700_000_000_000 });
  return batch;
}

function encode(messages: Content[], fields: Partial<BatchFields>) {
  const records = Buffer.concat(
    messages.map(({ value, ...rest }, number) => {
      const draft = new RecordDraft(value, rest);
      const record = Buffer.alloc(draft.bytes);
      draft.write(record, 0, number);
      return record;
    }),
  );
  const sequence = fields.sequence ?? 0;
  const defaults = {
    recordCount: messages.length,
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
