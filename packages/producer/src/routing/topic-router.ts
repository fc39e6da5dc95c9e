import { queueMicrotask } from '@metaq/common/async';
import { type HealthProblem, isAccessFailure, type TopicRoute } from '@metaq/common/client';
import {
  MAX_MESSAGE_BYTES,
  MetaqError,
  messageOf,
  type Partition,
  type PartitionRef,
  quote,
} from '@metaq/common/protocol';
import type { RecordDraft } from '@metaq/common/records';
import { KEYED, type Lane, MOVABLE, PINNED } from '../batching/outgoing-batch.ts';
import { PartitionQueue, type QueueTopic } from '../batching/partition-queue.ts';
import type { Context } from '../context.ts';
import { DirectCluster, needsZooKeeper, withZooKeeper } from '../direct/direct-cluster.ts';
import { DirectDiscovery } from '../direct/direct-discovery.ts';
import type { MessageFields, SendResult } from '../message.ts';
import type { ProducerSettings } from '../options.ts';
import { type Recipient, waiterOf } from '../settling/batch-results.ts';
import type { Deadline } from '../settling/deadlines.ts';
import { PromiseWaiter } from '../settling/waiter.ts';
import type { Discovery } from './discovery.ts';
import { type HeldSend, HeldSends } from './held-sends.ts';
import { KeyRouting } from './key-routing.ts';
import { Rotation } from './rotation.ts';
import { TopicDiscovery } from './topic-discovery.ts';

/** Where a message goes, for a sender that makes its own batches. */
export interface Destination {
  partition: Partition;
  brokerId: number;
  ref: PartitionRef;
  /** Of the key layout, if that chose it. */
  generation: number | undefined;
}

/** A call of `partitions` that has no answer yet. */
interface Lookup {
  deadline: Deadline;
  resolve(partitions: Partition[]): void;
  reject(error: MetaqError): void;
}

/**
 * Finds the partition for each message of one topic, and holds those for which there is none yet.
 *
 * What it knows changes only in `#update`, which then offers every held send its place. So a new send never
 * overtakes a held one that is routed in the same way.
 */
export class TopicRouter implements QueueTopic {
  id = 0;
  localIds: TopicRoute['localIds'];
  /** No broker of the topic takes a larger value. */
  maxValueBytes = MAX_MESSAGE_BYTES;
  /** Rises whenever a message might be routed otherwise than before. */
  revision = 0;
  readonly firstSequence: number;

  readonly #context: Context;
  readonly #name: string;
  readonly #selector: ProducerSettings['selector'];
  readonly #onUnused: () => void;
  readonly #discovery: Discovery;
  readonly #held: HeldSends;
  readonly #rotation = new Rotation();
  readonly #queues = new Map<Partition, PartitionQueue>();
  /** Made by the first keyed send. */
  #keys: KeyRouting | undefined;
  #lookups: Lookup[] = [];
  #route: TopicRoute | undefined;
  #writable = new Map<Partition, PartitionQueue>();
  #keyRefusal: MetaqError | undefined;
  /** Why sends are being held. */
  #obstacle: string | MetaqError = '';
  #isReviewDue = false;
  #isClosed = false;

  /** `onUnused` is called when the topic does not exist and nothing is unsettled. It should close the router. */
  constructor(context: Context, name: string, firstSequence: number, onUnused: () => void) {
    this.firstSequence = firstSequence;
    this.#context = context;
    this.#name = name;
    this.#selector = context.settings.selector;
    this.#onUnused = onUnused;
    const { cluster } = context;
    const onNews = (): void => this.review();
    this.#discovery =
      cluster instanceof DirectCluster
        ? new DirectDiscovery(cluster, name, onNews)
        : new TopicDiscovery(cluster, name, onNews);
    this.#held = new HeldSends(context);
    this.review();
  }

  get isWaitedFor(): boolean {
    return !this.#held.isEmpty || this.#lookups.length > 0;
  }

  /** Whether closing it would fail nothing. */
  get isIdle(): boolean {
    return !this.isWaitedFor && [...this.#queues.values()].every((queue) => queue.isEmpty);
  }

  /** It is above the sequence number of every batch that has left for the topic. */
  get nextSequence(): number {
    let next = this.firstSequence;
    for (const queue of this.#queues.values()) next = Math.max(next, queue.nextSequence);
    return next;
  }

  /** Returns the message's promise, unless it comes with a recipient. If it throws, the message was not taken. */
  send(
    draft: RecordDraft,
    value: unknown,
    options: MessageFields | undefined,
    recipient: Recipient | undefined,
  ): Promise<SendResult> | undefined {
    const lane = this.#laneOf(draft, options);
    if (lane !== MOVABLE && draft.key !== undefined && this.#context.settings.brokers)
      throw needsZooKeeper('A message with a key');
    const queue = this.#choose(lane, draft, value, options);
    const number = this.#context.ledger.admit(draft.bytes);
    const deadline = this.#context.deadlines.next();
    if (queue) return queue.append(lane, draft, number, deadline, recipient);

    if (this.#held.isEmpty) this.review();
    if (lane === KEYED) this.#wantKeys();
    const own = recipient ? undefined : new PromiseWaiter();
    this.#held.add({ draft, options, number, deadline, waiter: own ?? waiterOf(recipient as Recipient) });
    return own?.promise;
  }

  /** Routes messages as `send` would now. Good for one `revision`, in which equal destinations are one object. */
  locator(): (draft: RecordDraft, options: MessageFields | undefined) => Destination | undefined {
    const [keyed, others] = [new Map<PartitionQueue, Destination>(), new Map<PartitionQueue, Destination>()];
    const sticky = this.#selector === 'sticky' ? this.#rotation.next() : undefined;
    return (draft, options) => {
      const lane = this.#laneOf(draft, options);
      const value = typeof this.#selector === 'function' ? draft.value : undefined;
      const queue = (lane === MOVABLE && sticky) || this.#choose(lane, draft, value, options);
      if (!queue) return void (lane === KEYED && this.#wantKeys());
      const known = lane === KEYED ? keyed : others;
      const destination = known.get(queue);
      if (destination) return destination;
      const { partition, brokerId, ref } = queue;
      const generation = lane === KEYED ? this.keyGenerationFor(partition) : undefined;
      return known.set(queue, { partition, brokerId, ref, generation }).get(queue);
    };
  }

  partitions(): Promise<Partition[]> {
    if (this.#rotation.partitions.length > 0) return Promise.resolve([...this.#rotation.partitions]);
    this.review();
    return new Promise((resolve, reject) => {
      this.#lookups.push({ deadline: this.#context.deadlines.next(), resolve, reject });
    });
  }

  /** Something has changed that may bear on where messages go. */
  review(): void {
    if (this.#isReviewDue) return;
    this.#isReviewDue = true;
    queueMicrotask(() => {
      this.#isReviewDue = false;
      if (!this.#isClosed) this.#update();
    });
  }

  keyGenerationFor(partition: Partition): number | undefined {
    return this.#keys?.slots?.generationFor(partition);
  }

  takeBack(send: HeldSend): void {
    this.#held.add(send);
  }

  onKeysMoved(partition: Partition): void {
    this.#keys?.slots?.noteRefusal(partition);
    this.review();
  }

  onKeysExpired(keys: ReadonlySet<string>): void {
    this.#held.failKeys(keys);
  }

  onSettled(partition: Partition): void {
    if (!this.#route || this.#keys?.slots?.isClosed(partition)) this.review();
  }

  expire(nowMs: number): void {
    for (const queue of this.#queues.values()) queue.expire(nowMs);
    this.#held.expire(nowMs, this.#obstacle);
    while (this.#lookups[0] && this.#lookups[0].deadline.atMs <= nowMs) {
      this.#lookups.shift()?.reject(this.#context.deadlines.expired(this.#obstacle));
    }
  }

  dropAborted(): void {
    for (const queue of this.#queues.values()) queue.dropAborted();
    this.#held.dropAborted();
  }

  problems(): HealthProblem[] {
    const topic = this.#name;
    const problems = [...this.#queues.values()].flatMap((queue): HealthProblem[] => {
      const { partition } = queue;
      if (!this.#writable.has(partition) && queue.isEmpty) return [];
      const link = this.#context.cluster.link(queue.brokerId);
      const trouble = queue.trouble ?? (link.status === 'up' ? link.connection.problem : null);
      return trouble ? [{ topic, partition, reason: trouble.message }] : [];
    });
    return this.isWaitedFor && this.#obstacle
      ? [{ topic, reason: messageOf(this.#obstacle) }, ...problems]
      : problems;
  }

  /** Fails all that is unsettled. */
  close(reason: MetaqError): void {
    this.#isClosed = true;
    this.#discovery.close();
    for (const queue of this.#queues.values()) queue.close(reason);
    this.#refuse(reason);
  }

  #wantKeys(): void {
    if (this.#keys) return;
    this.#keys = new KeyRouting(
      withZooKeeper(this.#context.cluster, 'A key'),
      (partition) => this.#queueOf(partition),
      () => this.review(),
    );
    this.review();
  }

  #laneOf(draft: RecordDraft, options: MessageFields | undefined): Lane {
    if (options?.partition !== undefined || typeof this.#selector === 'function') return PINNED;
    return draft.key === undefined ? MOVABLE : KEYED;
  }

  #choose(
    lane: Lane,
    draft: RecordDraft,
    value: unknown,
    options: MessageFields | undefined,
  ): PartitionQueue | undefined {
    if (lane === MOVABLE)
      return this.#selector === 'sticky' ? this.#rotation.sticky(draft) : this.#rotation.next();
    if (lane === KEYED) return this.#route && this.#keys?.queueFor(draft.key as string);
    if (options?.partition !== undefined) return this.#route && this.#named(this.#route, options.partition);
    if (typeof this.#selector !== 'function' || this.#rotation.partitions.length === 0) return undefined;
    return this.#rotation.select(this.#selector, this.#name, { ...options, value });
  }

  #named({ readable, writable }: TopicRoute, partition: Partition): PartitionQueue | undefined {
    const queue = this.#writable.get(partition);
    // Its broker may be the next that a load balancer shows.
    if (queue || this.#discovery.isExploring) return queue;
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
    this.revision++;
    // A topic that takes nothing is not asked about again until somebody wants it. Asking could bring a deleted one back.
    const isKnown = this.#route && this.#discovery.isListed;
    const finding = isKnown || this.isWaitedFor ? this.#discovery.survey() : undefined;
    this.#follow(finding?.status === 'found' ? finding.route : undefined);
    if (finding?.status === 'waiting') this.#obstacle = finding.reason;
    if (finding?.status === 'refused') this.#refuse(finding.reason);
    if (!this.#route && (this.#queues.size === 0 || !this.#discovery.isListed) && this.isIdle) {
      this.#onUnused();
      return;
    }
    for (const queue of this.#queues.values()) {
      if (!this.#rotation.has(queue.partition))
        queue.evacuate((batch) => this.#rotation.refuge(batch, queue));
      queue.wake();
    }
    if (this.#route) this.#release();
    this.#failIfDenied();
  }

  /** When no broker of the topic lets this client in, to wait for the deadline would only hide why. */
  #failIfDenied(): void {
    if (
      !isAccessFailure(this.#obstacle) ||
      ![...this.#writable.values()].every(({ trouble }) => isAccessFailure(trouble))
    )
      return;
    for (const queue of this.#writable.values()) queue.failAll(this.#obstacle as MetaqError);
    this.#refuse(this.#obstacle as MetaqError);
  }

  #follow(route: TopicRoute | undefined): void {
    const { cluster } = this.#context;
    if (route && route.id !== this.id) {
      // A topic that was made again under the same name inherits nothing.
      this.id = route.id;
      const hadKeys = this.#keys !== undefined;
      this.#keys = undefined;
      if (hadKeys) this.#wantKeys();
    }
    if (route !== this.#route) {
      this.#route = route;
      this.localIds = route?.localIds ?? this.localIds;
      this.#writable = new Map(route?.writable.map((partition) => [partition, this.#queueOf(partition)]));
    }
    const writable = [...this.#writable.values()];
    const available = writable.filter((queue) => queue.isAvailable);
    const registered = available.filter(({ brokerId }) => this.#discovery.isRegistered(brokerId));
    // A broker that has only lost its session still serves, and is better than none.
    this.#rotation.replace(registered.length > 0 ? registered : available);
    this.#obstacle = available.length > 0 ? '' : (writable[0]?.trouble ?? '');

    const limits = [...new Set(writable.map(({ brokerId }) => brokerId))].map((brokerId) => {
      const link = cluster.link(brokerId);
      return link.status === 'up' ? link.greeting.maxMessageBytes : MAX_MESSAGE_BYTES;
    });
    this.maxValueBytes = route ? Math.max(...limits) : MAX_MESSAGE_BYTES;
    const keyObstacle = route && this.#keys?.update(route, this.#queues.values());
    if (keyObstacle instanceof MetaqError) {
      this.#keyRefusal = keyObstacle;
      this.#keys = undefined;
    } else this.#obstacle ||= keyObstacle ?? '';
  }

  #release(): void {
    const keyRefusal = this.#keyRefusal;
    this.#keyRefusal = undefined;
    this.#held.release(({ draft, options, number, deadline, waiter }) => {
      const lane = this.#laneOf(draft, options);
      if (lane === KEYED && keyRefusal) throw keyRefusal;
      const needsValue = typeof this.#selector === 'function';
      const queue = this.#choose(lane, draft, needsValue ? draft.value : undefined, options);
      queue?.append(lane, draft, number, deadline, waiter);
      return queue !== undefined;
    });
    if (this.#rotation.partitions.length === 0) return;
    for (const { resolve } of this.#lookups.splice(0)) resolve([...this.#rotation.partitions]);
  }

  #refuse(reason: MetaqError): void {
    this.#held.fail(reason);
    for (const { reject } of this.#lookups.splice(0)) reject(reason);
  }

  #queueOf(partition: Partition): PartitionQueue {
    const queue = this.#queues.get(partition) ?? new PartitionQueue(this.#context, this, partition);
    this.#queues.set(partition, queue);
    return queue;
  }
}
