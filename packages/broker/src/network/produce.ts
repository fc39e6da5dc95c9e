import {
  Batch,
  MetaqError,
  type PartitionRef,
  type ReplyOf,
  type RequestOf,
  toWireError,
  type WireError,
} from '@metaq/common/protocol';
import type { Place } from '../replication/term.ts';
import { checkIntact, checkWellFormed } from './batch-check.ts';
import type { Service } from './service.ts';

/** Appends each batch or refuses it, and answers once they are committed. `body` is not kept. */
export function produce(
  service: Service,
  { partitions }: RequestOf<'produce'>,
  body: Buffer,
  answer: (reply: ReplyOf<'produce'>) => void,
): void {
  const placings = split(body, partitions.length).map((batch, entry): Place | WireError => {
    try {
      return place(service, partitions[entry] as PartitionRef, batch);
    } catch (error) {
      return toWireError(service.asFailure(error));
    }
  });

  const settle = (problem?: MetaqError): void => {
    const results = placings.map((placing) => {
      if (!('log' in placing)) return placing;
      return problem && placing.baseOffset >= placing.log.committedEnd
        ? toWireError(problem)
        : placing.baseOffset;
    });
    answer({ results });
  };
  const places = placings.filter((placing) => 'log' in placing);
  if (places.length > 0) service.replication.term.afterCommit(places, settle);
  else settle();
}

function place(service: Service, [topicId, index]: PartitionRef, batch: Batch): Place {
  const { term } = service.replication;
  const topic = service.topics.withPartition(topicId, index);
  const log = topic.log(index);
  checkIntact(batch);
  // Before any other refusal: a producer takes a refusal to mean that the batch is not in the log.
  const original = log.producers.originalOf(batch);
  if (original !== undefined) return { log, baseOffset: original };

  topic.checkPublish();
  checkWellFormed(batch, service.settings.maxMessageSize);
  return { log, baseOffset: term.append(log, batch) };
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
