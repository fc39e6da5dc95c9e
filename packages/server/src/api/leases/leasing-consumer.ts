import { randomUUID } from 'node:crypto';
import { MIB } from '@metaq/common/protocol';
import type { Consumer, ConsumerOptions, HandlerContext, Message } from '@metaq/consumer';
import { messageJson, withEncoding } from '@metaq/consumer/message-json';
import { LazyClient } from '../../http/lazy-client.ts';
import { MEMBER_IDLE_MS } from '../../http/limits.ts';
import { LEASES_ARE_FULL, MessageLeaseTable } from './lease-table.ts';
import { PendingHttpReceive, type ReceiveOptions } from './pending-receive.ts';

/** Describes what a consumer reads. The first receive request for a group and topic decides it. */
export interface LeaseSubscription {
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
/** A new consumer must first claim partitions and fetch, so receives wait at least this long after its start. */
const FIRST_FETCH_MS = 1000;

/**
 * Reads one topic as a member of one group, on behalf of HTTP callers. It owns their leases and pending receives. Each
 * lease is a running handler call, so key order, retries, dead letters, commits and rebalances work as for any
 * consumer. A handler starts only when a caller waits, since a message that no caller holds would delay a rebalance.
 */
export class HttpLeaseConsumer {
  readonly subscription: LeaseSubscription;
  readonly leases = new MessageLeaseTable(() => this.#onActivityEnded());
  /** Resolves when the consumer has subscribed, and rejects if the group or a broker refuses it. */
  readonly joined: Promise<void>;
  readonly #receiptPrefix: string;
  readonly #client: LazyClient<Consumer>;
  /** The receive that has waited longest comes first. */
  readonly #receives = new Set<PendingHttpReceive>();
  /** Each callback resumes a partition that has messages and waits for a receive request. They are called in order. */
  readonly #waiting = new Set<() => void>();
  readonly #idleTimer: NodeJS.Timeout;
  #consumer: Consumer | undefined;
  #firstFetchDueMs = 0;
  #isLeaving = false;

  constructor(subscription: LeaseSubscription, { consumerOptions, receiptPrefix, onIdle }: LeasingOptions) {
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

  /** Lists the reasons why a receive may have returned no messages. */
  get problems(): string[] {
    const problems = this.#consumer?.health().problems.map(({ reason }) => reason) ?? [];
    if (this.leases.isFull) problems.push(LEASES_ARE_FULL);
    if (problems.length === 0 && this.#consumer?.assignment().length === 0)
      problems.push('Other members of the group, on other brokers or elsewhere, have all the partitions.');
    return [...new Set(problems)];
  }

  /** Starts a receive. It may be called only after `joined` has resolved. */
  receive(options: ReceiveOptions): PendingHttpReceive {
    const waitMs = Math.max(options.waitMs, this.#firstFetchDueMs - performance.now());
    const receive = new PendingHttpReceive({ ...options, waitMs }, () => {
      this.#receives.delete(receive);
      this.#onActivityEnded();
    });
    this.#receives.add(receive);
    if (this.#isLeaving) receive.end();
    this.#wakePartitions();
    return receive;
  }

  /** Commits the acknowledged messages and leaves the group, which delivers the others again. It never rejects. */
  async leave(): Promise<void> {
    this.#isLeaving = true;
    clearTimeout(this.#idleTimer);
    // The consumer begins to close first, so that it does not retry the leases that are failed below.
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
    const receive = this.#receives.values().next().value as PendingHttpReceive;
    // The group skips a message that the caller may not read, as it would for a member with the caller's rights.
    if (!receive.options.isAllowed(message)) return undefined;
    // The token cannot be guessed, so only the caller that got the message can finish it.
    const token = randomUUID();
    const lease = { receipt: this.#receiptPrefix + token, attempt };
    const json = messageJson(withEncoding(message, receive.options.encoding), 'exact', lease);
    return new Promise((resolve, reject) => {
      this.leases.grant(token, json.length, receive.options.leaseMs, { resolve, reject, signal });
      receive.add(json);
    });
  }

  /** Restarts the idle timer, or resumes waiting partitions, after a lease or a receive has ended. */
  #onActivityEnded(): void {
    if (this.#isLeaving) return;
    if (this.isIdle) this.#idleTimer.refresh();
    else if (this.#hasDemand() && this.#waiting.size > 0) setImmediate(() => this.#wakePartitions());
  }
}
