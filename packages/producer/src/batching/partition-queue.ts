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
import type { Context } from '../context.ts';
import { DirectCluster } from '../direct/direct-cluster.ts';
import type { SendResult } from '../message.ts';
import type { HeldSend } from '../routing/held-sends.ts';
import type { Recipient } from '../settling/batch-results.ts';
import type { Deadline } from '../settling/deadlines.ts';
import { mayBeStaleRoute, overtaken } from '../settling/failures.ts';
import { BrokerSender } from './broker-sender.ts';
import { FULL_RECORDS_BYTES, KEYED, type Lane, MOVABLE, OutgoingBatch } from './outgoing-batch.ts';

/** What a queue needs of its topic. */
export interface QueueTopic {
  readonly id: number;
  readonly localIds: ReadonlyMap<number, number> | undefined;
  /** The sequence number of a new queue's first batch. */
  readonly firstSequence: number;
  keyGenerationFor(partition: Partition): number | undefined;
  /** Takes a keyed message back, to be routed anew. */
  takeBack(send: HeldSend): void;
  /** The partition has sealed, and takes no more of the keyed batches that it has been getting. */
  onKeysMoved(partition: Partition): void;
  onKeysExpired(keys: ReadonlySet<string>): void;
  /** Batches have left the partition's queue. */
  onSettled(partition: Partition): void;
  /** The queue has paused or resumed, or may have batches to give away. */
  review(): void;
}

const FIRST_PAUSE_MS = 20;
const MAX_PAUSE_MS = 1000;
/** A deadline that falls during a retry waits this long for its answer, which may make the outcome certain. */
const LAST_ANSWER_MS = 1000;

/** Of a movable batch, which another broker can still take. */
const MAX_STALE_ATTEMPTS = 3;

/**
 * One partition's batches, in order. The broker takes each sequence once and only in turn, so after any failure
 * the queue lets all its requests end, and then sends every awaited batch again from the lowest.
 */
export class PartitionQueue {
  readonly partition: Partition;
  readonly brokerId: number;
  readonly #index: number;
  readonly #context: Context;
  readonly #topic: QueueTopic;
  readonly #sender: BrokerSender;
  /** By lane, the waiting batch that still takes messages. */
  readonly #open: (OutgoingBatch | undefined)[] = [undefined, undefined, undefined];
  /** Those that have never left for this partition. */
  #waiting: OutgoingBatch[] = [];
  /** Those that have, by rising sequence. */
  #awaited: OutgoingBatch[] = [];
  #nextSequence: number;
  #inFlight = 0;
  #isRewinding = false;
  #lastBatchBytes = 0;
  #pause: NodeJS.Timeout | undefined;
  /** Since the last acknowledgement. */
  #pauses = 0;
  #refusal: MetaqError | undefined;
  /** A batch fell into doubt while a replica stood by. It may lead alone by now, and still has the answer. */
  #awaitsTakeover = false;

  constructor(context: Context, topic: QueueTopic, partition: Partition) {
    const { brokerId, index } = parsePartition(partition);
    this.partition = partition;
    this.brokerId = brokerId;
    this.#index = index;
    this.#context = context;
    this.#topic = topic;
    this.#nextSequence = topic.firstSequence;
    this.#sender = context.senders.get(brokerId) ?? new BrokerSender(context, brokerId);
    context.senders.set(brokerId, this.#sender);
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

  /** Why nothing is being stored here, if a reason is known. */
  get trouble(): MetaqError | undefined {
    return this.#sender.outage ?? (this.#pause || !this.isEmpty ? this.#refusal : undefined);
  }

  /** Whether a movable batch is open here, with room for `draft`. */
  isFilling(draft: RecordDraft): boolean {
    return this.#open[MOVABLE]?.hasRoomFor(draft) ?? false;
  }

  /** Returns the message's promise, unless it comes with a recipient. */
  append(
    lane: Lane,
    draft: RecordDraft,
    number: number,
    deadline: Deadline,
    recipient: Recipient | undefined,
  ): Promise<SendResult> | undefined {
    let batch = this.#open[lane];
    if (batch === undefined || !batch.accepts(draft, number, deadline)) {
      batch = new OutgoingBatch(this.#context, {
        lane,
        generation: lane === KEYED ? this.#topic.keyGenerationFor(this.partition) : undefined,
        deadline,
        firstNumber: number,
        capacityBytes: Math.max(draft.bytes, this.#expectedBytes(batch, draft)),
      });
      this.#open[lane] = batch;
      this.#waiting.push(batch);
      this.#sender.wake(this);
    }
    const promise = batch.add(draft, number, recipient);
    this.#sender.noteBytes(draft.bytes);
    return promise;
  }

  /** Takes over a batch from another partition. */
  adopt(batch: OutgoingBatch): void {
    batch.sequence = undefined;
    this.#waiting.push(batch);
    this.#sender.wake(this);
  }

  /** Hands each batch that may leave this partition to the queue that `targetFor` finds for it, if any. */
  evacuate(targetFor: (batch: OutgoingBatch) => PartitionQueue | undefined): void {
    this.#keepOnly((batch) => {
      const target = this.#mayMove(batch) ? targetFor(batch) : undefined;
      target?.adopt(batch);
      return target === undefined;
    });
  }

  /** Gives the topic back the keyed messages that have never left. */
  recallUnsentKeys(): void {
    const unsent = this.#waiting.filter(isKeyed);
    for (const batch of unsent) batch.recall((send) => this.#topic.takeBack(send));
    if (unsent.length > 0) this.#dropSettled();
  }

  /** The batch to send next, if one may leave now. */
  next(maxValueBytes: number): OutgoingBatch | undefined {
    while (this.#pause === undefined && !this.#isRewinding) {
      const lowest = this.#awaited[0]?.sequence ?? this.#nextSequence;
      const batch =
        this.#awaited.find(isAtRest) ??
        (this.#nextSequence - lowest < MAX_AWAITED_BATCHES ? this.#waiting[0] : undefined);
      if (!batch?.isEditableFor(this.partition)) return batch;
      batch.withdrawLargerThan(maxValueBytes);
      batch.dropAborted(this.partition);
      if (!batch.isSettled) return batch;
      this.#dropSettled();
    }
    return undefined;
  }

  /** Notes that the batch which `next` gave is leaving, and returns what to send. */
  depart(batch: OutgoingBatch): [header: Buffer, records: Buffer] {
    if (batch.sequence === undefined) {
      batch.sequence = this.#nextSequence++;
      this.#waiting.shift();
      this.#awaited.push(batch);
      if (this.#open[batch.lane] === batch) this.#open[batch.lane] = undefined;
      this.#lastBatchBytes = batch.bytes;
    }
    batch.isInFlight = true;
    batch.departures++;
    batch.wasFirst = this.#awaited[0] === batch;
    this.#inFlight++;
    return batch.encode(batch.sequence, this.#awaited[0]?.sequence ?? batch.sequence);
  }

  /** Takes the base offset of a batch that had left, or the reason why there is none. */
  answer(batch: OutgoingBatch, result: number | MetaqError): void {
    batch.land();
    if (typeof result !== 'number') this.#onFailure(batch, result);
    else {
      this.#pauses = 0;
      this.#refusal = undefined;
      this.#awaitsTakeover = false;
      if (!batch.isSettled) batch.acknowledge(this.partition, result);
    }
    const place = batch.isSettled ? this.#awaited.indexOf(batch) : -1;
    if (place === 0) this.#awaited.shift();
    else if (place > 0) this.#awaited.splice(place, 1);
    if (place >= 0) this.#topic.onSettled(this.partition);
    if (--this.#inFlight === 0) this.#isRewinding = false;
    this.wake();
  }

  wake(): void {
    if (this.#waiting.length > 0 || this.#awaited.some(isAtRest)) this.#sender.wake(this);
  }

  /** Fails what is overdue, and with it whatever has the same keys and has not left. */
  expire(nowMs: number): void {
    if (this.isEmpty) return;
    const overdue = this.#batches().filter((batch) => giveUpAtMs(batch) <= nowMs);
    if (overdue.length === 0) return;
    const cause = this.trouble ?? `Broker ${this.brokerId} has not answered.`;
    const reason = this.#context.deadlines.expired(cause);
    const keys = new Set<string>();
    for (const batch of overdue) {
      if (batch.lane !== MOVABLE) batch.collectKeys(keys);
      batch.fail(reason);
    }
    if (keys.size > 0) this.#topic.onKeysExpired(keys);
    const overtaking = overtaken();
    for (const batch of keys.size > 0 ? this.#batches() : []) {
      if (!batch.isSettled && batch.isEditableFor(this.partition)) batch.withdrawKeys(keys, overtaking);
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
    // A broker looks for a duplicate first, so this also settles any doubt about earlier attempts.
    if (error.code === 'KEYS_MOVED') {
      batch.recall((send) => this.#topic.takeBack(send));
      this.#topic.onKeysMoved(this.partition);
      return;
    }
    if (error.outcome === 'unknown' && !batch.doubts.includes(this.partition)) {
      batch.doubts = [...batch.doubts, this.partition];
    }
    this.#awaitsTakeover ||= batch.doubts.length > 0 && this.#context.cluster.hasStandby(this.brokerId);
    this.#topic.review();
    // The link has its own backoff, and a batch that only followed a refused one says nothing new.
    if (error.code === 'CONNECTION_LOST' || (error.code === 'OUT_OF_SEQUENCE' && !batch.wasFirst)) return;
    batch.failures++;
    const mayFitElsewhere =
      batch.lane === MOVABLE && mayBeStaleRoute(error) && batch.failures < MAX_STALE_ATTEMPTS;
    if (error.retriable || mayFitElsewhere) this.#pauseFor(error);
    else batch.fail(error);
  }

  #pauseFor(refusal: MetaqError): void {
    if (this.#pause) return;
    this.#refusal = refusal;
    this.#sender.report(refusal);
    this.#pause = setTimeout(
      () => {
        this.#pause = undefined;
        this.#topic.review();
      },
      backoffMs(++this.#pauses, FIRST_PAUSE_MS, MAX_PAUSE_MS),
    );
  }

  #mayMove(batch: OutgoingBatch): boolean {
    if (batch.lane !== MOVABLE || batch.isInFlight) return false;
    if (!batch.doubts.includes(this.partition)) return true;
    const { cluster } = this.#context;
    if (this.#awaitsTakeover || (cluster instanceof DirectCluster && cluster.isSearchingFor(this.brokerId)))
      return false;
    // A broker that still answers gets one more chance to say that it has the batch.
    const isPastAsking = this.#sender.outage !== undefined || batch.failures > 1;
    return this.#context.settings.onUnknown === 'reroute' && isPastAsking;
  }

  /** A new batch will probably be like the one before it. A large message says nothing of the next. */
  #expectedBytes(previous: OutgoingBatch | undefined, draft: RecordDraft): number {
    const bytes = previous?.bytes ?? this.#lastBatchBytes;
    return bytes > FULL_RECORDS_BYTES || 2 * draft.bytes > FULL_RECORDS_BYTES ? 0 : bytes;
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
    this.#waiting = this.#waiting.filter((batch) => {
      if (stays(batch)) return true;
      if (this.#open[batch.lane] === batch) this.#open[batch.lane] = undefined;
      return false;
    });
  }
}

function isKeyed(batch: OutgoingBatch): boolean {
  return batch.lane === KEYED;
}

function isAtRest(batch: OutgoingBatch): boolean {
  return !batch.isInFlight;
}

function giveUpAtMs({ deadline, isInFlight, departures }: OutgoingBatch): number {
  return deadline.atMs + (isInFlight && departures > 1 ? LAST_ANSWER_MS : 0);
}
