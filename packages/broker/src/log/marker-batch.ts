import { Batch, type BatchExtensions, encodeBatchHeader } from '@metaq/common/records';

/** Builds a batch that takes up offsets and holds no messages. It is stored, replicated and committed like any other. */
export function markerBatch(
  kind: 'gap' | 'seal',
  extensions: BatchExtensions & { span: number },
  body: Buffer = Buffer.alloc(0),
): Batch {
  const none = { recordCount: 0, producerId: 0, firstNumber: 0, sequence: 0, lowestAwaited: 0 };
  return new Batch(Buffer.concat([encodeBatchHeader({ ...none, kind, extensions }, body), body]));
}
