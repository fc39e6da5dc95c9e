import { clearTimeout, setTimeout } from '@metaq/common/async';
import {
  type CloseOptions,
  ClusterClient,
  type Health,
  healthOf,
  readCloseOptions,
  Tracing,
} from '@metaq/common/client';
import { BufferPool, describeKind, MetaqError, MIB, type Partition } from '@metaq/common/protocol';
import { type Encoding, RecordDraft } from '@metaq/common/records';
import { BrokerSender } from './batching/broker-sender.ts';
import type { MessageKind } from './batching/context.ts';
import { AbortListener } from './batching/results/abort-listener.ts';
import { DeliveryTimeouts } from './batching/results/delivery-timeouts.ts';
import { MessageIdGenerator } from './batching/results/message-id-generator.ts';
import { PendingSends } from './batching/results/pending-sends.ts';
import {
  PromiseCallback,
  type ResultRecipient,
  SendBatchResults,
  type SendCallback,
} from './batching/results/recipients.ts';
import type {
  DelayedMessage,
  DelayedSendOptions,
  DeleteOptions,
  MessageFields,
  OutgoingMessage,
  SendOptions,
  SendResult,
  StagedResult,
  TextLike,
} from './message.ts';
import { valueToStore } from './message-forms.ts';
import { type ProducerOptions, type ProducerSettings, readProducerOptions } from './options.ts';
import { DirectBrokerConnections } from './routing/discovery/direct-broker-connections.ts';
import type { ClusterView } from './routing/discovery/discovery.ts';
import { zooKeeperView } from './routing/discovery/zookeeper-discovery.ts';
import type { TopicRouter } from './routing/topic-router.ts';
import { TopicRouters } from './routing/topic-routers.ts';
import { aborted, closed, refusalOf } from './send-errors.ts';
import {
  dueTimeOf,
  isDelayed,
  readSendOptions,
  type SendSettings,
  tombstoneOptions,
} from './send-options.ts';
import { traceProducer } from './tracing.ts';
import { OpenTransactions, type TransactionOptions } from './transactions/open-transactions.ts';
import type { Transaction } from './transactions/transaction.ts';

const MAX_IDLE_BUFFER_BYTES = 32 * MIB;

/** Resolves once ZooKeeper, or one of `brokers`, has been reached. Brokers and topics are found when they are first needed. */
export async function createProducer(options?: ProducerOptions): Promise<Producer> {
  const settings = readProducerOptions(options);
  const { brokers } = settings;
  const tracing = Tracing.find();
  const cluster = brokers
    ? await DirectBrokerConnections.open(brokers, settings)
    : zooKeeperView(await ClusterClient.open(settings));
  const producer = new Producer(settings, cluster);
  return tracing ? traceProducer(producer, tracing) : producer;
}

/** Sends plain, delayed and transactional messages to any topic. It owns the connections and all unsettled messages. */
export class Producer {
  readonly #cluster: ClusterView;
  readonly #encoding: Encoding;
  readonly #pending: PendingSends;
  readonly #deadlines: DeliveryTimeouts;
  readonly #routers: TopicRouters;
  readonly #transactions: OpenTransactions;
  readonly #aborts = new AbortListener(() => this.#routers.dropAborted());
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(settings: ProducerSettings, cluster: ClusterView) {
    const pending = new PendingSends(settings.maxBufferBytes);
    const senders = new Map<number, BrokerSender>();
    this.#cluster = cluster;
    this.#encoding = settings.encoding;
    this.#pending = pending;
    this.#deadlines = new DeliveryTimeouts(settings.deliveryTimeoutMs, (nowMs) => this.#expire(nowMs));
    this.#routers = new TopicRouters({
      settings,
      cluster,
      pending,
      deadlines: this.#deadlines,
      ids: new MessageIdGenerator(),
      buffers: new BufferPool(Math.min(MAX_IDLE_BUFFER_BYTES, settings.maxBufferBytes)),
      senderFor(brokerId) {
        const sender = senders.get(brokerId) ?? new BrokerSender(cluster, brokerId, settings.logger);
        senders.set(brokerId, sender);
        return sender;
      },
    });
    this.#transactions = new OpenTransactions(settings, {
      cluster,
      pending,
      routers: this.#routers,
      aborts: this.#aborts,
      encoding: settings.encoding,
    });
  }

  /** Resolves once the message is on disk. The message is copied before this returns. Errors are rejections, never throws. */
  send(topic: string, value: unknown, options?: SendOptions): Promise<SendResult>;
  send(topic: string, value: unknown, options: DelayedSendOptions): Promise<StagedResult>;
  /** This repeats the first overload, because `Parameters` and `ReturnType` see only the last one. */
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
    const callback = new PromiseCallback();
    this.#submitFor(callback, topic, value, options);
    return callback.promise;
  }

  /** Sends each message as `send` would. If any fails, it rejects with a `SendBatchError` once all have settled. */
  sendBatch(topic: string, messages: readonly OutgoingMessage[]): Promise<SendResult[]>;
  sendBatch(topic: string, messages: readonly DelayedMessage[]): Promise<StagedResult[]>;
  /** This repeats the first overload, because `Parameters` and `ReturnType` see only the last one. */
  sendBatch(topic: string, messages: readonly OutgoingMessage[]): Promise<SendResult[]>;
  sendBatch(topic: string, messages: readonly DelayedMessage[]): Promise<StagedResult[]> {
    if (!Array.isArray(messages)) {
      const text = `The messages of sendBatch must be an array, not ${describeKind(messages)}.`;
      return Promise.reject(new MetaqError('INVALID_OPTION', text, { outcome: 'not-written' }));
    }
    const count = messages.length;
    const results = new SendBatchResults(count);
    for (let index = 0; index < count; index++) {
      let message = messages[index] as SendSettings & { value?: unknown };
      try {
        message = readSendOptions('sendBatch', message);
        results.callIndex = index;
        if (isOrdinary(message)) this.#submit(topic, message.value, message, results);
        else this.#submitFor(results.callbackAt(index), topic, message.value, message);
      } catch (error) {
        results.put(index, refusalOf(error, ownId(message)));
      }
    }
    return results.promise;
  }

  /** Sends a tombstone: a message with no value, which says that `key` is deleted. */
  async delete(topic: string, key: TextLike, options?: DeleteOptions): Promise<SendResult> {
    return this.send(topic, null, tombstoneOptions(key, options));
  }

  /** Runs `work` in a transaction, which commits when `work` returns and aborts when it throws. Resolves to its result. */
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

  /** Resolves to the cluster's prepared transactions, whichever producer prepared them, the oldest first. */
  async prepared(): Promise<Transaction[]> {
    if (this.#closing) throw closed();
    return this.#transactions.prepared();
  }

  /** Resolves to the topic's partitions that can be written to now, sorted by broker id and then by index. */
  async partitions(topic: string): Promise<Partition[]> {
    return this.#routerOf(topic).partitions();
  }

  /** Resolves when few sends are unsettled. A loop that does not await each send awaits this instead. */
  ready(): Promise<void> {
    return this.#pending.ready();
  }

  /** Waits for the sends that are unsettled now, and rejects if any of them fails. */
  flush(): Promise<void> {
    return this.#pending.flush();
  }

  health(): Health {
    if (this.#closing) return healthOf([{ reason: closed().message }]);
    const ofTopics = this.#routers.all.flatMap((router) => router.problems());
    return healthOf([...this.#cluster.problems(), ...ofTopics]);
  }

  /** Refuses new sends, aborts open transactions, waits for unsettled sends and disconnects. Rejects if any send failed. */
  async close(options?: CloseOptions): Promise<void> {
    this.#closing ??= this.#close(readCloseOptions(options).timeoutMs);
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #submitFor(callback: SendCallback, topic: string, value: unknown, options: SendSettings): void {
    const { signal } = options;
    const guarded = signal ? this.#aborts.guard(callback, signal) : callback;
    try {
      if (signal?.aborted) throw aborted(signal);
      if (!isDelayed(options)) return void this.#submit(topic, value, options, guarded);
      const dueMs = dueTimeOf(options);
      const router = this.#routerOf(topic, 'delayed');
      const stored = valueToStore(value, options, this.#encoding, router.maxValueBytes);
      const draft = new RecordDraft(stored, options, router.maxValueBytes);
      draft.dueMs = dueMs;
      router.send(draft, value, options, guarded);
    } catch (error) {
      guarded.settle(refusalOf(error, ownId(options)));
    }
  }

  #submit(
    topic: string,
    value: unknown,
    options: MessageFields | undefined,
    recipient: ResultRecipient | undefined,
  ): Promise<SendResult> | undefined {
    const router = this.#routerOf(topic);
    const stored = valueToStore(value, options, this.#encoding, router.maxValueBytes);
    const draft = RecordDraft.borrow(stored, options, router.maxValueBytes);
    const promise = router.send(draft, value, options, recipient);
    draft.giveBack();
    return promise;
  }

  #routerOf(topic: string, kind: MessageKind = 'plain'): TopicRouter {
    if (this.#closing) throw closed();
    return this.#routers.get(topic, kind);
  }

  #expire(nowMs: number): boolean {
    const routers = this.#routers.all;
    for (const router of routers) router.expire(nowMs);
    return this.#pending.unsettled > 0 || routers.some((router) => router.isWaitedFor);
  }

  async #close(timeoutMs: number): Promise<void> {
    const giveUp = (reason: MetaqError): void => {
      this.#transactions.giveUp(reason);
      this.#routers.close(reason);
    };
    const text = `The producer was closed, and gave up on the message after ${timeoutMs} ms.`;
    const timer = setTimeout(() => giveUp(new MetaqError('CLOSED', text)), timeoutMs);
    // Open transactions are aborted first, so that the flush neither waits for their messages nor reports them.
    const ending = this.#transactions.close(closed(), timeoutMs);
    this.#routers.dropAborted();
    try {
      await this.#pending.flush();
    } finally {
      await ending;
      clearTimeout(timer);
      giveUp(closed());
      this.#deadlines.stop();
      await this.#cluster.close();
    }
  }
}

function isOrdinary(options: SendSettings): boolean {
  return options.signal === undefined && !isDelayed(options);
}

function ownId(options: DelayedSendOptions | undefined): string | undefined {
  return typeof options?.id === 'string' ? options.id : undefined;
}
