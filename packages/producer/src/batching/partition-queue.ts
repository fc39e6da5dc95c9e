import { clearTimeout, setTimeout } from '@metaq/common/async';
import {
  backoffMs,
  MAX_AWAITED_BATCHES,
  type MetaqError,
  type Partition,
  type PartitionRef,
  parsePartition,
} from '@metaq/common/protocol';
import type { RecordDraft } from '@metaq/common/records';
import type { SendResult } from '../message.ts';
import { explainTransactionRefusal, mayBeStaleRoute, overtaken } from '../send-errors.ts';
import type { BatchSource, BrokerSender } from './broker-sender.ts';
import type { BatchingContext, BatchTransaction } from './context.ts';
import {
  FULL_RECORDS_BYTES,
  KEYED,
  MOVABLE,
  OutgoingBatch,
  type Placement,
  type UnbatchedSend,
} from './outgoing-batch.ts';
import type { Deadline } from './results/delivery-timeouts.ts';
import type { ResultRecipient } from './results/recipients.ts';

/** What a partition queue needs of its topic's router. */
export interface QueueOwner {
  readonly id: number;
  readonly localIds: ReadonlyMap<number, number> | undefined;
  /** The topic's own limits on a message, by broker id. They take the place of the brokers' limits. */
  readonly messageLimits: ReadonlyMap<number, number | undefined> | undefined;
  /** The sequence number of a new queue's first batch. */
  readonly firstSequence: number;
  keyGenerationFor(partition: Partition): number | undefined;
  /** Takes a keyed message back, to route it again. */
  takeBack(send: UnbatchedSend): void;
  /** Reports that the partition has sealed, and refuses keyed batches of the generation that it has been getting. */
  onKeysMoved(partition: Partition): void;
  onKeysExpired(keys: ReadonlySet<string>): void;
  /** Reports that batches of the partition have been acknowledged, have failed or have been taken back. */
  onSettled(partition: Partition): void;
  /** Reports that the queue has paused or resumed, or may have batches to move to another partition. */
  scheduleUpdate(): void;
}

const FIRST_PAUSE_MS = 20;
const MAX_PAUSE_MS = 1000;
const POSTPONEMENT_MS = 100;
/** A deadline that passes during a retry is extended by this much, since the answer may make the outcome certain. */
const LAST_ANSWER_MS = 1000;

/** How often an unkeyed batch is tried after refusals that suggest a stale route. Another broker may accept it. */
const MAX_STALE_ATTEMPTS = 3;

/**
 * Owns one partition's unsettled batches and their sequence numbers. The broker accepts each sequence number once and
 * only in order, so after any failure the queue waits for all its requests to end, and resends from the lowest.
 */
export class PartitionQueue implements BatchSource {
  readonly partition: Partition;
  readonly brokerId: number;
  readonly #index: number;
  readonly #context: BatchingContext;
  readonly #topic: QueueOwner;
  readonly #sender: BrokerSender;
  /** The transactions whose batches are skipped until `#postponement` fires, because the partition is about to seal. */
  readonly #postponed = new Set<BatchTransaction | undefined>();
  #postponement: NodeJS.Timeout | undefined;
  /** The batches that have no sequence number yet, in the order in which they will be sent. */
  #waiting: OutgoingBatch[] = [];
  /** The batches that have been sent and are not acknowledged, by rising sequence number. */
  #awaited: OutgoingBatch[] = [];
  #nextSequence: number;
  #inFlight = 0;
  #isRewinding = false;
  #lastBatchBytes = 0;
  #pause: NodeJS.Timeout | undefined;
  /** How many times the queue has paused since the last acknowledgement. */
  #pauses = 0;
  #refusal: MetaqError | undefined;

  constructor(context: BatchingContext, topic: QueueOwner, partition: Partition, sender: BrokerSender) {
    const { brokerId, index } = parsePartition(partition);
    this.partition = partition;
    this.brokerId = brokerId;
    this.#index = index;
    this.#context = context;
    this.#topic = topic;
    this.#nextSequence = topic.firstSequence;
    this.#sender = sender;
  }

  get ref(): PartitionRef {
    return [this.#topic.localIds?.get(this.brokerId) ?? this.#topic.id, this.#index];
  }

  get isEmpty(): boolean {
    return this.#waiting.length === 0 && this.#awaited.length === 0;
  }

  get nextSequence(): number {
    return this.#nextSequence;
  }

  get hasKeyedBatches(): boolean {
    return this.#awaited.some(isKeyed) || this.#waiting.some(isKeyed);
  }

  get isAvailable(): boolean {
    return this.#pause === undefined && this.#sender.outage === undefined;
  }

  /** The reason why the partition is storing nothing, if one is known. */
  get problem(): MetaqError | undefined {
    return this.#sender.outage ?? (this.#pause || !this.isEmpty ? this.#refusal : undefined);
  }

  /** Whether an unsent batch of unkeyed messages has room for `draft`. */
  isFilling(draft: RecordDraft): boolean {
    return this.#waiting.findLast(({ placement }) => placement === MOVABLE)?.hasRoomFor(draft) ?? false;
  }

  /** Adds a message to a batch and returns its promise, or undefined if `recipient` takes its outcome. */
  append(
    placement: Placement,
    draft: RecordDraft,
    number: number,
    deadline: Deadline,
    recipient: ResultRecipient | undefined,
    transaction: BatchTransaction | undefined,
  ): Promise<SendResult> | undefined {
    let batch = this.#lastWaiting(placement, transaction);
    if (batch === undefined || !batch.accepts(draft, number, deadline)) {
      batch = new OutgoingBatch(this.#context, {
        placement,
        transaction,
        generation: placement === KEYED ? this.#topic.keyGenerationFor(this.partition) : undefined,
        deadline,
        firstNumber: number,
        capacityBytes: Math.max(draft.bytes, this.#expectedBytes(batch, draft)),
      });
      this.#waiting.push(batch);
      this.#sender.wake(this);
    }
    const promise = batch.add(draft, number, recipient);
    // Sending early would split a transaction's batches, and a broker pays much more for each batch that it stages.
    if (!transaction) this.#sender.noteBytes(draft.bytes);
    return promise;
  }

  /** Takes over a batch from another partition. */
  adopt(batch: OutgoingBatch): void {
    batch.sequence = undefined;
    this.#waiting.push(batch);
    this.#sender.wake(this);
  }

  /** Moves each batch that may change partitions to the queue that `targetFor` returns for it, if there is one. */
  moveBatches(targetFor: (batch: OutgoingBatch) => PartitionQueue | undefined): void {
    this.#keepOnly((batch) => {
      const target = this.#mayMove(batch) ? targetFor(batch) : undefined;
      target?.adopt(batch);
      return target === undefined;
    });
  }

  /** Returns the unsent keyed messages to the router, to be routed again. */
  recallUnsentKeys(): void {
    const unsent = this.#waiting.filter(isKeyed);
    // A postponed batch may be stored already. The broker must then answer for these batches, in their order.
    if (unsent.some(({ maybeStoredIn }) => maybeStoredIn.length > 0)) return;
    for (const batch of unsent) batch.recall((send) => this.#topic.takeBack(send));
    if (unsent.length > 0) this.#dropSettled();
  }

  next(maxValueBytes: number): OutgoingBatch | undefined {
    while (this.#pause === undefined && !this.#isRewinding) {
      const lowest = this.#awaited[0]?.sequence ?? this.#nextSequence;
      const batch =
        this.#awaited.find(needsResending) ??
        (this.#nextSequence - lowest < MAX_AWAITED_BATCHES
          ? this.#waiting.find(({ transaction }) => !this.#postponed.has(transaction))
          : undefined);
      if (!batch?.isEditableFor(this.partition)) return batch;
      batch.failLargerThan(this.#topic.messageLimits?.get(this.brokerId) ?? maxValueBytes);
      batch.dropAborted(this.partition);
      if (!batch.isSettled) return batch;
      this.#dropSettled();
    }
    return undefined;
  }

  startSending(batch: OutgoingBatch): [header: Buffer, records: Buffer] {
    if (batch.sequence === undefined) {
      batch.sequence = this.#nextSequence++;
      this.#waiting.splice(this.#waiting.indexOf(batch), 1);
      this.#awaited.push(batch);
      this.#lastBatchBytes = batch.bytes;
    }
    batch.isInFlight = true;
    batch.attempts++;
    batch.wasFirst = this.#awaited[0] === batch;
    this.#inFlight++;
    return batch.encode(this.brokerId, batch.sequence, this.#awaited[0]?.sequence ?? batch.sequence);
  }

  answer(batch: OutgoingBatch, result: number | MetaqError): void {
    batch.onRequestEnded();
    if (typeof result !== 'number') this.#onFailure(batch, result);
    else {
      this.#pauses = 0;
      this.#refusal = undefined;
      if (!batch.isSettled) batch.acknowledge(this.partition, result);
    }
    const index = batch.isSettled ? this.#awaited.indexOf(batch) : -1;
    if (index === 0) this.#awaited.shift();
    else if (index > 0) this.#awaited.splice(index, 1);
    if (index >= 0) this.#topic.onSettled(this.partition);
    if (--this.#inFlight === 0) {
      this.#isRewinding = false;
      if (this.#postponed.size > 0) this.#requeuePostponed();
    }
    this.wake();
  }

  wake(): void {
    if (this.#waiting.length > 0 || this.#awaited.some(needsResending)) this.#sender.wake(this);
  }

  /** Fails the batches that are past their deadline, and the unsent messages with the same keys, to keep key order. */
  expire(nowMs: number): void {
    if (this.isEmpty) return;
    const overdue = this.#batches().filter((batch) => giveUpAtMs(batch) <= nowMs);
    if (overdue.length === 0) return;
    const cause = this.problem ?? `Broker ${this.brokerId} has not answered.`;
    const reason = this.#context.deadlines.expired(cause);
    const keys = new Set<string>();
    for (const batch of overdue) {
      if (batch.placement !== MOVABLE && !batch.transaction) batch.collectKeys(keys);
      batch.fail(reason);
    }
    if (keys.size > 0) this.#topic.onKeysExpired(keys);
    const overtaking = overtaken();
    for (const batch of keys.size > 0 ? this.#batches() : []) {
      if (!batch.isSettled && batch.isEditableFor(this.partition)) batch.failKeys(keys, overtaking);
    }
    this.#dropSettled();
    this.wake();
  }

  dropAborted(): void {
    for (const batch of this.#batches()) batch.dropAborted(this.partition);
    this.#dropSettled();
    this.wake();
  }

  close(reason: MetaqError): void {
    clearTimeout(this.#pause);
    clearTimeout(this.#postponement);
    this.failAll(reason);
  }

  failAll(reason: MetaqError): void {
    if (this.isEmpty) return;
    for (const batch of this.#batches()) batch.fail(reason);
    this.#dropSettled();
  }

  #onFailure(batch: OutgoingBatch, error: MetaqError): void {
    this.#isRewinding = true;
    if (batch.isSettled) return;
    // A broker checks for a duplicate before it checks the seal, so this refusal proves that no attempt was stored.
    if (error.code === 'KEYS_MOVED') {
      batch.recall((send) => this.#topic.takeBack(send));
      this.#topic.onKeysMoved(this.partition);
      return;
    }
    if (error.code === 'SEAL_PENDING') {
      this.#refusal = error;
      this.#postponed.add(batch.transaction);
      return;
    }
    if (error.outcome === 'unknown' && !batch.maybeStoredIn.includes(this.partition)) {
      batch.maybeStoredIn = [...batch.maybeStoredIn, this.partition];
    }
    batch.awaitsTakeover ||=
      batch.maybeStoredIn.includes(this.partition) && this.#context.cluster.hasStandby(this.brokerId);
    this.#topic.scheduleUpdate();
    // No pause is needed: reconnecting has its own backoff, and a batch behind a refused one is always out of sequence.
    if (error.code === 'CONNECTION_LOST' || (error.code === 'OUT_OF_SEQUENCE' && !batch.wasFirst)) return;
    batch.failures++;
    const mayFitElsewhere =
      batch.placement === MOVABLE && mayBeStaleRoute(error) && batch.failures < MAX_STALE_ATTEMPTS;
    if (error.retriable || mayFitElsewhere) this.#pauseFor(error);
    else batch.fail(batch.transaction ? explainTransactionRefusal(error, this.brokerId) : error);
  }

  /**
   * A broker that is about to seal refuses new transactions until the older ones have ended, and those may have batches
   * behind theirs in this queue. So the refused batches give up their sequence numbers, and go to the back with the
   * rest of their transactions. At the front, enough of them would take up every attempt, and the seal would never come.
   */
  #requeuePostponed(): void {
    const isPostponed = ({ transaction }: OutgoingBatch): boolean => this.#postponed.has(transaction);
    const refused = this.#batches().filter(isPostponed);
    for (const batch of refused) batch.sequence = undefined;
    this.#keepOnly((batch) => !isPostponed(batch));
    this.#waiting = this.#waiting.concat(refused);
    this.#postponement ??= setTimeout(() => {
      this.#postponement = undefined;
      this.#postponed.clear();
      this.wake();
    }, POSTPONEMENT_MS);
  }

  #pauseFor(refusal: MetaqError): void {
    if (this.#pause) return;
    this.#refusal = refusal;
    this.#sender.report(refusal);
    const pauseMs = backoffMs(++this.#pauses, FIRST_PAUSE_MS, MAX_PAUSE_MS);
    this.#pause = setTimeout(() => {
      this.#pause = undefined;
      this.#topic.scheduleUpdate();
    }, pauseMs);
  }

  #mayMove(batch: OutgoingBatch): boolean {
    if (batch.placement !== MOVABLE || batch.isInFlight) return false;
    if (!batch.maybeStoredIn.includes(this.partition)) return true;
    const { cluster, kind, settings } = this.#context;
    // A delayed or transactional message must be delivered once only, so it waits for the broker that may have it.
    if (kind !== 'plain' || batch.awaitsTakeover || cluster.isSearchingFor(this.brokerId)) return false;
    // A broker that is still connected gets one more attempt, which tells whether it has the batch.
    const hasGivenUpAsking = this.#sender.outage !== undefined || batch.failures > 1;
    return settings.onUnknown === 'reroute' && hasGivenUpAsking;
  }

  /** Guesses a new batch's size from the previous one. Large messages and long queues of small batches get no spare room. */
  #expectedBytes(previous: OutgoingBatch | undefined, draft: RecordDraft): number {
    const bytes = previous?.bytes ?? (this.#waiting.length < MAX_AWAITED_BATCHES ? this.#lastBatchBytes : 0);
    return bytes > FULL_RECORDS_BYTES || 2 * draft.bytes > FULL_RECORDS_BYTES ? 0 : bytes;
  }

  #lastWaiting(placement: Placement, transaction: BatchTransaction | undefined): OutgoingBatch | undefined {
    for (let index = this.#waiting.length - 1; index >= 0; index--) {
      const batch = this.#waiting[index] as OutgoingBatch;
      if (batch.placement === placement && batch.transaction === transaction) return batch;
    }
    return undefined;
  }

  #batches(): OutgoingBatch[] {
    return this.#awaited.concat(this.#waiting);
  }

  #dropSettled(): void {
    this.#keepOnly(({ isSettled }) => !isSettled);
    this.#topic.onSettled(this.partition);
  }

  #keepOnly(stays: (batch: OutgoingBatch) => boolean): void {
    this.#awaited = this.#awaited.filter(stays);
    this.#waiting = this.#waiting.filter(stays);
  }
}

function isKeyed(batch: OutgoingBatch): boolean {
  return batch.placement === KEYED;
}

function needsResending(batch: OutgoingBatch): boolean {
  return !batch.isInFlight;
}

function giveUpAtMs({ deadline, isInFlight, attempts }: OutgoingBatch): number {
  return deadline.atMs + (isInFlight && attempts > 1 ? LAST_ANSWER_MS : 0);
}
