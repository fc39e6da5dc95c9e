import {
  type Batch,
  type BatchFields,
  decodeBatches,
  encodeBatch,
  encodeRecordTable,
  messageId,
  RecordDraft,
  type RecordFields,
  RecordWriter,
  readCreatedAt,
  readOffsetDelta,
  readRecordHeaderList,
  readRecordId,
  readRecordKeyBytes,
  readRecordTag,
  readRecordValue,
  recordEnd,
  unpackBatch,
} from '@metaq/common/records';

type Content = RecordFields & { value: unknown; number?: number; dueMs?: number };

/** A fixed creation time makes the same messages the same bytes. */
export const CREATED_AT = 1_600_000_000_000;

/** A batch of these values, as a producer would send it. */
export function batchOf(values: unknown[], fields: Partial<BatchFields> = {}) {
  return batchWith(
    values.map((value) => ({ value })),
    fields,
  );
}

/** A batch as a broker would serve it. */
export function stampedBatch(baseOffset: number, messages: Content[], fields: Partial<BatchFields> = {}) {
  const batch = batchWith(messages, { producerId: 35, firstNumber: 36, ...fields });
  batch.stamp({ baseOffset, epoch: 1, appendTimeMs: 1_700_000_000_000 });
  return batch;
}

/** A batch of these messages, as a producer would send it. */
export function batchWith(messages: Content[], fields: Partial<BatchFields> = {}): Batch {
  const writer = new RecordWriter(0);
  for (const { value, number, dueMs, ...rest } of messages)
    writer.add(new RecordDraft(value, { createdAt: CREATED_AT, ...rest }));
  const { records, baseTimestampMs, maxTimestampMs } = writer;
  const numbers = messages.map(({ number }, index) => number ?? index);
  const table = encodeRecordTable(
    numbers,
    0,
    fields.extensions?.delayed && messages.map(({ dueMs }) => dueMs),
  );
  const sequence = fields.sequence ?? 0;
  const defaults = {
    recordCount: messages.length,
    producerId: 1,
    firstNumber: 0,
    sequence,
    lowestAwaited: sequence,
  };
  return encodeBatch({ ...defaults, table, baseTimestampMs, maxTimestampMs, ...fields }, records);
}

/** Each message in stamped batches, by offset. */
export function valuesIn(bytes: Buffer) {
  const values = new Map<number, unknown>();
  for (const stored of decodeBatches(Buffer.from(bytes)).filter(({ recordCount }) => recordCount > 0)) {
    const { baseOffset, records } = unpackBatch(stored);
    for (let position = 0; position < records.length; position = recordEnd(records, position))
      values.set(baseOffset + readOffsetDelta(records, position), readRecordValue(records, position));
  }
  return values;
}

/** Every field of every message in a batch, as a native consumer reads it. */
export function messagesIn(stored: Batch, readValue = readRecordValue) {
  const batch = unpackBatch(stored);
  const { records } = batch;
  const messages = [];
  for (let at = 0; at < records.length; at = recordEnd(records, at)) {
    const offsetDelta = readOffsetDelta(records, at);
    messages.push({
      offset: batch.baseOffset + offsetDelta,
      id: readRecordId(records, at) ?? messageId(batch.idOrigin, batch.numberAt(offsetDelta)),
      createdAt: readCreatedAt(batch, records, at),
      key: readRecordKeyBytes(records, at),
      tag: readRecordTag(records, at),
      headers: readRecordHeaderList(records, at),
      value: readValue(records, at),
    });
  }
  return messages;
}
