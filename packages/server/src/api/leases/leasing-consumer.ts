import { randomUUID } from 'node:crypto';
import { MIB } from '@metaq/common/protocol';
import type { Consumer, ConsumerOptions, HandlerContext, Message } from '@metaq/consumer';
import { messageJson } from '@metaq/consumer/message-json';
import { LazyClient } from '../../http/lazy-client.ts';
import { MEMBER_IDLE_MS } from '../../http/limits.ts';
import { LEASES_ARE_FULL, LeaseTable } from './lease-table.ts';
import { PendingReceive, type ReceiveOptions } from './pending-receive.ts';

/** What a member reads, and how. Its first `receive` decides. */
export interface Subscription {
  group: string;
  topic: string;
  from: ConsumerOptions['from'];
  strategy: 'range' | 'balanced' | 'consistent-hash';
  tags: string[] | undefined;
}

interface LeasingOptions {
  consumerOptions: ConsumerOptions;
  /** A receipt is this prefix followed by the token of the lease. */
  receiptPrefix: string;
  /** Is called when the consumer has had no lease and no caller for `MEMBER_IDLE_MS`. */
  onIdle(): void;
}

const BUFFER_BYTES = 4 * MIB;
const MAX_LEASES_IN_PARTITION = 1000;
/** A new member has yet to claim and fetch, so even a caller who will not wait is given this long. */
const FIRST_FETCH_MS = 1000;

/**
 * A consumer that reads one topic in one group for HTTP callers. A lease is a running handler, so key order,
 * retries, dead letters, commits and handovers are those of any consumer. A handler starts only when a caller
 * waits for its message: one that nobody has would hold up a handover.
 */
export class LeasingConsumer {
  readonly subscription: Subscription;
  readonly leases = new LeaseTable(() => this.#onActivityEnded());
  /** Rejects if the group or a broker refuses it. */
  readonly joined: Promise<void>;
  readonly #receiptPrefix: string;
  readonly #client: LazyClient<Consumer>;
  /** The first has waited longest. */
  readonly #receives = new Set<PendingReceive>();
  /** Partitions that wait for a receive, in the order in which they get one. */
  readonly #waiting = new Set<() => void>();
  readonly #idleTimer: NodeJS.Timeout;
  #consumer: Consumer | undefined;
  #firstFetchDueMs = 0;
  #isLeaving = false;

  constructor(subscription: Subscription, { consumerOptions, receiptPrefix, onIdle }: LeasingOptions) {
    const { group, topic: onlyTopic, from, strategy } = subscription;
    const options = { ...consumerOptions, group, onlyTopic, from, strategy, maxBufferBytes: BUFFER_BYTES };
    this.subscription = subscription;
    this.#receiptPrefix = receiptPrefix;
    this.#client = new LazyClient(async () => (await import('@metaq/consumer')).createConsumer(options));
    this.#idleTimer = setTimeout(() => this.isIdle && onIdle(), MEMBER_IDLE_MS);
    this.joined = this.#join();
  }

  get isIdle(): boolean {
    return this.#consumer !== undefined && this.#receives.size === 0 && this.leases.isEmpty;
  }

  /** Why a receive may have come back empty. */
  get problems(): string[] {
    const problems = this.#consumer?.health().problems.map(({ reason }) => reason) ?? [];
    if (this.leases.isFull) problems.push(LEASES_ARE_FULL);
    if (problems.length === 0 && this.#consumer?.assignment().length === 0)
      problems.push('Other members of the group, on other brokers or elsewhere, have all the partitions.');
    return [...new Set(problems)];
  }

  /** Call it once the member has joined. */
  receive(options: ReceiveOptions): PendingReceive {
    const waitMs = Math.max(options.waitMs, this.#firstFetchDueMs - performance.now());
    const receive = new PendingReceive({ ...options, waitMs }, () => {
      this.#receives.delete(receive);
      this.#onActivityEnded();
    });
    this.#receives.add(receive);
    if (this.#isLeaving) receive.end();
    this.#wakePartitions();
    return receive;
  }

  /** Commits what has been acknowledged, and gives the rest back to the group. It never rejects. */
  async leave(): Promise<void> {
    this.#isLeaving = true;
    clearTimeout(this.#idleTimer);
    // First, so that the leases which fail below are not tried again here.
    const closed = this.#client.close();
    for (const { end } of this.#receives) end();
    this.leases.endAll(new Error('The message was still leased when its member left the group.'));
    await closed;
  }

  async #join(): Promise<void> {
    const { topic, tags } = this.subscription;
    const consumer = await this.#client.get();
    consumer.on('lost', () => this.leases.endAborted());
    await consumer.subscribe(topic, (message, context) => this.#lease(message, context), {
      tags,
      concurrency: MAX_LEASES_IN_PARTITION,
      slowHandlerMs: Number.MAX_SAFE_INTEGER,
      demand: { exists: () => this.#hasDemand(), wait: (wake) => void this.#waiting.add(wake) },
    });
    this.#consumer = consumer;
    this.#firstFetchDueMs = performance.now() + FIRST_FETCH_MS;
    this.#onActivityEnded();
  }

  #hasDemand(): boolean {
    return this.#receives.size > 0 && !this.leases.isFull;
  }

  #wakePartitions(): void {
    for (const wake of this.#waiting) {
      if (!this.#hasDemand()) return;
      this.#waiting.delete(wake);
      wake();
    }
  }

  #lease(message: Message, { attempt, signal }: HandlerContext): Promise<void> | undefined {
    const receive = this.#receives.values().next().value as PendingReceive;
    // The group passes over it, as it does for a member that fetches with the caller's rights.
    if (!receive.options.isAllowed(message)) return undefined;
    // The token cannot be guessed, so only the caller that got the message can finish it.
    const token = randomUUID();
    const json = messageJson(message, 'exact', { receipt: this.#receiptPrefix + token, attempt });
    return new Promise((resolve, reject) => {
      this.leases.grant(token, json.length, receive.options.leaseMs, { resolve, reject, signal });
      receive.add(json);
    });
  }

  /** A lease or a receive has ended. */
  #onActivityEnded(): void {
    if (this.#isLeaving) return;
    if (this.isIdle) this.#idleTimer.refresh();
    else if (this.#hasDemand() && this.#waiting.size > 0) setImmediate(() => this.#wakePartitions());
  }
}
