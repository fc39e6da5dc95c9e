import { EventEmitter, once } from 'node:events';
import { allEnded, clearTimeout, nextTurn, setTimeout, sleep } from '@metaq/common/async';
import {
  A_POINT,
  type CloseOptions,
  ClusterClient,
  type Health,
  healthOf,
  isEmpty,
  readCloseOptions,
  readOption,
  type TopicRoute,
} from '@metaq/common/client';
import { MetaqError, messageOf, type Partition, quote } from '@metaq/common/protocol';
import { checkAccess, openTopic } from './brokers/requests.ts';
import { findTarget, notHeld, type SeekTarget } from './brokers/seek-target.ts';
import { proposeStart, StartOffsetResolver } from './brokers/start-offset-resolver.ts';
import { readDeliveryOptions } from './delivery-options.ts';
import { ConsumerEventReporter, type EventArguments } from './events.ts';
import type { Tags } from './group/group-config.ts';
import { checkConcurrency, readTags } from './group/options.ts';
import type { BatchHandler, Handler, SubscriptionHandler } from './handlers/handler.ts';
import { traceHandler } from './handlers/tracing.ts';
import type { Message } from './messages/message.ts';
import {
  type BatchOptions,
  type ConsumerOptions,
  type ConsumerSettings,
  checkHandler,
  type MessagesOptions,
  readBatchOptions,
  readConsumerOptions,
  readMessagesOptions,
  readSubscribeOptions,
  readTopics,
  type SubscribeOptions,
} from './options.ts';
import { MessageIterator } from './partition/message-iterator.ts';
import { PartitionRunnerFactory } from './partition-runner-factory.ts';
import { checkPauseScope } from './pauses.ts';
import { type Delivery, describeMissingTopic, Rebalancer } from './rebalancer.ts';
import { MemberStatusReporter } from './reporting/member-reporter.ts';
import type { TopicPartition } from './topic-partition.ts';

type Topics = string | readonly string[];

/** Nothing shows whether `close` was called from inside a loop over `messages`, so it waits only this long for one. */
const LOOP_GRACE_MS = 1000;
/** Finished work still gets this long to be committed when `close` has run out of time. */
const LAST_COMMIT_MS = 1000;

/** Resolves once the consumer is connected to ZooKeeper. It joins its group with its first subscription. */
export async function createConsumer(options?: ConsumerOptions): Promise<Consumer> {
  const settings = readConsumerOptions(options);
  const scope = settings.group === undefined ? null : [settings.group, options?.onlyTopic ?? []].flat();
  return new Consumer(await ClusterClient.open(settings, scope), settings);
}

/** Reads topics, alone or as a member of a group. It owns the subscriptions, and opens and closes the other parts. */
export class Consumer extends EventEmitter<EventArguments> implements AsyncDisposable {
  readonly #cluster: ClusterClient;
  readonly #settings: ConsumerSettings;
  readonly #events: ConsumerEventReporter;
  readonly #runners: PartitionRunnerFactory;
  readonly #rebalancer: Rebalancer;
  readonly #reporter: MemberStatusReporter | undefined;
  /** The delivery of each topic that is subscribed to, or is about to be. */
  readonly #deliveries = new Map<string, Delivery>();
  readonly #iterators = new Set<MessageIterator>();
  readonly #closeDeadline = new AbortController();
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(cluster: ClusterClient, settings: ConsumerSettings) {
    super();
    this.#cluster = cluster;
    this.#settings = settings;
    this.#events = new ConsumerEventReporter(this, settings.logger);
    this.#runners = new PartitionRunnerFactory(cluster, settings, this.#events, () =>
      this.#rebalancer.ownership.commit(),
    );
    this.#rebalancer = new Rebalancer(cluster, settings, this.#events);
    const { group, consumerId, logger } = settings;
    if (group === undefined) return;
    this.#reporter = new MemberStatusReporter(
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
    await this.#subscribe(topics, { handle: handler as Handler }, readSubscribeOptions(options));
  }

  /**
   * Works like `subscribe`, but each call gets the fetched messages of one partition. A batch that keeps failing is
   * split.
   */
  async subscribeBatches<T = unknown>(
    topics: Topics,
    handler: BatchHandler<T>,
    options?: BatchOptions,
  ): Promise<void> {
    checkHandler(handler);
    const { maxMessages = 1000, ...others } = readBatchOptions(options);
    await this.#subscribe(topics, { maxMessages, handle: handler as BatchHandler }, others);
  }

  /**
   * Returns the messages for a `for await` loop. Asking for the next message finishes the last. Leaving the loop ends
   * the subscription, and does not finish its last message.
   */
  messages<T = unknown>(topics: Topics, given?: MessagesOptions): AsyncIterableIterator<Message<T>> {
    const options = readMessagesOptions(given);
    const tags = readTags(options);
    const delivery: Delivery = {
      clientFor: (reader) => iterator.clientFor(reader),
      encoding: options.encoding,
    };
    const names = this.#reserve(topics, delivery);
    const leave = (): void => {
      this.#iterators.delete(iterator);
      this.#unsubscribe(delivery);
    };
    const iterator = new MessageIterator(this.#runners.slicer, leave);
    this.#iterators.add(iterator);
    this.#join(names, tags, delivery).catch((error) => {
      iterator.end(error);
      leave();
    });
    return iterator as AsyncIterableIterator<Message<T>>;
  }

  /** Finishes the message that a `messages` loop has now, without asking for the next. It ignores any other message. */
  ack(message: Message): void {
    for (const iterator of this.#iterators) iterator.ack(message);
  }

  /** Returns the partitions that the consumer reads now, sorted. */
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

  /** Continues from another offset in a partition that the consumer reads now. Resolves once that offset is committed. */
  async seek(topic: string, partition: Partition, to: SeekTarget): Promise<void> {
    const target = readOption('seek', 'to', A_POINT, to) as SeekTarget;
    if (this.#closing) throw closedError();
    const topicPartition = { topic, partition };
    const reader = this.#rebalancer.readerOf(topicPartition);
    if (!(await reader?.seek(() => findTarget(this.#cluster, topicPartition, target))))
      throw notHeld(topicPartition);
    await this.#rebalancer.ownership.commit();
    if (reader?.signal.aborted) throw notHeld(topicPartition);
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
    await (this.#runners.callers.isAwaitingCaller() ? this.#commit() : closed);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #subscribe(topics: Topics, handler: SubscriptionHandler, options: SubscribeOptions): Promise<void> {
    const settings = readDeliveryOptions(options, this.#settings.group, readTopics(topics));
    checkConcurrency(this.#settings.groupSettings, settings.concurrency);
    const tags = readTags(options);
    const delivery = {
      clientFor: this.#runners.forSubscription(traceHandler(handler, this.#settings.group), settings),
      ackConflict: settings.concurrency > 1 ? 'concurrency above 1' : undefined,
      encoding: options.encoding,
    };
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

  /** Subscribes to all of the topics, or to none if one fails. */
  async #join(topics: string[], tags: Tags, delivery: Delivery): Promise<void> {
    try {
      // In this order, a subscription that is refused leaves neither a group config nor a starting point in ZooKeeper.
      const routes = await allEnded(topics.map((topic) => this.#checkTopic(topic)));
      await this.#rebalancer.ownership.admit(new Map(topics.map((topic) => [topic, tags])));
      const subscriptions = await allEnded(
        topics.map(async (topic, index) => ({
          topic,
          tags,
          delivery,
          start: await this.#commitStart(topic, routes[index]),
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

  /**
   * Checks that the topic may be read, and creates it if it may be. Resolves to its route if it existed before this
   * call.
   */
  async #checkTopic(topic: string): Promise<TopicRoute | undefined> {
    const cluster = this.#cluster;
    const { givenGroup, logger } = this.#settings;
    const existing = await cluster.routes.refresh(topic);
    const route = existing ?? (await openTopic(cluster, topic)).route;
    if (route) await checkAccess(cluster, route, givenGroup);
    else logger.warn({ topic }, describeMissingTopic(cluster, topic));
    return existing;
  }

  async #commitStart(topic: string, existing: TopicRoute | undefined): Promise<StartOffsetResolver> {
    const cluster = this.#cluster;
    const { from } = this.#settings;
    // Every message that reaches a topic after it was found missing is new, so even 'latest' reads it from its start.
    const node = await this.#rebalancer.ownership.commitStart(topic, () =>
      proposeStart(cluster, existing, from),
    );
    return new StartOffsetResolver(cluster, topic, node, () => this.#rebalancer.wake());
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
    // Leaving the group first lets the other members take each partition as soon as its handler has ended.
    for (const delivery of new Set(this.#deliveries.values())) this.#unsubscribe(delivery);
    for (const iterator of this.#iterators) iterator.end();
    // Event listeners may run from here on, and one that calls `close` must find `#closing` set.
    await Promise.resolve();
    await this.#rebalancer.drain(this.#closeDeadline.signal);
    await this.#commit();
    this.#reporter?.close();
    this.#rebalancer.close();
    await Promise.all([this.#cluster.close(), this.#runners.close()]);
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
