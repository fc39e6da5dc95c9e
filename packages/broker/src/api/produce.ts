import { FULL_BATCH_BYTES, MetaqError, type PartitionRef } from '@metaq/common/protocol';
import { type Batch, needsUpgrade, toVersion1, unpackBatch } from '@metaq/common/records';
import { markerBatch } from '../log/marker-batch.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { Principal } from '../security/principal.ts';
import type { Staging } from '../staging/staging.ts';
import { type CheckedBatch, checkContent, checkIntact, checkWellFormed } from './batch-check.ts';
import { CompressedBatchChecker } from './compressed-batch-checker.ts';
import { checkReadable, findOriginal } from './duplicates.ts';
import type { ApiOptions } from './options.ts';
import { ProducerIdAllocator } from './producer-ids.ts';

/** One batch of a produce request, and what `ProduceApi` has found out about it. */
export interface ProducedBatch extends CheckedBatch {
  partition: PartitionRef;
  /** For a Kafka producer's batch, whether an earlier one could still be on its way to a former leader. */
  mayOvertake?: boolean;
  /** The reason why the batch's compressed records are not valid. */
  contentError?: unknown;
  /** If the batch is a retry, the reason why its original cannot be read. */
  originalError?: unknown;
  /** The start offset of the batch's partition, when the batch arrived there. */
  logStartOffset?: number;
}

/** Receives, for each batch of a request, its base offset or the reason why it was refused. */
export type ProduceCallback = (results: (number | MetaqError)[]) => void;

/** A result that may be sent once the batch or seal at `baseOffset` is committed. */
interface PendingResult extends BatchLocation {
  refusal?: MetaqError;
}

/** Checks the batches that producers send, appends them to their logs, and answers once they are committed. */
export class ProduceApi {
  readonly producerIds: ProducerIdAllocator;
  readonly #options: ApiOptions;
  readonly #checker = new CompressedBatchChecker();

  constructor(options: ApiOptions) {
    this.#options = options;
    this.producerIds = new ProducerIdAllocator(options);
  }

  /** Whether a drain has come so far that the broker takes no more batches. */
  get isDrained(): boolean {
    return ['closed', 'retired'].includes(this.#options.topics.drain.stage);
  }

  /** Throws if this broker does not host the partition. */
  maxMessageBytesIn(partition: PartitionRef): number {
    return this.#options.topics.withPartition(...partition).maxMessageBytes;
  }

  /** A compressed batch or a retry must go through `prepare` before `append`. Any other needs no asynchronous work. */
  needsPreparing(produced: ProducedBatch): boolean {
    return produced.batch.codec !== 'none' || this.#suspectedOriginal(produced) !== undefined;
  }

  /** Makes the checks that take time, and records their errors for `append` to report. */
  async prepare(batches: readonly ProducedBatch[], isCancelled: () => boolean): Promise<void> {
    const { settings } = this.#options;
    for (const produced of batches) {
      if (produced.batch.codec === 'none' || isCancelled()) continue;
      try {
        const maxMessageBytes = this.maxMessageBytesIn(produced.partition);
        // A low limit on a topic's messages does not limit how many of them a batch may hold.
        const maxUnpackedBytes = Math.max(maxMessageBytes, settings.maxMessageSize) + FULL_BATCH_BYTES;
        const limits = { maxMessageBytes, maxUnpackedBytes };
        Object.assign(produced, await this.#checker.check(produced.batch, limits));
      } catch (error) {
        produced.contentError = error;
      }
    }
    for (const produced of batches) {
      const original = this.#suspectedOriginal(produced);
      if (original) produced.originalError = await checkReadable(original).catch((error) => error);
    }
  }

  /** Appends or refuses each batch, and calls `done` once. The memory of the batches may be reused when this returns. */
  append(principal: Principal, batches: readonly ProducedBatch[], done: ProduceCallback): void {
    const { replication, staging, counters, errors } = this.#options;
    const startMs = performance.now();
    const isStaging = batches.some(({ batch }) => batch.kind === 'staging');
    const outcomes = batches.map((produced) => {
      try {
        return this.#appendBatch(principal, produced);
      } catch (error) {
        return errors.refuse(error);
      }
    });
    counters.append.add(performance.now() - startMs);

    const pending = outcomes.filter((outcome) => 'log' in outcome);
    const answer = (problem?: MetaqError): void => {
      const results = outcomes.map((outcome) => {
        if (!('log' in outcome)) return outcome;
        const isInDoubt = problem && outcome.baseOffset >= outcome.log.highWatermark;
        const refusal = isInDoubt ? problem : outcome.refusal;
        return refusal ? errors.refuse(refusal) : outcome.baseOffset;
      });
      if (pending.length > 0 && !problem) counters.acknowledge.add(performance.now() - startMs);
      if (isStaging) staging.afterRoom(() => done(results));
      else done(results);
    };
    if (pending.length > 0) replication.leaderEpoch.afterCommit(pending, answer);
    else answer();
  }

  /** Applies the commit or abort that ZooKeeper has recorded. The user must be allowed to publish to all its topics. */
  endTransaction(principal: Principal, ending: Parameters<Staging['end']>[0]): ReturnType<Staging['end']> {
    const { staging, topics } = this.#options;
    if (!principal.isAdmin) {
      const staged = staging.topicsOf(ending.token);
      for (const { name, storedId } of topics.catalog) if (staged.has(storedId)) principal.checkPublish(name);
    }
    return staging.end(ending);
  }

  #appendBatch(principal: Principal, produced: ProducedBatch): PendingResult {
    const { replication, topics, staging, counters } = this.#options;
    const { batch, partition, contentError, originalError } = produced;
    const [topicId, index] = partition;
    const { leaderEpoch } = replication;
    const topic = topics.withPartition(topicId, index);
    const log = topic.log(index);
    produced.logStartOffset = log.startOffset;
    checkIntact(batch);
    // A retry is recognized before any other refusal, because a producer takes a refusal to mean that nothing was written.
    const original = findOriginal(staging, topic, index, batch);
    if (original && originalError) throw originalError;
    if (original) return original;

    principal.checkPublish(topic.stored.name);
    topic.checkPublish();
    if (contentError) throw contentError;
    checkWellFormed(batch);
    if (batch.codec === 'none')
      Object.assign(produced, checkContent(batch, batch.records, topic.maxMessageBytes));
    const { generation } = batch.extensions;
    // A draining broker takes keyed batches until the partition is sealed, since the seal tells producers where to go.
    if (generation === undefined) topic.checkNotDrained();
    const refused = refusalBySeal(log, generation);
    if (refused) return refused;

    if (produced.mayOvertake && replication.hasPeers) checkKnownProducer(log, batch);
    const { storedId } = topic.stored;
    const stored = replication.needsVersion1 ? forOldReplicas(batch) : produced.batch;
    const span = topic.firstOffsetOf(index) - log.endOffset;
    if (span > 0) leaderEpoch.append(log, markerBatch('gap', { span, reason: 'damage' }));
    const appended =
      batch.kind === 'staging'
        ? staging.add(stored, [storedId, index])
        : { log, baseOffset: leaderEpoch.append(log, stored) };
    counters.countIn(storedId, batch.recordCount, batch.bytes.length);
    return appended;
  }

  /** Errors are ignored here, because `append` meets them again and reports them. */
  #suspectedOriginal({ partition: [topicId, index], batch }: ProducedBatch): BatchLocation | undefined {
    const { staging, topics } = this.#options;
    try {
      return findOriginal(staging, topics.withPartition(topicId, index), index, batch);
    } catch {
      return undefined;
    }
  }
}

/**
 * A Kafka producer may send its second batch to a new leader while its first is on its way to the former one, and it
 * then looks like a producer that has been forgotten. After a refusal, either kind sends its batches again in order.
 */
function checkKnownProducer(log: PartitionLog, batch: Batch): void {
  if (log.producers.knowsKafkaProducer(batch.producerId)) return;
  const text = `Partition ${log.key} lacks this producer's earlier batches, which another replica may have been sent.`;
  throw new MetaqError('NOT_ENOUGH_REPLICAS', text);
}

/** Returns a checked batch in version 1. A replica of 0.1.0 could not recognize the retries of a Kafka producer. */
function forOldReplicas(batch: Batch): Batch {
  const reader = 'A replica of this broker';
  if (batch.isFromKafka) throw needsUpgrade("what Kafka's producers send", reader);
  return batch.version === 1 ? batch : (toVersion1(unpackBatch(batch), reader)[0] as Batch);
}

/**
 * Refuses a batch whose keys have moved to other partitions. The refusal waits until the seal that marks the move is
 * committed, because until then another leader may have accepted the batch.
 */
function refusalBySeal(log: PartitionLog, generation: number | undefined): PendingResult | undefined {
  const seal = log.seals.against(generation);
  if (!seal) return undefined;
  const text = `Partition ${log.key} has given keys to generation ${seal[0]}, and the batch is of generation ${generation}.`;
  return { log, baseOffset: seal[1], refusal: new MetaqError('KEYS_MOVED', text) };
}
