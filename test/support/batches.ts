import {
  Batch,
  type BatchFields,
  encodeBatchHeader,
  RecordDraft,
  type RecordFields,
} from '@metaq/common/protocol';

/** A batch as a broker would serve it. */
export function stampedBatch(
  baseOffset: number,
  messages: (RecordFields & { value: unknown })[],
  fields: Partial<BatchFields> = {},
) {
  const records = Buffer.concat(
    messages.map(({ value, ...rest }, number) => {
      const draft = new RecordDraft(value, rest);
      const record = Buffer.alloc(draft.bytes);
      draft.write(record, 0, number);
      return record;
    }),
  );
  const header = encodeBatchHeader(
    {
      recordCount: messages.length,
      producerId: 35,
      firstNumber: 36,
      sequence: 0,
      lowestAwaited: 0,
      ...fields,
    },
    records,
  );
  const batch = new Batch(Buffer.concat([header, records]));
  batch.stamp({ baseOffset, epoch: 1, appendTimeMs: 1_700_000_000_000 });
  return batch;
}
