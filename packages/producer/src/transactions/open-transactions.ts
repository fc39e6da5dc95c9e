import { randomUUID } from 'node:crypto';
import { waitAtMost, wallClockMs } from '@metaq/common/async';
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
import type { ProducerSettings } from '../options.ts';
import { Transaction, type TransactionOwner } from './transaction.ts';

export interface TransactionOptions {
  /** A name by which to find the transaction after a crash. It must be unique among open and prepared transactions. */
  id?: string | undefined;
  /** How long the transaction may stay open. The default is 60,000, and the limit is the brokers' `maxTxTimeoutInSeconds`. */
  timeoutMs?: number | undefined;
}

const RULES: OptionRules<TransactionOptions> = {
  id: A_STRING_OR_EMPTY,
  timeoutMs: wholeNumber(1, MAX_TIMER_MS),
};
const DEFAULT_TIMEOUT_MS = 60_000;

/** Begins a producer's transactions, and tracks the open ones and the steps in progress, so that closing can end them. */
export class OpenTransactions {
  readonly #settings: ProducerSettings;
  readonly #owner: TransactionOwner;
  readonly #open = new Set<Transaction>();
  readonly #work = new Set<Promise<unknown>>();

  constructor(settings: ProducerSettings, shared: Omit<TransactionOwner, 'track' | 'onClosed'>) {
    this.#settings = settings;
    this.#owner = {
      ...shared,
      track: (work) => this.#track(work),
      onClosed: (each) => this.#open.delete(each),
    };
  }

  async begin(given: TransactionOptions | undefined): Promise<Transaction> {
    const options = readOptions('begin', given, RULES);
    if (options.id !== undefined) checkName('transaction', options.id);
    const cluster = this.#owner.cluster.withZooKeeper('A transaction');
    for (const { id, registered, maxTxTimeoutInSeconds } of cluster.routes.brokers.values())
      if (registered) checkTransactionTimeout(options.timeoutMs ?? 0, id, maxTxTimeoutInSeconds);
    const { deliveryTimeoutMs, sessionTimeoutMs } = this.#settings;
    const token = randomUUID();
    const value: TransactionNode = {
      id: options.id ?? token,
      state: 'open',
      beganMs: wallClockMs(),
      timeoutMs: options.timeoutMs ?? DEFAULT_TIMEOUT_MS,
      keepMs: 2 * sessionTimeoutMs,
      brokers: [],
      // Brokers of version 0.1.0 require this field.
      withdrawn: [],
      messages: 0,
    };
    const coordinator = new TransactionCoordinator(cluster, deliveryTimeoutMs, token, { value, version: 0 });
    return this.#track(
      coordinator.begin().then(() => {
        const transaction = new Transaction(this.#owner, coordinator, options.timeoutMs);
        this.#open.add(transaction);
        return transaction;
      }),
    );
  }

  async prepared(): Promise<Transaction[]> {
    const cluster = this.#owner.cluster.withZooKeeper('A transaction');
    const { deliveryTimeoutMs } = this.#settings;
    const all = await repeatIfLost(() => readTransactions(cluster.registry));
    return all
      .filter(({ value }) => value.state === 'prepared')
      .map(({ token, ...node }) => new TransactionCoordinator(cluster, deliveryTimeoutMs, token, node))
      .map((coordinator) => new Transaction(this.#owner, coordinator));
  }

  #track<T>(work: Promise<T>): Promise<T> {
    const untrack = (): void => void this.#work.delete(work);
    this.#work.add(work);
    work.then(untrack, untrack);
    return work;
  }

  /** Aborts the open transactions, and waits up to `timeoutMs` for those that are ending. Prepared ones are left alone. */
  async close(reason: MetaqError, timeoutMs: number): Promise<void> {
    await waitAtMost(timeoutMs, this.#endAll(reason));
  }

  /** Aborts every transaction that has not been decided, including those whose commit is waiting for messages. */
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
