import {
  MetaqError,
  type PartitionRef,
  type ReplyOf,
  toWireError,
  type WireError,
} from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { Principal } from '../security/principal.ts';
import { checkIntact, checkWellFormed } from './batch-check.ts';
import { originalOf } from './duplicates.ts';
import type { Service } from './service.ts';

/** A refusal counts only once the seal that caused it is committed: until then, another leader may have the batch. */
interface Placing extends BatchLocation {
  refusal?: WireError;
}

/** One request's batches, each for the partition at the same place. */
export interface Delivery {
  who: Principal;
  partitions: PartitionRef[];
  batches: Batch[];
  /** What the inspector found wrong. Every compressed batch must have been through it. */
  faults?: ReadonlyMap<Batch, unknown>;
  /** For retries, why their originals could not be read. */
  damage?: ReadonlyMap<Batch, unknown>;
}

/** Appends each batch or refuses it, and answers once they are committed. The batches are not kept. */
export function produce(
  service: Service,
  delivery: Delivery,
  answer: (reply: ReplyOf<'produce'>) => void,
): void {
  const { counters } = service;
  const startMs = performance.now();
  const { who, partitions, batches } = delivery;
  const isStaging = batches.some(({ kind }) => kind === 'staging');
  const placings = batches.map((batch, entry): Placing | WireError => {
    try {
      return place(service, who, partitions[entry] as PartitionRef, batch, delivery);
    } catch (error) {
      return toWireError(service.asFailure(error));
    }
  });
  counters.append.add(performance.now() - startMs);

  const settle = (problem?: MetaqError): void => {
    const results = placings.map((placing) => {
      if (!('log' in placing)) return placing;
      const isInDoubt = problem && placing.baseOffset >= placing.log.highWatermark;
      const refusal = isInDoubt ? toWireError(problem) : placing.refusal;
      return refusal ? counters.refused(refusal) : placing.baseOffset;
    });
    if (places.length > 0 && !problem) counters.acknowledge.add(performance.now() - startMs);
    if (isStaging) service.staging.afterRoom(() => answer({ results }));
    else answer({ results });
  };
  const places = placings.filter((placing) => 'log' in placing);
  if (places.length > 0) service.replication.leaderEpoch.afterCommit(places, settle);
  else settle();
}

function place(
  service: Service,
  who: Principal,
  partition: PartitionRef,
  batch: Batch,
  { faults, damage }: Delivery,
): Placing {
  const [topicId, index] = partition;
  const { leaderEpoch } = service.replication;
  const topic = service.topics.withPartition(topicId, index);
  const log = topic.log(index);
  const target: PartitionRef = [topic.stored.storedId, index];
  checkIntact(batch);
  // Before any other refusal: a producer takes a refusal to mean that the batch is not in the log.
  const original = originalOf(service, partition, batch);
  if (original && damage?.has(batch)) throw damage.get(batch);
  if (original) return original;

  who.checkPublish(topic.stored.name);
  topic.checkPublish();
  if (faults?.has(batch)) throw faults.get(batch);
  checkWellFormed(batch, service.settings.maxMessageSize);
  const { generation } = batch.extensions;
  // Keyed batches are taken until the seal, which is what tells their producers where else to go.
  if (generation === undefined) topic.checkNotDrained();
  const seal = log.seals.against(generation);
  if (seal) {
    const message = `Partition ${log.key} has given keys to generation ${seal[0]}, and the batch is of ${generation}.`;
    return { log, baseOffset: seal[1], refusal: { code: 'KEYS_MOVED', message } };
  }
  const placed =
    batch.kind === 'staging'
      ? service.staging.add(batch, batch.records, target)
      : { log, baseOffset: leaderEpoch.append(log, batch) };
  service.counters.received(topic.stored.storedId, batch.recordCount, batch.bytes.length);
  return placed;
}

export function splitBatches(body: Buffer, count: number): Batch[] {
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
