import { clearTimeout, setTimeout } from '@metaq/common/async';
import {
  type CloseOptions,
  Cluster,
  type Health,
  healthOf,
  readCloseOptions,
  Tracing,
} from '@metaq/common/client';
import { BufferPool, describeKind, MetaqError, MIB, type Partition } from '@metaq/common/protocol';
import { DelayedDraft, RecordDraft } from '@metaq/common/records';
import type { Context } from './context.ts';
import { dueTimeOf, isDelayed, withoutOffset } from './delay.ts';
import { DirectCluster } from './direct/direct-cluster.ts';
import type {
  DelayedMessage,
  DelayedSendOptions,
  MessageFields,
  OutgoingMessage,
  SendOptions,
  SendResult,
  StagedResult,
} from './message.ts';
import { type ProducerOptions, type ProducerSettings, readProducerOptions } from './options.ts';
import { Routers } from './routing/routers.ts';
import type { TopicRouter } from './routing/topic-router.ts';
import { readSendOptions, type SendSettings } from './send-options.ts';
import { AbortWatch } from './settling/abort-watch.ts';
import { BatchResults, type Recipient } from './settling/batch-results.ts';
import { Deadlines } from './settling/deadlines.ts';
import { aborted, closed, refusalOf } from './settling/failures.ts';
import { Ledger } from './settling/ledger.ts';
import { MessageIds } from './settling/message-ids.ts';
import { PromiseWaiter, type Waiter } from './settling/waiter.ts';
import { traceProducer } from './tracing.ts';
import type { Transaction } from './transactions/transaction.ts';
import { type TransactionOptions, Transactions } from './transactions/transactions.ts';

const MAX_IDLE_BUFFER_BYTES = 32 * MIB;

/** Resolves once ZooKeeper, or one of `brokers`, has been reached. Brokers and topics are found when they are first needed. */
export async function createProducer(options?: ProducerOptions): Promise<Producer> {
  const settings = readProducerOptions(options);
  const { brokers } = settings;
  const tracing = Tracing.find();
  const producer = new Producer(
    settings,
    await (brokers ? DirectCluster.open(brokers, settings) : Cluster.open(settings)),
  );
  return tracing ? traceProducer(producer, tracing) : producer;
}

export class Producer {
  readonly #context: Context;
  readonly #routers: Routers;
  readonly #transactions: Transactions;
  readonly #aborts = new AbortWatch(() => {
    for (const router of this.#routers.all) router.dropAborted();
  });
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(settings: ProducerSettings, cluster: Context['cluster']) {
    this.#context = {
      settings,
      cluster,
      ledger: new Ledger(settings.maxBufferBytes),
      deadlines: new Deadlines(settings.deliveryTimeoutMs, (nowMs) => this.#expire(nowMs)),
      ids: new MessageIds(),
      buffers: new BufferPool(Math.min(MAX_IDLE_BUFFER_BYTES, settings.maxBufferBytes)),
      isDelayed: false,
      senders: new Map(),
    };
    this.#routers = new Routers(this.#context);
    this.#transactions = new Transactions(this.#context, (topic) => this.#routers.plain(topic));
  }

  /** Resolves once the message is on disk. It is copied before this returns, and this never throws. */
  send(topic: string, value: unknown, options?: SendOptions): Promise<SendResult>;
  send(topic: string, value: unknown, options: DelayedSendOptions): Promise<StagedResult>;
  /** The first form again, since `Parameters` and `ReturnType` see only the last. */
  send(topic: string, value: unknown, options?: SendOptions): Promise<SendResult>;
  send(topic: string, value: unknown, given?: DelayedSendOptions): Promise<StagedResult> {
    let options: SendSettings | undefined;
    try {
      if (given !== undefined && given !== null) options = readSendOptions('send', given);
      if (options === undefined || isOrdinary(options))
        return this.#submit(topic, value, options, undefined) as Promise<SendResult>;
    } catch (error) {
      return Promise.reject(refusalOf(error, ownId(options ?? given)));
    }
    const waiter = new PromiseWaiter();
    this.#submitFor(waiter, topic, value, options);
    return waiter.promise;
  }

  /** Sends each message as `send` would. If any fails, it rejects, once all have settled, with a `SendBatchError`. */
  sendBatch(topic: string, messages: readonly OutgoingMessage[]): Promise<SendResult[]>;
  sendBatch(topic: string, messages: readonly DelayedMessage[]): Promise<StagedResult[]>;
  /** The first form again, as for `send`. */
  sendBatch(topic: string, messages: readonly OutgoingMessage[]): Promise<SendResult[]>;
  sendBatch(topic: string, messages: readonly DelayedMessage[]): Promise<StagedResult[]> {
    if (!Array.isArray(messages)) {
      const text = `The messages of sendBatch must be an array, not ${describeKind(messages)}.`;
      return Promise.reject(new MetaqError('INVALID_OPTION', text, { outcome: 'not-written' }));
    }
    const count = messages.length;
    const results = new BatchResults(count);
    for (let index = 0; index < count; index++) {
      let message = messages[index] as SendSettings & { value?: unknown };
      try {
        message = readSendOptions('sendBatch', message);
        results.place = index;
        if (isOrdinary(message)) this.#submit(topic, message.value, message, results);
        else this.#submitFor(results.waiterAt(index), topic, message.value, message);
      } catch (error) {
        results.put(index, refusalOf(error, ownId(message)));
      }
    }
    return results.promise;
  }

  /** Commits when `work` returns, and aborts when it throws. Resolves to what it returned. */
  async transaction<T>(work: (tx: Transaction) => T | Promise<T>, options?: TransactionOptions): Promise<T> {
    if (typeof work !== 'function') {
      const text = `transaction takes a function, not ${describeKind(work)}. To get one to commit yourself, call begin.`;
      throw new MetaqError('INVALID_OPTION', text, { outcome: 'not-written' });
    }
    return (await this.begin(options)).run(work);
  }

  /** Opens a transaction, which the caller must commit, prepare or abort. */
  async begin(options?: TransactionOptions): Promise<Transaction> {
    if (this.#closing) throw closed();
    return this.#transactions.begin(options);
  }

  /** The cluster's prepared transactions, whoever prepared them, the oldest first. */
  async prepared(): Promise<Transaction[]> {
    if (this.#closing) throw closed();
    return this.#transactions.prepared();
  }

  /** The topic's partitions that can be written to now, sorted by broker id and then by index. */
  async partitions(topic: string): Promise<Partition[]> {
    return this.#routerOf(topic).partitions();
  }

  /** Resolves when few sends are unsettled. A loop that does not await each send awaits this instead. */
  ready(): Promise<void> {
    return this.#context.ledger.ready();
  }

  /** Waits for the sends that are unsettled now, and rejects if any of them fails. */
  flush(): Promise<void> {
    return this.#context.ledger.flush();
  }

  health(): Health {
    if (this.#closing) return healthOf([{ reason: closed().message }]);
    const ofTopics = this.#routers.all.flatMap((router) => router.problems());
    return healthOf([...this.#context.cluster.problems(), ...ofTopics]);
  }

  /** Refuses new sends, aborts open transactions, waits for the unsettled ones and disconnects. It rejects if any of those failed. */
  async close(options?: CloseOptions): Promise<void> {
    this.#closing ??= this.#close(readCloseOptions(options).timeoutMs);
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #submitFor(waiter: Waiter, topic: string, value: unknown, options: SendSettings): void {
    const { signal } = options;
    const guarded = signal ? this.#aborts.guard(waiter, signal) : waiter;
    try {
      if (signal?.aborted) throw aborted(signal);
      if (isDelayed(options)) this.#submitDelayed(topic, value, options, guarded);
      else this.#submit(topic, value, options, guarded);
    } catch (error) {
      guarded.settle(refusalOf(error, ownId(options)));
    }
  }

  #submit(
    topic: string,
    value: unknown,
    options: MessageFields | undefined,
    recipient: Recipient | undefined,
  ): Promise<SendResult> | undefined {
    const router = this.#routerOf(topic);
    const draft = RecordDraft.borrow(value, options, router.maxValueBytes);
    const promise = router.send(draft, value, options, recipient);
    draft.giveBack();
    return promise;
  }

  #submitDelayed(topic: string, value: unknown, options: SendSettings, waiter: Waiter): void {
    if (this.#closing) throw closed();
    const dueMs = dueTimeOf(options);
    const router = this.#routers.delayed(topic);
    const draft = new DelayedDraft(dueMs, value, options, router.maxValueBytes);
    router.send(draft, value, options, withoutOffset(waiter));
  }

  #routerOf(topic: string): TopicRouter {
    if (this.#closing) throw closed();
    return this.#routers.plain(topic);
  }

  #expire(nowMs: number): boolean {
    const routers = this.#routers.all;
    for (const router of routers) router.expire(nowMs);
    this.#transactions.expire(nowMs);
    return this.#context.ledger.unsettled > 0 || routers.some((router) => router.isWaitedFor);
  }

  async #close(timeoutMs: number): Promise<void> {
    const { cluster, deadlines, ledger } = this.#context;
    const giveUp = (reason: MetaqError): void => {
      this.#transactions.giveUp(reason);
      this.#routers.close(reason);
    };
    const timer = setTimeout(
      () =>
        giveUp(
          new MetaqError(
            'CLOSED',
            `The producer was closed, and gave up on the message after ${timeoutMs} ms.`,
          ),
        ),
      timeoutMs,
    );
    // First, so that the sends of an open transaction are not waited for.
    const ending = this.#transactions.close(closed(), timeoutMs);
    try {
      await ledger.flush();
    } finally {
      await ending;
      clearTimeout(timer);
      giveUp(closed());
      deadlines.stop();
      await cluster.close();
    }
  }
}

function isOrdinary(options: SendSettings): boolean {
  return options.signal === undefined && !isDelayed(options);
}

function ownId(options: DelayedSendOptions | undefined): string | undefined {
  return typeof options?.id === 'string' ? options.id : undefined;
}
