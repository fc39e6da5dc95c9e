import { clearTimeout, setTimeout } from '@metaq/common/async';
import {
  type Acknowledgement,
  TRANSACTIONAL_OFFSETS,
  type TransactionalOffsets,
  type TransactionCoordinator,
  type TransactionOutcome,
} from '@metaq/common/client';
import { hasCode, MetaqError, type Partition, quote } from '@metaq/common/protocol';
import type { PendingSends } from '../batching/results/pending-sends.ts';
import type { DeleteOptions, MessageFields, SendOptions, StagedResult, TextLike } from '../message.ts';
import type { ClusterView } from '../routing/discovery/discovery.ts';
import { aborted, failureOf, refusalOf } from '../send-errors.ts';
import { isDelayed, readSendOptions, tombstoneOptions } from '../send-options.ts';
import { type SendPipeline, TransactionSends } from './transaction-sends.ts';

/** What a transaction needs of its producer. */
export interface TransactionOwner extends SendPipeline {
  readonly cluster: ClusterView;
  readonly pending: PendingSends;
  /** Makes the producer's `close` wait for `work`. */
  track<T>(work: Promise<T>): Promise<T>;
  /** Reports that the transaction can no longer be aborted by closing the producer. */
  onClosed(transaction: Transaction): void;
}

type Consumed = { [TRANSACTIONAL_OFFSETS]?: TransactionalOffsets } | undefined;

export type TransactionState =
  'open' | 'preparing' | 'prepared' | 'committing' | 'committed' | 'aborting' | 'aborted';

/** A set of messages and consumer offsets, on any topics and brokers, that take effect together or not at all. */
export class Transaction {
  /** The id that was given to `begin`, or else a random one. */
  readonly id: string;
  readonly #owner: TransactionOwner;
  readonly #coordinator: TransactionCoordinator;
  readonly #sends: TransactionSends;
  readonly #acknowledgements = new Set<Acknowledgement>();
  readonly #timer: NodeJS.Timeout | undefined;
  #state: TransactionState;
  /** What each of the transaction's brokers answered to its commit. */
  #releases: { offset?: number }[] = [];
  /** Why the transaction was aborted, unless the caller aborted it. */
  #failure: { reason: MetaqError; aborting: Promise<void> } | undefined;

  /** @internal */
  constructor(owner: TransactionOwner, coordinator: TransactionCoordinator, chosenTimeoutMs = 0) {
    const { id, state, timeoutMs } = coordinator.node;
    this.id = id;
    this.#owner = owner;
    this.#coordinator = coordinator;
    this.#state = state;
    this.#sends = new TransactionSends(owner, coordinator.token, chosenTimeoutMs, (error) =>
      this.fail(error),
    );
    if (state !== 'open') return;
    const text = `The transaction ${quote(id)} was aborted at its timeout of ${timeoutMs} ms.`;
    this.#timer = setTimeout(
      () => this.fail(new MetaqError('TRANSACTION_TIMED_OUT', text)),
      timeoutMs,
    ).unref();
  }

  get state(): TransactionState {
    return this.#state;
  }

  /** Resolves once the message is staged. A failed send aborts the transaction, so this need not be awaited. */
  send(topic: string, value: unknown, options?: SendOptions): Promise<StagedResult> {
    try {
      this.#check('open');
    } catch (error) {
      return this.#failure ? reported(error as MetaqError) : Promise.reject(error);
    }
    try {
      return this.#sends.add(topic, value, options == null ? undefined : readTransactional(options));
    } catch (error) {
      return this.#refuse(error);
    }
  }

  /** Works like `send`, for a tombstone: a message with no value, which says that `key` is deleted. */
  delete(topic: string, key: TextLike, options?: DeleteOptions): Promise<StagedResult> {
    try {
      return this.send(topic, null, tombstoneOptions(key, options));
    } catch (error) {
      return this.#refuse(error);
    }
  }

  /** Makes the commit move the consumer group's offset past `message`. Call it for each message of a batch. */
  ack(message: { readonly offset: number }): void {
    try {
      this.#check('open');
      const offsets = offsetsOf(message, this.#owner.cluster);
      this.#acknowledgements.add(offsets.acknowledge(message.offset, this.#sends));
    } catch (error) {
      (message as Consumed)?.[TRANSACTIONAL_OFFSETS]?.forfeit(message.offset);
      if (this.#state === 'open') this.fail(refusalOf(error));
      throw error;
    }
  }

  /** Stages all messages, so that any producer can commit the transaction later. A prepared transaction never times out. */
  async prepare(): Promise<void> {
    this.#check('open');
    if (this.#acknowledgements.size > 0) {
      const text =
        'A transaction with tx.ack cannot be prepared: it would block its partition until it ended.';
      throw new MetaqError('INVALID_OPTION', text, { outcome: 'not-written' });
    }
    this.#state = 'preparing';
    await this.#owner.track(this.#prepare());
  }

  /** Resolves once the messages are in their partitions. If the error's outcome is `not-written`, none ever will be. */
  async commit(): Promise<void> {
    this.#check('open', 'prepared');
    const wasPrepared = this.#state === 'prepared';
    this.#state = 'committing';
    await this.#owner.track(this.#commit(wasPrepared));
  }

  /** @internal Commits, and resolves to the base offset in each partition that got its broker's only batch, if known. */
  async commitAndLocate(): Promise<Map<Partition, number>> {
    await this.commit();
    const offsets = this.#coordinator.node.brokers.flatMap((brokerId, index) => {
      const [partition, offset] = [this.#sends.onlyBatchOn(brokerId), this.#releases[index]?.offset];
      return partition === undefined || offset === undefined ? [] : [[partition, offset] as const];
    });
    return new Map(offsets);
  }

  /** Discards the transaction's messages. If a failure has aborted it already, this only waits for that abort. */
  async abort(): Promise<void> {
    if (this.#failure) return this.#failure.aborting;
    this.#check('open', 'prepared');
    if (this.#state === 'open')
      return this.#abandon(new MetaqError('ABORTED', `The transaction ${quote(this.id)} was aborted.`));
    this.#state = 'aborting';
    await this.#owner.track(this.#whilePrepared(this.#coordinator.abort()));
    this.#state = 'aborted';
  }

  /** Aborts the transaction if it is still open. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#state === 'open') await this.abort();
  }

  /** @internal Runs `work` and then commits, or aborts if it throws. `work` may also end the transaction itself. */
  async run<T>(work: (transaction: Transaction) => T | Promise<T>): Promise<T> {
    try {
      const result = await work(this);
      if (this.#state === 'open' || this.#failure) await this.commit();
      return result;
    } finally {
      await this[Symbol.asyncDispose]();
    }
  }

  /** @internal Aborts the transaction, and makes later calls reject with `reason`. It must not race the write of a commit. */
  fail(reason: MetaqError): void {
    if (this.#state !== 'aborted') this.#failure = { reason, aborting: this.#abandon(reason) };
  }

  async #prepare(): Promise<void> {
    await this.#drain();
    try {
      await this.#coordinator.advance('prepared', this.#sends.staged);
      this.#state = 'prepared';
    } catch (error) {
      this.fail(error as MetaqError);
      throw error;
    }
  }

  async #commit(wasPrepared: boolean): Promise<void> {
    // Keyed messages enter their partitions at the commit, so the producer's earlier plain sends must settle first. Other
    // transactions' messages are not awaited, because they may be waiting for this transaction to end.
    if (this.#sends.hasKeys) await this.#owner.pending.flush({ includesTransactions: false }).catch(() => {});
    if (wasPrepared) await this.#whilePrepared(this.#coordinator.advance('committed'));
    else await this.#decide();
    this.#state = 'committed';
    this.#releases = await this.#coordinator.deliver();
    void this.#owner.track(this.#coordinator.forget());
  }

  async #decide(): Promise<void> {
    await this.#drain();
    try {
      // All the partitions' commit queues are joined at once, so that two transactions have the same order in each of them.
      const offsets = await Promise.all(Array.from(this.#acknowledgements, (ack) => ack.takeTurn()));
      await this.#coordinator.advance('committed', this.#sends.staged, offsets.flat());
    } catch (error) {
      throw await this.#explain(error as MetaqError);
    }
    await this.#endAcknowledgements('committed');
  }

  /** Finds out as much as possible about a commit that failed, and returns the error for the caller. */
  async #explain(error: MetaqError): Promise<MetaqError> {
    const outcome = error.outcome === 'unknown' ? await this.#endAcknowledgements('unknown') : 'aborted';
    if (outcome === 'aborted') {
      this.fail(error);
      return failureOf(error, 'not-written');
    }
    const isCommitted = outcome === 'committed';
    const code = isCommitted ? 'COMMIT_PENDING' : 'COMMIT_UNKNOWN';
    const text = isCommitted
      ? `The transaction ${quote(this.id)} is committed, so do not send it again. The brokers finish it.`
      : `The transaction ${quote(this.id)} may be committed or aborted, and is whole either way.`;
    this.#state = isCommitted ? 'committed' : 'committing';
    if (hasCode(error, code)) return error;
    return new MetaqError(code, `${text} ${error.message}`, { outcome: 'unknown', cause: error });
  }

  /** Waits until all messages are staged. From then on, only the write to ZooKeeper decides the transaction. */
  async #drain(): Promise<void> {
    await this.#sends.drained();
    if (this.#failure) throw failureOf(this.#failure.reason, 'not-written');
    this.#leaveOpen();
  }

  /** If the step fails, the transaction stays prepared, so that the step can be tried again. */
  async #whilePrepared(step: Promise<void>): Promise<void> {
    try {
      await step;
    } catch (error) {
      this.#state = 'prepared';
      throw error;
    }
  }

  /** Only its producer can commit an open transaction, so the abort holds even if ZooKeeper cannot be told. */
  async #abandon(reason: MetaqError): Promise<void> {
    this.#state = 'aborted';
    this.#leaveOpen();
    this.#sends.abort(reason);
    const removal = this.#coordinator.abort([...this.#sends.contactedBrokers]).catch(() => {});
    await this.#owner.track(Promise.all([removal, this.#endAcknowledgements('aborted')]));
  }

  #leaveOpen(): void {
    clearTimeout(this.#timer);
    this.#owner.onClosed(this);
  }

  /** The offsets and the transaction's node are written atomically, so any one partition's offset reveals the outcome. */
  async #endAcknowledgements(outcome: TransactionOutcome): Promise<TransactionOutcome> {
    const ending = Array.from(this.#acknowledgements, (ack) => ack.end(outcome));
    this.#acknowledgements.clear();
    return (await Promise.all(ending)).find((known) => known !== 'unknown') ?? outcome;
  }

  /** A message that is refused aborts the transaction, whose commit then reports the reason. */
  #refuse(error: unknown): Promise<StagedResult> {
    const reason = refusalOf(error);
    this.fail(reason);
    return reported(reason);
  }

  #check(...states: TransactionState[]): void {
    if (states.includes(this.#state)) return;
    if (this.#failure) throw failureOf(this.#failure.reason, 'not-written');
    throw new MetaqError('TRANSACTION_ENDED', `The transaction ${quote(this.id)} is ${this.#state}.`, {
      outcome: 'not-written',
    });
  }
}

function readTransactional(given: SendOptions): MessageFields {
  const options = readSendOptions('send', given);
  if (options.signal?.aborted) throw aborted(options.signal);
  if (!isDelayed(options)) return options;
  throw new MetaqError(
    'INVALID_OPTION',
    'A transaction cannot hold a delayed message. Use producer.send for it.',
  );
}

function offsetsOf(message: unknown, cluster: ClusterView): TransactionalOffsets {
  const offsets = (message as Consumed)?.[TRANSACTIONAL_OFFSETS];
  if (!offsets)
    throw new MetaqError('INVALID_OPTION', 'tx.ack takes a message as a consumer gave it, and not a copy.');
  if (offsets.clusterId === cluster.withZooKeeper('tx.ack').routes.clusterId) return offsets;
  throw new MetaqError(
    'INVALID_OPTION',
    'tx.ack takes only messages from the cluster that the producer writes to.',
  );
}

/** Returns a rejection that is marked as handled, because `commit` reports the same error. */
function reported(error: MetaqError): Promise<never> {
  const rejection = Promise.reject(error);
  rejection.catch(() => {});
  return rejection;
}
