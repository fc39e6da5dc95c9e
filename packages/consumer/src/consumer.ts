import { EventEmitter, once } from 'node:events';
import { clearTimeout, nextTurn, setTimeout, sleep } from '@metaq/common/async';
import {
  type CloseOptions,
  Cluster,
  type Health,
  healthOf,
  isEmpty,
  readCloseOptions,
  type TopicRoute,
} from '@metaq/common/client';
import { MetaqError, messageOf, type Partition, quote } from '@metaq/common/protocol';
import { allEnded } from './all-ended.ts';
import { checkAdmission, openTopic } from './brokers/requests.ts';
import { findTarget, notHeld, readSeekTarget, type SeekTarget } from './brokers/seek-target.ts';
import { proposeStart, StartingPoint } from './brokers/starting-point.ts';
import { readDeliveryOptions } from './delivery-options.ts';
import { type EventArguments, Events } from './events.ts';
import type { Tags } from './group/group-config.ts';
import { checkConcurrency, readTags, type TagOptions } from './group/options.ts';
import type { BatchHandler, Handler, Job } from './handlers/handler.ts';
import { traceJob } from './handlers/tracing.ts';
import type { Message } from './messages/message.ts';
import {
  type BatchOptions,
  type ConsumerOptions,
  type ConsumerSettings,
  checkHandler,
  readBatchOptions,
  readConsumerOptions,
  readIteratorOptions,
  readSubscribeOptions,
  readTopics,
  type SubscribeOptions,
} from './options.ts';
import { MessageIterator } from './partition/message-iterator.ts';
import { checkPauseScope } from './pauses.ts';
import { describeMissingTopic, Rebalancer } from './rebalancer.ts';
import { MemberReporter } from './reporting/member-reporter.ts';
import { Dispatchers } from './runner-factory.ts';
import type { Delivery } from './subscription.ts';
import type { TopicPartition } from './topic-partition.ts';

type Topics = string | readonly string[];

/** Nothing shows whether `close` was called from inside a loop over `messages`, so it waits only this long for one. */
const LOOP_GRACE_MS = 1000;
/** Finished work still gets this long to be committed when `close` has run out of time. */
const LAST_COMMIT_MS = 1000;

/** Resolves once it is connected to ZooKeeper. It joins its group with the first subscription. */
export async function createConsumer(options?: ConsumerOptions): Promise<Consumer> {
  const settings = readConsumerOptions(options);
  const scope = settings.group === undefined ? null : [settings.group, options?.onlyTopic ?? []].flat();
  return new Consumer(await Cluster.open(settings, scope), settings);
}

export class Consumer extends EventEmitter<EventArguments> implements AsyncDisposable {
  readonly #cluster: Cluster;
  readonly #settings: ConsumerSettings;
  readonly #events: Events;
  readonly #dispatchers: Dispatchers;
  readonly #rebalancer: Rebalancer;
  readonly #reporter: MemberReporter | undefined;
  /** Each topic that is subscribed or about to be. */
  readonly #deliveries = new Map<string, Delivery>();
  readonly #iterators = new Set<MessageIterator>();
  readonly #closeDeadline = new AbortController();
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(cluster: Cluster, settings: ConsumerSettings) {
    super();
    this.#cluster = cluster;
    this.#settings = settings;
    this.#events = new Events(this, settings.logger);
    this.#dispatchers = new Dispatchers(cluster, settings, this.#events, () =>
      this.#rebalancer.ownership.commit(),
    );
    this.#rebalancer = new Rebalancer(cluster, settings, this.#events);
    const { group, consumerId, logger } = settings;
    if (group === undefined) return;
    this.#reporter = new MemberReporter(
      cluster,
      { group, consumerId },
      () => this.#rebalancer.readers(),
      logger,
    );
  }

  /**
   * Calls `handler` for each message: partitions side by side, and by default one at a time within each. A message
   * is finished when its handler returns or resolves. Resolves once the consumer has joined its group.
   */
  async subscribe<T = unknown>(
    topics: Topics,
    handler: Handler<T>,
    options?: SubscribeOptions,
  ): Promise<void> {
    checkHandler(handler);
    await this.#subscribeJob(topics, { handler: handler as Handler }, readSubscribeOptions(options));
  }

  /** Like `subscribe`, but each call gets what has been fetched of one partition. One that keeps failing is split. */
  async subscribeBatches<T = unknown>(
    topics: Topics,
    handler: BatchHandler<T>,
    options?: BatchOptions,
  ): Promise<void> {
    checkHandler(handler);
    const { maxMessages = 1000, ...others } = readBatchOptions(options);
    await this.#subscribeJob(topics, { maxMessages, handler: handler as BatchHandler }, others);
  }

  /** Asking for the next message finishes the last. Leaving the loop ends the subscription, and finishes nothing. */
  messages<T = unknown>(topics: Topics, options?: TagOptions): AsyncIterableIterator<Message<T>> {
    const tags = readTags(readIteratorOptions(options));
    const delivery: Delivery = (reader) => () => iterator.offer(reader);
    const names = this.#reserve(topics, delivery);
    const leave = (): void => {
      this.#iterators.delete(iterator);
      this.#unsubscribe(delivery);
    };
    const iterator = new MessageIterator(this.#dispatchers.turns, leave);
    this.#iterators.add(iterator);
    this.#join(names, tags, delivery).catch((error) => {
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

  /** Starts no more handlers for a partition, a topic or everything. The consumer keeps its partitions. */
  pause(topic?: string, partition?: Partition): void {
    checkPauseScope('pause', topic, partition);
    this.#rebalancer.setPaused(true, topic, partition);
  }

  resume(topic?: string, partition?: Partition): void {
    checkPauseScope('resume', topic, partition);
    this.#rebalancer.setPaused(false, topic, partition);
  }

  /** Goes on from another place in a partition that it reads now. Resolves once the new offset is committed. */
  async seek(topic: string, partition: Partition, to: SeekTarget): Promise<void> {
    const target = readSeekTarget(to);
    if (this.#closing) throw closedError();
    const place = { topic, partition };
    const reader = this.#rebalancer.readerOf(place);
    if (!(await reader?.seek(() => findTarget(this.#cluster, place, target)))) throw notHeld(place);
    await this.#rebalancer.ownership.commit();
    if (reader?.signal.aborted) throw notHeld(place);
  }

  health(): Health {
    if (this.#closing) return healthOf([{ reason: 'The consumer is closed.' }]);
    return healthOf([...this.#cluster.problems(), ...this.#rebalancer.problems()]);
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
      setTimeout(() => this.#abandonLoops(), isEmpty(options?.timeoutMs) ? LOOP_GRACE_MS : timeoutMs),
    ];
    const closed = this.#closing.finally(() => timers.forEach(clearTimeout));
    await nextTurn();
    await (this.#dispatchers.mark.isAwaitingCaller() ? this.#commit() : closed);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #subscribeJob(topics: Topics, job: Job, options: SubscribeOptions): Promise<void> {
    const settings = readDeliveryOptions(options, this.#settings.group, readTopics(topics));
    checkConcurrency(this.#settings.sharing, settings.concurrency);
    const tags = readTags(options);
    const delivery = this.#dispatchers.deliveryOf(traceJob(job, this.#settings.group), settings);
    return this.#join(this.#reserve(topics, delivery), tags, delivery);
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
  async #join(topics: string[], tags: Tags, delivery: Delivery): Promise<void> {
    try {
      // In this order, a subscription that is refused leaves neither its terms nor its starting point behind.
      const routes = await allEnded(topics.map((topic) => this.#survey(topic)));
      await this.#rebalancer.ownership.admit(new Map(topics.map((topic) => [topic, tags])));
      const subscriptions = await allEnded(
        topics.map(async (topic, index) => ({
          topic,
          tags,
          delivery,
          start: await this.#fixStart(topic, routes[index]),
        })),
      );
      if (this.#deliveries.get(topics[0] as string) !== delivery) throw closedError();
      this.#rebalancer.add(subscriptions);
      await this.#rebalancer.ownership.joined();
      await this.#rebalancer.wake();
    } catch (error) {
      this.#unsubscribe(delivery);
      throw this.#closing ? closedError() : error;
    }
  }

  /** Resolves to the topic's route if it existed before this call. */
  async #survey(topic: string): Promise<TopicRoute | undefined> {
    const cluster = this.#cluster;
    const { givenGroup, logger } = this.#settings;
    const existing = await cluster.routes.refresh(topic);
    const route = existing ?? (await openTopic(cluster, topic));
    if (route) await checkAdmission(cluster, route, givenGroup);
    else logger.warn({ topic }, describeMissingTopic(cluster, topic));
    return existing;
  }

  async #fixStart(topic: string, existing: TopicRoute | undefined): Promise<StartingPoint> {
    const cluster = this.#cluster;
    const { from } = this.#settings;
    // All that a topic gets after it was found missing is new, so even 'latest' reads it from its start.
    const node = await this.#rebalancer.ownership.fixStart(topic, () =>
      proposeStart(cluster, existing, from),
    );
    return new StartingPoint(cluster, topic, node, () => this.#rebalancer.wake());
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
    this.#reporter?.close();
    this.#rebalancer.close();
    await Promise.all([this.#cluster.close(), this.#dispatchers.close()]);
  }

  #abandonLoops(): void {
    for (const iterator of this.#iterators) iterator.abandon(closedError());
  }

  async #commit(): Promise<void> {
    const { signal } = this.#closeDeadline;
    const outOfTime = async (): Promise<never> => {
      if (!signal.aborted) await once(signal, 'abort');
      await sleep(LAST_COMMIT_MS, { ref: false });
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
