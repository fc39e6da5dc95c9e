import { type Batch, type BatchExtensions, encodeBatch } from '@metaq/common/records';

/** Builds a batch that takes up offsets and holds no messages. It is stored, replicated and committed like any other. */
export function markerBatch(
  kind: 'gap' | 'seal',
  extensions: BatchExtensions & { span: number },
  body: Buffer = Buffer.alloc(0),
): Batch {
  const none = { recordCount: 0, producerId: 0, firstNumber: 0, sequence: 0, lowestAwaited: 0 };
  return encodeBatch({ ...none, version: 1, kind, extensions }, body);
}
