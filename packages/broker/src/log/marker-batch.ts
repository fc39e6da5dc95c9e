import { Batch, type BatchExtensions, encodeBatchHeader } from '@metaq/common/protocol';

/** A batch that takes up offsets and holds no messages. It is stored, replicated and committed like any other. */
export function markerBatch(kind: 'gap' | 'seal', extensions: BatchExtensions & { span: number }): Batch {
  const none = { recordCount: 0, producerId: 0, firstNumber: 0, sequence: 0, lowestAwaited: 0 };
  return new Batch(encodeBatchHeader({ ...none, kind, extensions }, Buffer.alloc(0)));
}
