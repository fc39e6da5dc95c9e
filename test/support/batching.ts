/** What unit tests of the producer's queues and routers need in place of a cluster. */
import { BufferPool, MetaqError, MIB } from '@metaq/common/protocol';
import { Batch, readRecordValue, recordEnd } from '@metaq/common/records';
import { onTestFinished } from 'vitest';
import { DeliveryTimeouts } from '../../packages/producer/src/batching/results/delivery-timeouts.ts';
import { MessageIdGenerator } from '../../packages/producer/src/batching/results/message-id-generator.ts';
import { PendingSends } from '../../packages/producer/src/batching/results/pending-sends.ts';
import { readProducerOptions } from '../../packages/producer/src/options.ts';

export function batchingContext(kind, options = {}) {
  const deadlines = new DeliveryTimeouts(30_000, () => true);
  onTestFinished(() => deadlines.stop());
  return {
    ...{ kind, deadlines, settings: readProducerOptions(options), ids: new MessageIdGenerator() },
    ...{ pending: new PendingSends(MIB), buffers: new BufferPool(MIB) },
    cluster: { hasStandby: () => false, isSearchingFor: () => false },
  };
}

export function transactionNamed(token: string) {
  let parts = 0;
  return {
    failure: undefined,
    nextPart: () => parts++,
    onSending: (_, part) => [token, part, 0, 0, true],
    onStaged() {},
    onSettled() {},
  };
}

export const refusal = (code, outcome = 'not-written') => new MetaqError(code, 'It failed.', { outcome });

/** Reads an encoded batch back. */
export function decode(encoded: Buffer[]) {
  const { records, sequence, lowestAwaited, extensions } = new Batch(Buffer.concat(encoded));
  const values = [];
  for (let at = 0; at < records.length; at = recordEnd(records, at))
    values.push(readRecordValue(records, at));
  const [token, part] = extensions.transaction ?? [];
  return { values, sequence, lowestAwaited, token, part, generation: extensions.generation };
}
