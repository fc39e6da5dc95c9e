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
  DUE_BYTES,
  MAX_FIRST_NUMBER,
  MIN_BATCH_BYTES,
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

/**
 * Refuses a batch that no consumer could read, so that one bad producer cannot block a partition. The records of a
 * compressed batch are left to `CompressedBatchChecker`.
 */
export function checkWellFormed(batch: Batch, maxMessageBytes: number): void {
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
  if (batch.codec !== 'none') return;
  checkRecords(
    batch.records,
    batch.recordCount,
    maxMessageBytes + (batch.extensions.delayed ? DUE_BYTES : 0),
  );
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
