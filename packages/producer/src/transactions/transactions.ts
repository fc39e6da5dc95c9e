import { randomUUID } from 'node:crypto';
import { sleep, wallClockMs } from '@metaq/common/async';
import {
  A_STRING_OR_EMPTY,
  MAX_TIMER_MS,
  type OptionRules,
  readOptions,
  TransactionCoordinator,
  wholeNumber,
} from '@metaq/common/client';
import { checkName, type MetaqError } from '@metaq/common/protocol';
import {
  checkTransactionTimeout,
  readTransactions,
  repeatIfLost,
  type TransactionNode,
} from '@metaq/common/zookeeper';
import type { Context } from '../context.ts';
import { withZooKeeper } from '../direct/direct-cluster.ts';
import type { TopicRouter } from '../routing/topic-router.ts';
import { Transaction, type TransactionHost } from './transaction.ts';

export interface TransactionOptions {
  /** A name to find it by after a crash. No other transaction may have it while this one is open or prepared. */
  id?: string | undefined;
  /** How long it may stay open. 60,000 by default, and at most the brokers' `maxTxTimeoutInSeconds`. */
  timeoutMs?: number | undefined;
}

const RULES: OptionRules<TransactionOptions> = {
  id: A_STRING_OR_EMPTY,
  timeoutMs: wholeNumber(1, MAX_TIMER_MS),
};
const DEFAULT_TIMEOUT_MS = 60_000;

/** One producer's transactions. */
export class Transactions implements TransactionHost {
  readonly context: Context;
  readonly routerOf: (topic: string) => TopicRouter;
  readonly #open = new Set<Transaction>();
  readonly #work = new Set<Promise<unknown>>();

  constructor(context: Context, routerOf: (topic: string) => TopicRouter) {
    this.context = context;
    this.routerOf = routerOf;
  }

  async begin(given: TransactionOptions | undefined): Promise<Transaction> {
    const options = readOptions('begin', given, RULES);
    if (options.id !== undefined) checkName('transaction', options.id);
    const { settings } = this.context;
    const cluster = withZooKeeper(this.context.cluster, 'A transaction');
    for (const { id, registered, maxTxTimeoutInSeconds } of cluster.routes.brokers.values())
      if (registered) checkTransactionTimeout(options.timeoutMs ?? 0, id, maxTxTimeoutInSeconds);
    const token = randomUUID();
    const value: TransactionNode = {
      id: options.id ?? token,
      state: 'open',
      beganMs: wallClockMs(),
      timeoutMs: options.timeoutMs ?? DEFAULT_TIMEOUT_MS,
      keepMs: 2 * settings.sessionTimeoutMs,
      brokers: [],
      withdrawn: [],
      messages: 0,
    };
    const decision = new TransactionCoordinator(cluster, settings.deliveryTimeoutMs, token, {
      value,
      version: 0,
    });
    return this.track(
      decision.begin().then(() => {
        const transaction = new Transaction(this, decision, options.timeoutMs);
        this.#open.add(transaction);
        return transaction;
      }),
    );
  }

  async prepared(): Promise<Transaction[]> {
    const { settings } = this.context;
    const cluster = withZooKeeper(this.context.cluster, 'A transaction');
    const all = await repeatIfLost(() => readTransactions(cluster.registry));
    return all
      .filter(({ value }) => value.state === 'prepared')
      .map(
        ({ token, ...node }) =>
          new Transaction(this, new TransactionCoordinator(cluster, settings.deliveryTimeoutMs, token, node)),
      );
  }

  track<T>(work: Promise<T>): Promise<T> {
    const untrack = (): void => void this.#work.delete(work);
    this.#work.add(work);
    work.then(untrack, untrack);
    return work;
  }

  onClosed(transaction: Transaction): void {
    this.#open.delete(transaction);
  }

  expire(nowMs: number): void {
    for (const transaction of this.#open) transaction.expire(nowMs);
  }

  /** Aborts those that are open, and waits a while for those that are ending. Prepared ones stay. */
  async close(reason: MetaqError, timeoutMs: number): Promise<void> {
    const patience = new AbortController();
    const timeout = sleep(timeoutMs, { signal: patience.signal }).catch(() => {});
    await Promise.race([this.#endAll(reason), timeout]);
    patience.abort();
  }

  /** Also fails those whose commit still waits for their messages. */
  giveUp(reason: MetaqError): void {
    for (const transaction of this.#open) transaction.fail(reason);
  }

  async #endAll(reason: MetaqError): Promise<void> {
    do {
      for (const transaction of this.#open) if (transaction.state === 'open') transaction.fail(reason);
      await Promise.allSettled(this.#work);
    } while (this.#work.size + this.#open.size > 0);
  }
}
