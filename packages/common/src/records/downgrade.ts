/**
 * Rewrites messages in version 1, for a broker, replica or consumer of 0.1.0. This is what lets a cluster and its clients
 * be upgraded in any order, and nothing else uses it. Creation times are dropped, since 0.1.0 has only append times.
 */
import { isUtf8 } from 'node:buffer';
import { MetaqError } from '../protocol/errors.ts';
import { MAX_HEADERS_BYTES } from '../protocol/limits.ts';
import { type Batch, encodeBatch, MAX_BATCH_BYTES } from './batch.ts';
import { JSON_VALUE, recordEnd } from './record.ts';
import {
  readOffsetDelta,
  readRecordBytes,
  readRecordHeaderList,
  readRecordId,
  readRecordKeyBytes,
  readRecordTag,
  readValueKind,
} from './record-reader.ts';
import { DUE_BYTES, FIELDS, FLAGS, HAS_HEADERS, HAS_ID, HAS_KEY, HAS_TAG, NUMBER } from './version-1.ts';

/**
 * Returns the messages of an unpacked batch in uncompressed batches of version 1, one for each run of consecutive offsets.
 * Throws if that version cannot hold one of them. `reader` is what the error calls the process of 0.1.0.
 */
export function toVersion1(batch: Batch, reader: string): Batch[] {
  const { records, baseOffset, epoch, appendTimeMs } = batch;
  const runs: { start: number; records: Buffer[] }[] = [];
  for (let position = 0; position < records.length; position = recordEnd(records, position)) {
    const offsetDelta = readOffsetDelta(records, position);
    const record = version1RecordOf(batch, records, position);
    if (typeof record === 'string') throw needsUpgrade(record, reader);
    const last = runs.at(-1);
    if (last && last.start + last.records.length === offsetDelta) last.records.push(record);
    else runs.push({ start: offsetDelta, records: [record] });
  }
  const { kind, firstNumber, sequence, lowestAwaited } = batch;
  const { unpacked, span, ...extensions } = batch.extensions;
  const fields = {
    version: 1,
    kind,
    producerId: batch.idOrigin,
    firstNumber,
    sequence,
    lowestAwaited,
    extensions,
  };
  return runs.map((run) => {
    const stamp = { baseOffset: baseOffset + run.start, epoch, appendTimeMs };
    const old = encodeBatch(
      { ...fields, recordCount: run.records.length },
      Buffer.concat(run.records),
      stamp,
    );
    if (old.bytes.length > MAX_BATCH_BYTES) throw needsUpgrade('a batch of this size', reader);
    return old;
  });
}

export function needsUpgrade(feature: string, reader: string): MetaqError {
  const text = `${reader} runs metaq 0.1.0, which cannot read ${feature}. Upgrade it.`;
  return new MetaqError('UNSUPPORTED_VERSION', text, { outcome: 'not-written' });
}

/** Returns the record, or else names what it has that version 1 cannot hold. */
function version1RecordOf(batch: Batch, records: Buffer, position: number): Buffer | string {
  const value = readRecordBytes(records, position);
  const key = readRecordKeyBytes(records, position);
  const headers = version1HeadersOf(readRecordHeaderList(records, position));
  let flags = readValueKind(records, position);
  if (value === null) return 'a tombstone';
  if (flags === JSON_VALUE) return "a value that was sent with encoding: 'json'";
  if (key && !isUtf8(key)) return 'a key that is not text';
  if (!headers) return 'headers that repeat a name or are not text';

  const parts: Buffer[] = [Buffer.allocUnsafe(FIELDS)];
  for (const [flag, text] of [
    [HAS_KEY, key],
    [HAS_TAG, readRecordTag(records, position)],
    [HAS_ID, readRecordId(records, position)],
  ] as const) {
    if (text === undefined) continue;
    flags |= flag;
    parts.push(withLength(2, Buffer.from(text)));
  }
  if (headers.length > 0) {
    flags |= HAS_HEADERS;
    parts.push(withLength(4, headers));
  }
  const { delayed } = batch.extensions;
  const offsetDelta = readOffsetDelta(records, position);
  const record = Buffer.concat([...parts, value, Buffer.allocUnsafe(delayed ? DUE_BYTES : 0)]);
  record.writeUInt32LE(record.length, 0);
  record[FLAGS] = flags;
  record.writeUInt32LE(batch.table.distanceAt(offsetDelta), NUMBER);
  if (delayed) record.writeDoubleLE(batch.table.dueMsAt(offsetDelta), record.length - DUE_BYTES);
  return record;
}

function version1HeadersOf(headers: [string, Buffer | null][]): Buffer | undefined {
  const texts: Buffer[] = [];
  for (const [name, value] of headers) {
    if (!value || !isUtf8(value)) return undefined;
    texts.push(Buffer.from(name), value);
  }
  const bytes = texts.reduce((sum, text) => sum + 2 + text.length, 0);
  if (bytes > MAX_HEADERS_BYTES || new Set(headers.map(([name]) => name)).size < headers.length)
    return undefined;
  return Buffer.concat(texts.map((text) => withLength(2, text)));
}

function withLength(lengthBytes: number, bytes: Buffer): Buffer {
  const field = Buffer.allocUnsafe(lengthBytes + bytes.length);
  field.set(bytes, field.writeUIntLE(bytes.length, 0, lengthBytes));
  return field;
}
