import { performance, sleep, waitAtMost } from '../async/index.ts';
import { backoffMs, hasCode, MetaqError, messageOf, quote, type ReplyOf } from '../protocol/index.ts';
import {
  abortOperations,
  advanceOperations,
  beginOperations,
  fencedWrite,
  type Operation,
  paths,
  readTransaction,
  retryRequest,
  type TransactionNode,
  untilTimeout,
  type Versioned,
  type WriteConflict,
  withOutcome,
  ZooKeeperWriteBatcher,
} from '../zookeeper/index.ts';
import type { ClusterClient } from './cluster.ts';

/** Summarises what a transaction has staged on brokers. It is written to the node at prepare or commit. */
export type StagedSummary = Pick<TransactionNode, 'brokers' | 'messages'>;

const writeBatchers = new WeakMap<ClusterClient, ZooKeeperWriteBatcher>();

/**
 * Drives one transaction's two-phase commit. It records each state in the transaction's ZooKeeper node, and then tells
 * the brokers the result. Each step is retried for `timeoutMs`. A failure has the outcome `unknown`, unless the step is
 * known not to have happened.
 */
export class TransactionCoordinator {
  readonly token: string;
  readonly #cluster: ClusterClient;
  readonly #writes: ZooKeeperWriteBatcher;
  readonly #timeoutMs: number;
  #node: Versioned<TransactionNode>;

  constructor(cluster: ClusterClient, timeoutMs: number, token: string, node: Versioned<TransactionNode>) {
    this.#cluster = cluster;
    this.#writes = writeBatchers.get(cluster) ?? new ZooKeeperWriteBatcher(cluster.registry);
    writeBatchers.set(cluster, this.#writes);
    this.#timeoutMs = timeoutMs;
    this.token = token;
    this.#node = node;
  }

  get node(): TransactionNode {
    return this.#node.value;
  }

  async begin(): Promise<void> {
    const operations = beginOperations(this.token, this.node);
    let { refusal } = await this.#write(operations);
    if (refusal?.reason === 'no-node') {
      await this.#cluster.registry.ensure(paths.transactions);
      ({ refusal } = await this.#write(operations));
    }
    // Only an earlier attempt of ours can have made the token's node.
    if (!refusal || (refusal.reason === 'node-exists' && refusal.index === 0)) return;
    if (refusal.reason !== 'node-exists') throw refusal;
    throw this.#error(
      'TRANSACTION_EXISTS',
      'is open or prepared already. End it, or choose another id.',
      'not-written',
    );
  }

  /** Moves the transaction to the next state. The consumer offsets in `offsets` are written atomically with it. */
  async advance(
    state: 'prepared' | 'committed',
    staged?: StagedSummary,
    offsets: readonly Operation[] = [],
  ): Promise<void> {
    const value = { ...this.node, ...staged, state };
    const { version } = this.#node;
    const startMs = performance.now();
    const { refusal, isInDoubt } = await this.#write([
      ...advanceOperations(this.token, { value, version }),
      ...offsets,
    ]);
    const node = refusal ? await this.#read(isInDoubt) : { value, version: version + 1 };
    if (node?.value.state === state) {
      this.#node = node;
    } else if (node?.version === version && offsets.length > 0) {
      throw this.#error(
        'TRANSACTION_ABORTED',
        'was aborted: a partition that it acknowledges has another owner.',
        'not-written',
      );
    } else if (
      this.node.state === 'open' &&
      !node &&
      (!isInDoubt || performance.now() - startMs < value.keepMs)
    ) {
      // If the transaction had been committed, its node would still exist.
      throw this.#error(
        'TRANSACTION_TIMED_OUT',
        'was aborted by a broker at its timeout, or by an operator.',
        'not-written',
      );
    } else if (this.node.state === 'open') {
      throw this.#error(
        'COMMIT_UNKNOWN',
        'has ended whole, and ZooKeeper was away too long to tell how.',
        'unknown',
      );
    } else {
      throw this.#endedElsewhere();
    }
  }

  /**
   * Aborts the transaction, and then tells those of `brokers` that can be reached. The others find out from ZooKeeper.
   */
  async abort(brokers: readonly number[] = this.node.brokers): Promise<void> {
    const { refusal, isInDoubt } = await this.#write(abortOperations(this.token, this.#node));
    const node = refusal && (await this.#read(isInDoubt));
    if (node?.value.state === 'committed')
      throw this.#error('TRANSACTION_ENDED', 'has been committed.', 'unknown');
    if (node && node.version > this.#node.version) {
      this.#node = node;
      return this.abort(brokers);
    }
    if (node) throw refusal;
    if (refusal && !isInDoubt && this.node.state === 'prepared') throw this.#endedElsewhere();
    await Promise.allSettled(brokers.map((brokerId) => this.#tell(brokerId, false)));
  }

  /** Tells the brokers of the commit, and resolves to their replies once the messages are in their partitions. */
  deliver(): Promise<ReplyOf<'endTransaction'>[]> {
    const deadlineMs = performance.now() + this.#timeoutMs;
    return Promise.all(
      this.node.brokers.map(async (brokerId) => {
        for (let failures = 1; ; failures++) {
          try {
            return await this.#tell(brokerId, true, deadlineMs - performance.now());
          } catch (cause) {
            // The node came back with a restore of ZooKeeper, and this commit delivers nothing on that broker.
            if (hasCode(cause, 'TRANSACTION_ENDED')) throw cause;
            if (performance.now() >= deadlineMs || !(cause as MetaqError).retriable) {
              const text = `is committed, so do not send it again. Its messages on broker ${brokerId} appear when that can take them.`;
              throw this.#error('COMMIT_PENDING', `${text} ${messageOf(cause)}`, 'unknown');
            }
          }
          await sleep(backoffMs(failures, 10, 250));
        }
      }),
    );
  }

  /** Removes the transaction's node after `deliver`. If this fails, the brokers remove the node. */
  async forget(): Promise<void> {
    await this.#writes.transact([{ type: 'remove', path: paths.transaction(this.token) }]).catch(() => {});
  }

  async #tell(
    brokerId: number,
    isCommitted: boolean,
    timeoutMs = this.#timeoutMs,
  ): Promise<ReplyOf<'endTransaction'>> {
    const link = this.#cluster.link(brokerId);
    if (link.status === 'down') throw link.reason;
    const request = { token: this.token, isCommitted, withdrawn: this.node.withdrawn };
    const answer =
      link.status === 'up' &&
      (await waitAtMost(timeoutMs, link.connection.request('endTransaction', request)));
    if (!answer) throw new MetaqError('TIMEOUT', `Broker ${brokerId} has not answered.`);
    return answer.reply;
  }

  async #write(operations: readonly Operation[]): Promise<Partial<WriteConflict>> {
    return (await fencedWrite(this.#writes, operations, untilTimeout(this.#timeoutMs))) ?? {};
  }

  /** Reads the node after a conflict. If the write is in doubt, a failed read leaves its outcome unknown. */
  async #read(isInDoubt = false): Promise<Versioned<TransactionNode> | undefined> {
    const { registry } = this.#cluster;
    try {
      const [, node] = await retryRequest(untilTimeout(this.#timeoutMs), () =>
        Promise.all([registry.sync(), readTransaction(registry, this.token)]),
      );
      return node;
    } catch (error) {
      throw withOutcome(error, isInDoubt ? 'unknown' : 'not-written');
    }
  }

  #endedElsewhere(): MetaqError {
    return this.#error('TRANSACTION_ENDED', 'has been ended by another producer or an operator.', 'unknown');
  }

  #error(code: MetaqError['code'], predicate: string, outcome: MetaqError['outcome']): MetaqError {
    return new MetaqError(code, `The transaction ${quote(this.node.id)} ${predicate}`, { outcome });
  }
}
