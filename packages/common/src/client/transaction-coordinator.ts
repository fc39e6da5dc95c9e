import { clearTimeout, performance, setTimeout, sleep } from '../async/index.ts';
import { backoffMs, hasCode, MetaqError, messageOf, quote, type ReplyOf } from '../protocol/index.ts';
import {
  abortOperations,
  advanceOperations,
  beginOperations,
  isOutcomeUnknown,
  isRefused,
  type Operation,
  paths,
  type RefusedError,
  readTransaction,
  type TransactionNode,
  type Versioned,
  WriteBatcher,
} from '../zookeeper/index.ts';
import type { Cluster } from './cluster.ts';

/** What a transaction has staged, which its node says from `prepare` or `commit` on. */
export type StagedSummary = Pick<TransactionNode, 'brokers' | 'messages'>;

const sharedWrites = new WeakMap<Cluster, WriteBatcher>();

/**
 * One transaction's node, and the brokers that must hear of its end. Each step is tried for `timeoutMs`.
 * A failure's outcome is `unknown` unless the step is known not to have been taken.
 */
export class TransactionCoordinator {
  readonly token: string;
  readonly #cluster: Cluster;
  readonly #writes: WriteBatcher;
  readonly #timeoutMs: number;
  #node: Versioned<TransactionNode>;

  constructor(cluster: Cluster, timeoutMs: number, token: string, node: Versioned<TransactionNode>) {
    this.#cluster = cluster;
    this.#writes = sharedWrites.get(cluster) ?? new WriteBatcher(cluster.registry);
    sharedWrites.set(cluster, this.#writes);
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

  /** `offsets` are written along with it, or else nothing is. */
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
      // Had it been committed, its node would still be there.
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

  /** Then tells these brokers, if they can be reached. The others find out by themselves. */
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

  /** After `deliver`. If this fails, the brokers remove the node. */
  async forget(): Promise<void> {
    await this.#writes.transact([{ type: 'remove', path: paths.transaction(this.token) }]).catch(() => {});
  }

  #tell(
    brokerId: number,
    isCommitted: boolean,
    timeoutMs = this.#timeoutMs,
  ): Promise<ReplyOf<'endTransaction'>> {
    return new Promise((resolve, reject) => {
      const link = this.#cluster.link(brokerId);
      if (link.status === 'down') throw link.reason;
      const silence = (): MetaqError => new MetaqError('TIMEOUT', `Broker ${brokerId} has not answered.`);
      if (link.status === 'connecting') throw silence();
      const timer = setTimeout(() => reject(silence()), timeoutMs);
      link.connection
        .request('endTransaction', { token: this.token, isCommitted, withdrawn: this.node.withdrawn })
        .finally(() => clearTimeout(timer))
        .then(({ reply }) => resolve(reply), reject);
    });
  }

  /** Sends what can succeed only once until ZooKeeper answers, after which no attempt can land. */
  async #write(operations: readonly Operation[]): Promise<{ refusal?: RefusedError; isInDoubt: boolean }> {
    const deadlineMs = performance.now() + this.#timeoutMs;
    for (let isInDoubt = false; ; ) {
      try {
        await this.#writes.transact(operations);
        return { isInDoubt };
      } catch (error) {
        if (isRefused(error, 'bad-version', 'no-node', 'node-exists')) return { refusal: error, isInDoubt };
        isInDoubt ||= isOutcomeUnknown(error);
        this.#checkPatience(error, deadlineMs, isInDoubt);
      }
    }
  }

  async #read(isInDoubt: boolean): Promise<Versioned<TransactionNode> | undefined> {
    const { registry } = this.#cluster;
    for (const deadlineMs = performance.now() + this.#timeoutMs; ; ) {
      try {
        return (await Promise.all([registry.sync(), readTransaction(registry, this.token)]))[1];
      } catch (error) {
        this.#checkPatience(error, deadlineMs, isInDoubt);
      }
    }
  }

  /** Trying again does not spin: while there is no connection, a request waits for one before it fails. */
  #checkPatience(error: unknown, deadlineMs: number, isInDoubt: boolean): void {
    if (hasCode(error, 'ZOOKEEPER_UNAVAILABLE') && performance.now() < deadlineMs) return;
    if (!(error instanceof MetaqError)) throw error;
    throw new MetaqError(error.code, error.message, {
      outcome: isInDoubt ? 'unknown' : 'not-written',
      cause: error,
    });
  }

  #endedElsewhere(): MetaqError {
    return this.#error('TRANSACTION_ENDED', 'has been ended by another producer or an operator.', 'unknown');
  }

  #error(code: MetaqError['code'], predicate: string, outcome: MetaqError['outcome']): MetaqError {
    return new MetaqError(code, `The transaction ${quote(this.node.id)} ${predicate}`, { outcome });
  }
}
