import { coalesce, queueMicrotask } from '@metaq/common/async';
import { type HealthProblem, isAccessFailure, type TopicRoute } from '@metaq/common/client';
import {
  MAX_MESSAGE_BYTES,
  MetaqError,
  messageOf,
  type Partition,
  parsePartition,
  quote,
} from '@metaq/common/protocol';
import type { RecordDraft } from '@metaq/common/records';
import type { BrokerSender } from '../batching/broker-sender.ts';
import type { BatchingContext, BatchTransaction } from '../batching/context.ts';
import { KEYED, MOVABLE, NAMED, type Placement, type UnbatchedSend } from '../batching/outgoing-batch.ts';
import { PartitionQueue, type QueueOwner } from '../batching/partition-queue.ts';
import type { Deadline } from '../batching/results/delivery-timeouts.ts';
import { callbackOf, PromiseCallback, type ResultRecipient } from '../batching/results/recipients.ts';
import type { MessageFields, SendResult } from '../message.ts';
import { withTextFields } from '../message-forms.ts';
import { AvailablePartitions } from './available-partitions.ts';
import type { ClusterView, Discovery } from './discovery/discovery.ts';
import { FixedKeyRouting } from './fixed-key-routing.ts';
import { KeyRouting } from './key-routing.ts';
import { UnroutedSends } from './unrouted-sends.ts';

export interface RoutingContext extends BatchingContext {
  readonly cluster: ClusterView;
  /** Returns the one sender for a broker, which all topics and kinds of message share. */
  senderFor(brokerId: number): BrokerSender;
}

/** A call of `partitions` that is waiting for the topic to be found. */
interface PartitionsCall {
  deadline: Deadline;
  resolve(partitions: Partition[]): void;
  reject(error: MetaqError): void;
}

/**
 * Chooses the partition for each message of one topic. It owns the topic's partition queues, and the sends that have no
 * partition yet. Its routes change only in `#update`, which then routes the waiting sends first, so a new send never
 * overtakes a waiting one with the same key or partition.
 */
export class TopicRouter implements QueueOwner {
  id = 0;
  localIds: TopicRoute['localIds'];
  messageLimits: TopicRoute['messageLimits'];
  /** No broker of the topic takes a larger value. */
  maxValueBytes = MAX_MESSAGE_BYTES;
  readonly firstSequence: number;
  /** Call this when anything has changed that may affect where messages go. */
  readonly scheduleUpdate = coalesce(queueMicrotask, () => this.#update());

  readonly #context: RoutingContext;
  readonly #name: string;
  readonly #selector: RoutingContext['settings']['selector'];
  readonly #onUnused: () => void;
  readonly #discovery: Discovery;
  readonly #unrouted: UnroutedSends;
  readonly #available = new AvailablePartitions();
  readonly #queues = new Map<Partition, PartitionQueue>();
  /** An elastic topic's key routing is set up by the first keyed send. */
  #keys: KeyRouting | undefined;
  #fixedKeys: FixedKeyRouting | undefined;
  #partitionsCalls: PartitionsCall[] = [];
  #route: TopicRoute | undefined;
  #writable = new Map<Partition, PartitionQueue>();
  #keyRefusal: MetaqError | undefined;
  /** Why sends are waiting for a partition. */
  #waitReason: string | MetaqError = '';
  #isClosed = false;

  /** `onUnused` is called when the topic does not exist and nothing is unsettled. It should close the router. */
  constructor(context: RoutingContext, name: string, firstSequence: number, onUnused: () => void) {
    this.firstSequence = firstSequence;
    this.#context = context;
    this.#name = name;
    this.#selector = context.settings.selector;
    this.#onUnused = onUnused;
    this.#discovery = context.cluster.discover(name, this.scheduleUpdate);
    this.#unrouted = new UnroutedSends(context);
    this.scheduleUpdate();
  }

  get isWaitedFor(): boolean {
    return !this.#unrouted.isEmpty || this.#partitionsCalls.length > 0;
  }

  /** Whether the router has nothing unsettled, so that closing it would fail nothing. */
  get isIdle(): boolean {
    return !this.isWaitedFor && [...this.#queues.values()].every((queue) => queue.isEmpty);
  }

  /** A sequence number above that of every batch that this router has sent. */
  get nextSequence(): number {
    let next = this.firstSequence;
    for (const queue of this.#queues.values()) next = Math.max(next, queue.nextSequence);
    return next;
  }

  /** Returns the message's promise, or undefined if `recipient` takes its outcome. If it throws, nothing was queued. */
  send(
    draft: RecordDraft,
    value: unknown,
    options: MessageFields | undefined,
    recipient: ResultRecipient | undefined,
    transaction?: BatchTransaction,
  ): Promise<SendResult> | undefined {
    const placement = this.#placementOf(draft, options);
    const queue = this.#choose(placement, draft, value, options);
    const number = this.#context.pending.admit(draft.bytes, transaction !== undefined);
    const deadline = this.#context.deadlines.next();
    if (queue) return queue.append(placement, draft, number, deadline, recipient, transaction);

    if (this.#unrouted.isEmpty) this.scheduleUpdate();
    const own = recipient ? undefined : new PromiseCallback(transaction !== undefined);
    const callback = own ?? callbackOf(recipient as ResultRecipient);
    this.#unrouted.add({ draft, options, number, deadline, callback, transaction });
    return own?.promise;
  }

  partitions(): Promise<Partition[]> {
    if (this.#available.partitions.length > 0) return Promise.resolve([...this.#available.partitions]);
    this.scheduleUpdate();
    return new Promise((resolve, reject) => {
      this.#partitionsCalls.push({ deadline: this.#context.deadlines.next(), resolve, reject });
    });
  }

  keyGenerationFor(partition: Partition): number | undefined {
    return this.#keys?.slots?.generationFor(partition);
  }

  takeBack(send: UnbatchedSend): void {
    this.#unrouted.add(send);
  }

  onKeysMoved(partition: Partition): void {
    this.#keys?.slots?.noteRefusal(partition);
    this.scheduleUpdate();
  }

  onKeysExpired(keys: ReadonlySet<string>): void {
    this.#unrouted.failKeys(keys);
  }

  onSettled(partition: Partition): void {
    if (!this.#route || this.#keys?.slots?.isClosed(partition)) this.scheduleUpdate();
  }

  expire(nowMs: number): void {
    for (const queue of this.#queues.values()) queue.expire(nowMs);
    this.#unrouted.expire(nowMs, this.#waitReason);
    while (this.#partitionsCalls[0] && this.#partitionsCalls[0].deadline.atMs <= nowMs) {
      this.#partitionsCalls.shift()?.reject(this.#context.deadlines.expired(this.#waitReason));
    }
  }

  dropAborted(): void {
    for (const queue of this.#queues.values()) queue.dropAborted();
    this.#unrouted.dropAborted();
  }

  problems(): HealthProblem[] {
    const topic = this.#name;
    const problems = [...this.#queues.values()].flatMap((queue): HealthProblem[] => {
      const { partition } = queue;
      if (!this.#writable.has(partition) && queue.isEmpty) return [];
      const link = this.#context.cluster.link(queue.brokerId);
      const problem = queue.problem ?? (link.status === 'up' ? link.connection.problem : null);
      return problem ? [{ topic, partition, reason: problem.message }] : [];
    });
    return this.isWaitedFor && this.#waitReason
      ? [{ topic, reason: messageOf(this.#waitReason) }, ...problems]
      : problems;
  }

  /** Fails every unsettled message. */
  close(reason: MetaqError): void {
    this.#isClosed = true;
    this.#discovery.close();
    for (const queue of this.#queues.values()) queue.close(reason);
    this.#refuse(reason);
  }

  #startKeyRouting(): void {
    if (this.#keys) return;
    this.#keys = new KeyRouting(
      this.#context.cluster.withZooKeeper('A key'),
      (partition) => this.#queueOf(partition),
      this.scheduleUpdate,
    );
    this.scheduleUpdate();
  }

  #placementOf(draft: RecordDraft, options: MessageFields | undefined): Placement {
    if (options?.partition !== undefined || typeof this.#selector === 'function') return NAMED;
    return draft.key === undefined ? MOVABLE : KEYED;
  }

  #choose(
    placement: Placement,
    draft: RecordDraft,
    value: unknown,
    options: MessageFields | undefined,
  ): PartitionQueue | undefined {
    if (placement === MOVABLE)
      return this.#selector === 'sticky' ? this.#available.sticky(draft) : this.#available.next();
    if (this.#route && !this.#fixedKeys && draft.key !== undefined)
      this.#context.cluster.withZooKeeper('In a topic that is not fixed, a message with a key');
    if (placement === KEYED) return this.#route && this.#queueForKey(draft);
    if (options?.partition !== undefined) return this.#route && this.#named(this.#route, options.partition);
    if (typeof this.#selector !== 'function' || this.#available.partitions.length === 0) return undefined;
    return this.#available.select(this.#selector, this.#name, { ...withTextFields(options), value });
  }

  #queueForKey(draft: RecordDraft): PartitionQueue | undefined {
    if (this.#fixedKeys) return this.#fixedKeys.queueFor(draft.keyBytes as Uint8Array);
    this.#startKeyRouting();
    return this.#keys?.queueFor(draft.key as string);
  }

  #named({ readable, writable }: TopicRoute, partition: Partition): PartitionQueue | undefined {
    const queue = this.#writable.get(partition);
    // Behind a load balancer, the partition's broker may not have been found yet.
    if (queue || this.#context.cluster.isExploring) return queue;
    const subject = `The topic ${quote(this.#name)}`;
    const shown = `${writable.slice(0, 8).join(', ')}${writable.length > 8 ? ', ...' : ''}`;
    throw readable.includes(partition)
      ? new MetaqError('PUBLISH_REFUSED', `${subject} takes no new messages in partition ${partition}.`)
      : new MetaqError(
          'UNKNOWN_PARTITION',
          `${subject} has no partition ${quote(partition)}. It has ${shown}.`,
        );
  }

  #update(): void {
    if (this.#isClosed) return;
    // A topic with no route is looked up only while a send is waiting, because asking a broker could recreate a deleted one.
    const isKnown = this.#route && this.#discovery.isListed;
    const result = isKnown || this.isWaitedFor ? this.#discovery.check() : undefined;
    this.#follow(result?.status === 'found' ? result.route : undefined);
    if (result?.status === 'waiting') this.#waitReason = result.reason;
    if (result?.status === 'refused') this.#refuse(result.reason);
    if (!this.#route && (this.#queues.size === 0 || !this.#discovery.isListed) && this.isIdle) {
      this.#onUnused();
      return;
    }
    for (const queue of this.#queues.values()) {
      if (!this.#available.has(queue.partition))
        queue.moveBatches((batch) => this.#available.alternativeFor(batch, queue));
      queue.wake();
    }
    if (this.#route) this.#routeWaitingSends();
    this.#failIfDenied();
  }

  /** Fails the sends at once if every broker of the topic denies access, since a timeout would hide that cause. */
  #failIfDenied(): void {
    if (!isAccessFailure(this.#waitReason)) return;
    const queues = [...this.#writable.values()];
    if (!queues.every(({ problem }) => isAccessFailure(problem))) return;
    for (const queue of queues) queue.failAll(this.#waitReason as MetaqError);
    this.#refuse(this.#waitReason as MetaqError);
  }

  #follow(route: TopicRoute | undefined): void {
    const { cluster } = this.#context;
    if (route && route.id !== this.id) {
      // A topic that was deleted and created again has a new key layout.
      this.id = route.id;
      const hadKeys = this.#keys !== undefined;
      this.#keys = undefined;
      if (hadKeys && !route.fixed) this.#startKeyRouting();
    }
    if (route !== this.#route) {
      this.#route = route;
      this.localIds = route?.localIds ?? this.localIds;
      this.messageLimits = route?.messageLimits ?? this.messageLimits;
      this.#fixedKeys = route?.fixed && new FixedKeyRouting(route, (partition) => this.#queueOf(partition));
      this.#writable = new Map(route?.writable.map((partition) => [partition, this.#queueOf(partition)]));
    }
    const writable = [...this.#writable.values()];
    const available = writable.filter((queue) => queue.isAvailable);
    const registered = available.filter(({ brokerId }) => cluster.isRegistered(brokerId));
    // A broker that has lost its ZooKeeper session still serves, so it is used when there is no other.
    this.#available.replace(registered.length > 0 ? registered : available);
    this.#waitReason = available.length > 0 ? '' : (writable[0]?.problem ?? '');

    const limits = [...new Set(writable.map(({ brokerId }) => brokerId))].map((brokerId) => {
      const link = cluster.link(brokerId);
      if (link.status !== 'up') return MAX_MESSAGE_BYTES;
      return this.messageLimits?.get(brokerId) ?? link.greeting.maxMessageBytes;
    });
    this.maxValueBytes = route ? Math.max(...limits) : MAX_MESSAGE_BYTES;
    const keyWaitReason = route && this.#keys?.update(route, this.#queues.values());
    if (keyWaitReason instanceof MetaqError) {
      this.#keyRefusal = keyWaitReason;
      this.#keys = undefined;
    } else this.#waitReason ||= keyWaitReason ?? this.#fixedKeys?.waitReason ?? '';
  }

  #routeWaitingSends(): void {
    const keyRefusal = this.#keyRefusal;
    this.#keyRefusal = undefined;
    this.#unrouted.release(({ draft, options, number, deadline, callback, transaction }) => {
      const placement = this.#placementOf(draft, options);
      if (placement === KEYED && keyRefusal) throw keyRefusal;
      const needsValue = typeof this.#selector === 'function';
      const queue = this.#choose(placement, draft, needsValue ? draft.value : undefined, options);
      queue?.append(placement, draft, number, deadline, callback, transaction);
      return queue !== undefined;
    });
    if (this.#available.partitions.length === 0) return;
    for (const { resolve } of this.#partitionsCalls.splice(0)) resolve([...this.#available.partitions]);
  }

  #refuse(reason: MetaqError): void {
    this.#unrouted.fail(reason);
    for (const { reject } of this.#partitionsCalls.splice(0)) reject(reason);
  }

  #queueOf(partition: Partition): PartitionQueue {
    const sender = this.#context.senderFor(parsePartition(partition).brokerId);
    const queue = this.#queues.get(partition) ?? new PartitionQueue(this.#context, this, partition, sender);
    this.#queues.set(partition, queue);
    return queue;
  }
}
