import { type Deferred, deferred, performance, queueMicrotask } from '@metaq/common/async';
import type { StagedSummary, TransactionActivity } from '@metaq/common/client';
import { MetaqError, MIB, type Partition, parsePartition } from '@metaq/common/protocol';
import { type Encoding, RecordDraft, type TransactionLabel } from '@metaq/common/records';
import type { BatchTransaction } from '../batching/context.ts';
import type { AbortListener } from '../batching/results/abort-listener.ts';
import { PromiseCallback } from '../batching/results/recipients.ts';
import type { MessageFields, StagedResult } from '../message.ts';
import { valueToStore } from '../message-forms.ts';
import type { TopicRouters } from '../routing/topic-routers.ts';

/** The parts of the producer through which a transaction sends. */
export interface SendPipeline {
  readonly routers: TopicRouters;
  readonly aborts: AbortListener;
  readonly encoding: Encoding;
}

type FailureListener = (reason: MetaqError) => void;

const MAX_TRANSACTION_BYTES = 1024 * MIB;

/** Hands one transaction's messages to the producer's routers, and tracks which are staged and on which brokers. */
export class TransactionSends implements BatchTransaction, TransactionActivity {
  /** The brokers that were sent a batch. An abort tells them all, since one that did not answer may hold its batch. */
  readonly contactedBrokers = new Set<number>();
  /** The partition of each acknowledged batch. A batch that any other broker may hold is never sent elsewhere. */
  readonly #stagedBatches: Partition[] = [];
  failure: MetaqError | undefined;
  hasKeys = false;
  messages = 0;
  firstSentMs = Number.POSITIVE_INFINITY;
  readonly #pipeline: SendPipeline;
  readonly #token: string;
  readonly #timeoutMs: number;
  readonly #onFailure: FailureListener;
  readonly #beganMs = performance.now();
  #stagedMessages = 0;
  #parts = 0;
  #bytes = 0;
  #drained: Deferred<void> | undefined;

  /** `timeoutMs` is the timeout that the caller chose, or 0. `onFailure` must abort the transaction. */
  constructor(pipeline: SendPipeline, token: string, timeoutMs: number, onFailure: FailureListener) {
    this.#pipeline = pipeline;
    this.#token = token;
    this.#timeoutMs = timeoutMs;
    this.#onFailure = onFailure;
  }

  get staged(): StagedSummary {
    const brokers = new Set(this.#stagedBatches.map(brokerOf));
    return { brokers: [...brokers], messages: this.messages };
  }

  /** Returns the partition of the transaction's batch on this broker, if it has exactly one there. */
  onlyBatchOn(brokerId: number): Partition | undefined {
    const partitions = this.#stagedBatches.filter((partition) => brokerOf(partition) === brokerId);
    return partitions.length === 1 ? partitions[0] : undefined;
  }

  /** If this throws, the message was not accepted, and the caller must abort the transaction. */
  add(topic: string, value: unknown, options: MessageFields | undefined): Promise<StagedResult> {
    const router = this.#pipeline.routers.get(topic, 'transactional');
    const stored = valueToStore(value, options, this.#pipeline.encoding, router.maxValueBytes);
    const draft = RecordDraft.borrow(stored, options, router.maxValueBytes);
    this.#bytes += draft.bytes;
    if (this.#bytes > MAX_TRANSACTION_BYTES)
      throw new MetaqError('LIMIT_EXCEEDED', `A transaction may hold ${MAX_TRANSACTION_BYTES} bytes.`);
    if (this.messages++ === 0) this.firstSentMs = performance.now();
    this.hasKeys ||= draft.key !== undefined;
    const own = options?.signal && new PromiseCallback();
    // A signal can fail a send whose batch is in flight, and that batch may still be acknowledged.
    own?.promise.catch(this.#onFailure);
    const guarded = own && this.#pipeline.aborts.guard(own, options.signal as AbortSignal);
    try {
      return router.send(draft, value, options, guarded, this) ?? (own as PromiseCallback).promise;
    } catch (error) {
      guarded?.settle(error as MetaqError);
      throw error;
    } finally {
      draft.giveBack();
    }
  }

  /** Resolves when every message is staged, or the transaction is aborted. No message may be added after this call. */
  async drained(): Promise<void> {
    if (this.failure || this.#stagedMessages === this.messages) return;
    this.#drained ??= deferred();
    await this.#drained.promise;
  }

  /** Has the routers fail the messages that are not staged yet. */
  abort(reason: MetaqError): void {
    this.failure = reason;
    this.#drained?.resolve();
    if (this.#stagedMessages < this.messages) this.#pipeline.aborts.notify();
  }

  nextPart(): number {
    return this.#parts++;
  }

  onSending(brokerId: number, part: number): TransactionLabel {
    this.contactedBrokers.add(brokerId);
    return [this.#token, part, Math.ceil(performance.now() - this.#beganMs), this.#timeoutMs, true];
  }

  onStaged(partition: Partition): void {
    this.#stagedBatches.push(partition);
  }

  onSettled(messages: number, failure: MetaqError | undefined): void {
    if (!failure) this.#stagedMessages += messages;
    // The queue that reports the failure is in the middle of changing its lists, so the abort comes afterwards.
    else if (!this.failure) queueMicrotask(() => this.#onFailure(failure));
    if (this.#stagedMessages === this.messages) this.#drained?.resolve();
  }
}

function brokerOf(partition: Partition): number {
  return parsePartition(partition).brokerId;
}
