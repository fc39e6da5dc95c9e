import {
  type Batch,
  checkBatchVersion,
  checkRecords,
  MetaqError,
  MIN_BATCH_BYTES,
} from '@metaq/common/protocol';
import { z } from 'zod';

const producerExtensions = z.strictObject({
  generation: z.int().positive().optional(),
  tags: z.union([z.array(z.string()), z.literal(true)]).optional(),
});

/** Refuses a batch that was changed on its way, or is of a later format. Its header can then be believed. */
export function checkIntact(batch: Batch): void {
  if (!batch.hasIntactContent)
    throw new MetaqError('CORRUPT_BATCH', 'The batch does not match its checksum.');
  checkBatchVersion(batch);
}

/** Refuses what no consumer could read, so that one bad producer cannot wedge a partition. */
export function checkWellFormed(batch: Batch, maxMessageBytes: number): void {
  const { headerBytes } = batch;
  if (headerBytes < MIN_BATCH_BYTES || headerBytes > batch.bytes.length)
    throw malformed('has a header of an impossible length');
  if (batch.kind !== 'data') throw malformed('is of a kind that only brokers write');
  if (batch.codec !== 'none') throw malformed('is compressed in a way that this broker does not know');
  if (batch.recordCount === 0) throw malformed('is empty');
  if (headerBytes > MIN_BATCH_BYTES && !hasKnownExtensions(batch))
    throw malformed('has extensions that this broker does not know');
  checkRecords(batch.records, batch.recordCount, maxMessageBytes);
}

function hasKnownExtensions(batch: Batch): boolean {
  try {
    return producerExtensions.safeParse(batch.extensions).success;
  } catch {
    return false;
  }
}

function malformed(fault: string): MetaqError {
  return new MetaqError('MALFORMED_BATCH', `The batch ${fault}.`);
}
