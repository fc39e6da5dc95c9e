import {
  Batch,
  MetaqError,
  type PartitionRef,
  type ReplyOf,
  type RequestOf,
  toWireError,
  type WireError,
} from '@metaq/common/protocol';
import type { PartitionLog } from '../log/partition-log.ts';
import { checkIntact, checkWellFormed } from './batch-check.ts';
import type { Service } from './service.ts';

type Placed = { log: PartitionLog; baseOffset: number };

/** Appends each batch or refuses it, and answers once they are durable. `body` is not kept. */
export function produce(
  service: Service,
  { partitions }: RequestOf<'produce'>,
  body: Buffer,
  answer: (reply: ReplyOf<'produce'>) => void,
): void {
  const placings = split(body, partitions.length).map((batch, entry): Placed | WireError => {
    try {
      return place(service, partitions[entry] as PartitionRef, batch);
    } catch (error) {
      return toWireError(service.asFailure(error));
    }
  });

  const settle = (problem?: MetaqError): void => {
    const results = placings.map((placing) => {
      if (!('log' in placing)) return placing;
      return problem && placing.baseOffset >= placing.log.durableEnd
        ? toWireError(problem)
        : placing.baseOffset;
    });
    answer({ results });
  };
  if (placings.some((placing) => 'log' in placing)) service.store.current.afterSync(settle);
  else settle();
}

function place(service: Service, [topicId, index]: PartitionRef, batch: Batch): Placed {
  const topic = service.topics.withPartition(topicId, index);
  const log = topic.log(index);
  checkIntact(batch);
  // Before any other refusal: a producer takes a refusal to mean that the batch is not in the log.
  const original = log.producers.originalOf(batch);
  if (original !== undefined) return { log, baseOffset: original };

  const epoch = service.leadingEpoch();
  topic.checkPublish();
  checkWellFormed(batch, service.settings.maxMessageSize);
  return { log, baseOffset: service.store.current.append(log, batch, epoch) };
}

function split(body: Buffer, count: number): Batch[] {
  const batches: Batch[] = [];
  let position = 0;
  for (let batch = Batch.at(body, 0); batch && batches.length < count; batch = Batch.at(body, position)) {
    batches.push(batch);
    position += batch.bytes.length;
  }
  if (batches.length === count && position === body.length) return batches;
  throw new MetaqError(
    'MALFORMED_BATCH',
    `The request's body is not the ${count} batches that its header lists.`,
  );
}
