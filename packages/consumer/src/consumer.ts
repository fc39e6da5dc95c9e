import { once } from 'node:events';
import { setTimeout as delay, setImmediate } from 'node:timers/promises';
import { type CloseOptions, Cluster, type Health, healthOf, readCloseOptions } from '@metaq/common/client';
import { MetaqError, messageOf, quote } from '@metaq/common/protocol';
import { allEnded } from './all-ended.ts';
import {
  type BatchHandler,
  type Handler,
  HandlerLoop,
  type Job,
  type LoopHost,
  takeOne,
  takeUpTo,
} from './delivery/handler-loop.ts';
import { HandlerMark } from './delivery/handler-mark.ts';
import { MessageIterator } from './delivery/message-iterator.ts';
import { Turns } from './delivery/turns.ts';
import { type ConsumerEvents, Events, type Listener } from './events.ts';
import { checkAdmission, openTopic } from './first-contact.ts';
import type { Message } from './message.ts';
import {
  type BatchOptions,
  type ConsumerOptions,
  type ConsumerSettings,
  checkHandler,
  checkNoOptions,
  readBatchOptions,
  readConsumerOptions,
  readTopics,
} from './options.ts';
import { describeMissingTopic, Rebalancer } from './rebalancer.ts';
import { proposeStart, StartingPoint } from './starting-point.ts';
import type { Delivery, Subscription } from './subscription.ts';
import type { TopicPartition } from './topic-partition.ts';

type Topics = string | readonly string[];
type NoOptions = Record<string, never>;

/** Nothing shows whether `close` was called from inside a loop over `messages`, so it waits only this long for one. */
const LOOP_GRACE_MS = 1000;
/** Finished work still gets this long to be committed when `close` has run out of time. */
const LAST_COMMIT_MS = 1000;

/** Resolves once it is connected to ZooKeeper. It joins its group with the first subscription. */
export async function createConsumer(options?: ConsumerOptions): Promise<Consumer> {
  const settings = readConsumerOptions(options);
  return new Consumer(await Cluster.open(settings), settings);
}

export class Consumer implements AsyncDisposable {
  readonly #cluster: Cluster;
  readonly #settings: ConsumerSettings;
  readonly #host: LoopHost;
  readonly #rebalancer: Rebalancer;
  /** Each topic that is subscribed or about to be. */
  readonly #deliveries = new Map<string, Delivery>();
  readonly #iterators = new Set<MessageIterator>();
  readonly #closeDeadline = new AbortController();
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(cluster: Cluster, settings: ConsumerSettings) {
    this.#cluster = cluster;
    this.#settings = settings;
    this.#host = { turns: new Turns(), events: new Events(settings.logger), mark: new HandlerMark() };
    this.#rebalancer = new Rebalancer(cluster, settings, this.#host.events);
  }

  /**
   * Calls `handler` for each message: one at a time within a partition, and partitions side by side. A message
   * is finished when its handler returns or resolves. Resolves once the consumer has joined its group.
   */
  async subscribe<T = unknown>(topics: Topics, handler: Handler<T>, options?: NoOptions): Promise<void> {
    checkNoOptions('subscribe', options);
    await this.#subscribeJob(topics, { take: takeOne, handler: handler as Handler });
  }

  /** Like `subscribe`, but each call gets what has been fetched of one partition. They finish or fail together. */
  async subscribeBatches<T = unknown>(
    topics: Topics,
    handler: BatchHandler<T>,
    options?: BatchOptions,
  ): Promise<void> {
    const { maxMessages } = readBatchOptions(options);
    await this.#subscribeJob(topics, { take: takeUpTo(maxMessages), handler: handler as BatchHandler });
  }

  /** Asking for the next message finishes the last. Leaving the loop ends the subscription, and finishes nothing. */
  messages<T = unknown>(topics: Topics, options?: NoOptions): AsyncIterableIterator<Message<T>> {
    checkNoOptions('messages', options);
    const delivery: Delivery = (reader) => () => iterator.offer(reader);
    const names = this.#reserve(topics, delivery);
    const leave = (): void => {
      this.#iterators.delete(iterator);
      this.#unsubscribe(delivery);
    };
    const iterator = new MessageIterator(this.#host.turns, leave);
    this.#iterators.add(iterator);
    this.#join(names, delivery).catch((error) => {
      iterator.end(error);
      leave();
    });
    return iterator as AsyncIterableIterator<Message<T>>;
  }

  /** Finishes a message from `messages` without asking for the next. It does nothing to one that is not in hand. */
  ack(message: Message): void {
    for (const iterator of this.#iterators) iterator.ack(message);
  }

  /** The partitions that it reads now, sorted. */
  assignment(): TopicPartition[] {
    return this.#rebalancer.assignment();
  }

  health(): Health {
    if (this.#closing) return healthOf([{ reason: 'The consumer is closed.' }]);
    return healthOf([...this.#cluster.problems(), ...this.#rebalancer.problems()]);
  }

  on<Name extends keyof ConsumerEvents>(event: Name, listener: Listener<Name>): this {
    this.#host.events.listen('on', event, listener);
    return this;
  }

  once<Name extends keyof ConsumerEvents>(event: Name, listener: Listener<Name>): this {
    this.#host.events.listen('once', event, listener);
    return this;
  }

  off<Name extends keyof ConsumerEvents>(event: Name, listener: Listener<Name>): this {
    this.#host.events.listen('off', event, listener);
    return this;
  }

  /**
   * Starts no more handlers, waits for those that run, commits and leaves the group. For a handler that awaits
   * it, it resolves once earlier work is committed, and the rest follows when the handlers have returned.
   */
  async close(options?: CloseOptions): Promise<void> {
    const { timeoutMs } = readCloseOptions(options);
    this.#closing ??= this.#shutDown();
    const timers = [
      setTimeout(() => this.#closeDeadline.abort(), timeoutMs),
      setTimeout(() => this.#abandonLoops(), options?.timeoutMs ?? LOOP_GRACE_MS),
    ];
    const closed = this.#closing.finally(() => timers.forEach(clearTimeout));
    await setImmediate();
    await (this.#host.mark.isAwaitingCaller() ? this.#commit() : closed);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #subscribeJob<Work>(topics: Topics, job: Job<Work>): Promise<void> {
    checkHandler(job.handler);
    const delivery: Delivery = (reader) => {
      const loop = new HandlerLoop(reader, job, this.#host);
      return () => loop.wake();
    };
    return this.#join(this.#reserve(topics, delivery), delivery);
  }

  #reserve(topics: Topics, delivery: Delivery): string[] {
    const names = readTopics(topics);
    if (this.#closing) throw closedError();
    const taken = names.find((name) => this.#deliveries.has(name));
    if (taken !== undefined) {
      throw new MetaqError(
        'INVALID_OPTION',
        `This consumer already subscribes to ${quote(taken)}. A second handler needs a consumer of its own.`,
      );
    }
    for (const name of names) this.#deliveries.set(name, delivery);
    return names;
  }

  /** All of the topics or none. */
  async #join(topics: string[], delivery: Delivery): Promise<void> {
    try {
      const subscriptions = await allEnded(topics.map((topic) => this.#prepare(topic, delivery)));
      if (this.#deliveries.get(topics[0] as string) !== delivery) throw closedError();
      this.#rebalancer.add(subscriptions);
      await this.#rebalancer.ownership.joined();
      await this.#rebalancer.wake();
    } catch (error) {
      this.#unsubscribe(delivery);
      throw this.#closing ? closedError() : error;
    }
  }

  async #prepare(topic: string, delivery: Delivery): Promise<Subscription> {
    const cluster = this.#cluster;
    const { group, from, logger } = this.#settings;
    const existing = await cluster.routes.refresh(topic);
    const route = existing ?? (await openTopic(cluster, topic));
    if (route) await checkAdmission(cluster, route, group);
    else logger.warn({ topic }, describeMissingTopic(topic));
    // All that a topic gets after it was found missing is new, so even 'latest' reads it from its start.
    const node = await this.#rebalancer.ownership.fixStart(topic, () =>
      proposeStart(cluster, existing, from),
    );
    return { topic, delivery, start: new StartingPoint(cluster, topic, node, () => this.#rebalancer.wake()) };
  }

  #unsubscribe(delivery: Delivery): void {
    const topics = [...this.#deliveries.keys()].filter((topic) => this.#deliveries.get(topic) === delivery);
    for (const topic of topics) {
      this.#deliveries.delete(topic);
      this.#cluster.routes.unwatch(topic);
    }
    if (topics.length > 0) this.#rebalancer.remove(topics);
  }

  async #shutDown(): Promise<void> {
    // Leaving first lets the others take each partition as soon as its handler has ended.
    for (const delivery of new Set(this.#deliveries.values())) this.#unsubscribe(delivery);
    for (const iterator of this.#iterators) iterator.end();
    // Listeners run from here on, and one that calls `close` must find it under way.
    await Promise.resolve();
    await this.#rebalancer.drain(this.#closeDeadline.signal);
    await this.#commit();
    this.#rebalancer.close();
    await this.#cluster.close();
  }

  #abandonLoops(): void {
    for (const iterator of this.#iterators) iterator.abandon(closedError());
  }

  async #commit(): Promise<void> {
    const { signal } = this.#closeDeadline;
    const outOfTime = async (): Promise<never> => {
      if (!signal.aborted) await once(signal, 'abort');
      await delay(LAST_COMMIT_MS, undefined, { ref: false });
      throw new MetaqError('TIMEOUT', 'ZooKeeper did not answer in time.');
    };
    try {
      await Promise.race([this.#rebalancer.ownership.commit(), outOfTime()]);
    } catch (error) {
      const text = `The last finished work was not committed, and will be delivered again. ${messageOf(error)}`;
      this.#settings.logger.warn({ err: error }, text);
    }
  }
}

function closedError(): MetaqError {
  return new MetaqError('CLOSED', 'The consumer was closed.');
}
