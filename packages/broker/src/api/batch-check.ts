import {
  among,
  either,
  having,
  isCount,
  isText,
  listOf,
  MetaqError,
  optional,
  refined,
  tupleOf,
} from '@metaq/common/protocol';
import {
  type Batch,
  checkBatchVersion,
  checkRecords,
  encodeBatch,
  fieldsOf,
  KAFKA_MAGIC,
  MAX_FIRST_NUMBER,
  MIN_BATCH_BYTES,
  version1,
} from '@metaq/common/records';

const sharedFields = {
  generation: optional(refined(isCount, (generation) => generation > 0 && generation < 2 ** 31)),
  via: optional(listOf(isText)),
  tags: optional(either(listOf(isText), among(true))),
};
const producerFields = { ...sharedFields, unpacked: optional(refined(isCount, (bytes) => bytes > 0)) };
const isToken = refined(isText, (token) => token !== '' && token.length <= 64);
const transaction = tupleOf(isToken, isCount, isCount, optional(isCount), optional(among(true)));

const producerExtensions = having(producerFields, 'refuse');
const transactionExtensions = having({ ...producerFields, transaction }, 'refuse');
/** Delayed messages are sorted one by one, and so are never compressed. */
const delayedExtensions = having({ ...sharedFields, delayed: among(true) }, 'refuse');

/** Refuses a batch that was corrupted on its way, or is of a later format. After this check, its header can be trusted. */
export function checkIntact(batch: Batch): void {
  if (!batch.hasIntactContent)
    throw new MetaqError('CORRUPT_BATCH', 'The batch does not match its checksum.');
  checkBatchVersion(batch);
}

/** Refuses a batch whose headers no consumer could read, so that one bad producer cannot block a partition. */
export function checkWellFormed(batch: Batch): void {
  const { headerBytes } = batch;
  if (headerBytes < MIN_BATCH_BYTES || headerBytes > batch.bytes.length)
    throw malformed('has a header of an impossible length');
  if (batch.kind !== 'data' && batch.kind !== 'staging')
    throw malformed('is of a kind that only brokers write');
  if (batch.codec === undefined) throw malformed('is compressed in a way that this broker does not know');
  if (batch.recordCount === 0) throw malformed('is empty');
  // These numbers are written into new headers when a staged batch is released or a batch is filtered by tag.
  if (!Number.isSafeInteger(batch.producerId) || batch.firstNumber > MAX_FIRST_NUMBER)
    throw malformed('has a producer id or message numbers out of range');
  if ((headerBytes > MIN_BATCH_BYTES || batch.kind === 'staging') && !hasKnownExtensions(batch))
    throw malformed('has extensions that this broker does not know');
  if (batch.isFromKafka && (batch.version === 1 || batch.kind !== 'data'))
    throw malformed('is of a kind that no Kafka producer writes');
  if (batch.version !== 1) checkKafkaHeader(batch);
}

function checkKafkaHeader({ kafka, table, codec, recordCount, extensions }: Batch): void {
  if (kafka.magic !== KAFKA_MAGIC || kafka.length !== kafka.bytes.length || kafka.codec !== codec)
    throw malformed('does not hold the Kafka batch that its header describes');
  if (kafka.recordCount !== recordCount || kafka.span !== recordCount)
    throw malformed('does not take up one offset for each record');
  if (kafka.isControl || kafka.isTransactional || kafka.hasAppendTimes)
    throw malformed(
      "is marked as a control batch, as part of a Kafka transaction, or as having a broker's times",
    );
  if (!table.fits(extensions.delayed === true)) throw malformed('has a record table of an impossible length');
}

export interface CheckedBatch {
  /** The batch to store. */
  batch: Batch;
  /** For a Kafka producer's batch, whether any record has a key. */
  hasKeys?: boolean;
}

/**
 * Checks the decompressed `records` of a well-formed batch. A Kafka producer does not say how large its records are or
 * whether they have tags, which readers want to know, so that is added here. Some also leave the batch's latest
 * timestamp unset, which is then corrected, as Kafka does.
 */
export function checkContent(batch: Batch, records: Buffer, maxMessageBytes: number): CheckedBatch {
  const { recordCount, extensions } = batch;
  if (batch.version === 1) {
    version1.checkRecords(records, recordCount, maxMessageBytes, extensions.delayed ? version1.DUE_BYTES : 0);
    return { batch };
  }
  const { hasKeys, hasTags, maxTimeDeltaMs } = checkRecords(records, recordCount, maxMessageBytes);
  const isPacked = batch.codec !== 'none';
  const maxTimestampMs = batch.baseTimestampMs + maxTimeDeltaMs;
  const isMistimed = maxTimestampMs !== batch.maxTimestampMs;
  if (!batch.isFromKafka || !(hasTags || isPacked || isMistimed)) return { batch, hasKeys };
  const fields = fieldsOf(batch);
  fields.extensions = { ...extensions };
  if (isMistimed) fields.kafkaHeader = batch.kafka.headerWith(maxTimestampMs);
  if (hasTags) fields.extensions.tags = true;
  if (isPacked) fields.extensions.unpacked = records.length;
  return { batch: encodeBatch(fields, batch.records), hasKeys };
}

/** This never throws, so it may be called before the batch is known to be well formed. */
export function hasKnownExtensions(batch: Batch): boolean {
  try {
    const { kind, extensions } = batch;
    const staged = extensions.delayed ? delayedExtensions : transactionExtensions;
    return (kind === 'staging' ? staged : producerExtensions)(extensions);
  } catch {
    return false;
  }
}

function malformed(fault: string): MetaqError {
  return new MetaqError('MALFORMED_BATCH', `The batch ${fault}.`);
}
