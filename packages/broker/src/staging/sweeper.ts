import { setTimeout as sleep } from 'node:timers/promises';
import { inParallel } from '@metaq/common/async';
import { type Logger, MetaqError, messageOf } from '@metaq/common/protocol';
import {
  abortOperations,
  codecs,
  isRefused,
  paths,
  type Registry,
  readTransaction,
  type TransactionNode,
  transactionTokens,
  type Versioned,
} from '@metaq/common/zookeeper';
import type { SystemSettings } from '../config/index.ts';
import type { RestoredTransactions } from './restored-transactions.ts';
import type { Stage } from './stage.ts';

const SWEEP_MS = 400;
/** While it knows of no transaction, it asks ZooKeeper only at one turn in so many. */
const QUIET_TURNS = 5;
const PARALLEL_READS = 64;

interface Sighting {
  /** On this broker's monotonic clock, as are the others, so that no clock has to agree with another. */
  firstMs: number;
  committedMs?: number;
  preparedId?: string;
  /** Whether a restore of ZooKeeper has brought its node back. It is absent until that has been asked. */
  hasReturned?: boolean;
}

/** Ends the transactions whose producers have not, by what their nodes say. It lasts for one leader epoch. */
export class Sweeper {
  readonly #stage: Stage;
  readonly #restored: RestoredTransactions;
  readonly #registry: Registry;
  readonly #settings: SystemSettings;
  readonly #logger: Logger;
  #sightings = new Map<string, Sighting>();

  constructor(
    stage: Stage,
    restored: RestoredTransactions,
    registry: Registry,
    settings: SystemSettings,
    logger: Logger,
  ) {
    this.#stage = stage;
    this.#restored = restored;
    this.#registry = registry;
    this.#settings = settings;
    this.#logger = logger;
  }

  /** The id of a transaction that the last sweep found prepared. */
  preparedIdOf(token: string): string | undefined {
    return this.#sightings.get(token)?.preparedId;
  }

  /** Rejects when `signal` aborts. */
  async run(signal: AbortSignal): Promise<void> {
    // Without ZooKeeper nothing says what was decided, so transactions stay staged until it is back.
    for (let turn = 0; !this.#registry.isLocal; turn++) {
      await sleep(SWEEP_MS, undefined, { signal, ref: false });
      const isQuiet = this.#sightings.size === 0 && this.#stage.contents.transactions.size === 0;
      if (isQuiet && turn % QUIET_TURNS > 0) continue;
      if (this.#stage.isReady && this.#registry.connected) await this.#sweep().catch(this.#putOff);
    }
  }

  async #sweep(): Promise<void> {
    const listed = await transactionTokens(this.#registry);
    const tokens = new Set([...listed, ...this.#stage.contents.transactions.keys()]);
    this.#restored.forgetAllBut(tokens);
    const before = this.#sightings;
    const firstMs = performance.now();
    this.#sightings = new Map([...tokens].map((token) => [token, before.get(token) ?? { firstMs }]));
    // Nearly all are gone by the second sweep, and so cost no read.
    const lingering = [...before].filter(([token]) => tokens.has(token));
    await inParallel(lingering, PARALLEL_READS, ([token, sighting]) =>
      this.#review(token, sighting).catch(this.#putOff),
    );
  }

  async #review(token: string, sighting: Sighting): Promise<void> {
    const node = await readTransaction(this.#registry, token);
    sighting.preparedId = node?.value.state === 'prepared' ? node.value.id : undefined;
    if (node?.value.brokers.includes(this.#settings.brokerId))
      sighting.hasReturned ??= await this.#hasReturned(token, node);
    if (!node) await this.#discardIfGone(token);
    else if (node.value.state === 'prepared' && sighting.hasReturned) await this.#removeReturned(token, node);
    else if (node.value.state === 'committed') await this.#finish(token, node, sighting);
    else if (node.value.state === 'open') await this.#abortIfOverdue(token, node, sighting);
  }

  async #hasReturned(token: string, { value }: Versioned<TransactionNode>): Promise<boolean> {
    if (!(await this.#restored.hasReturned(token))) return false;
    this.#logger.warn({ transaction: value.id, token }, this.#restored.describeReturned(value.id));
    return true;
  }

  /** Another broker may still hold its share, and only the transaction's owner knows how it ended. */
  async #removeReturned(token: string, node: Versioned<TransactionNode>): Promise<void> {
    if (node.value.brokers.length > 1) return;
    // Only the present leader can commit this, and only it knows that nothing is staged.
    await this.#stage.end({ token, isCommitted: false, withdrawn: [] });
    await this.#registry.transact(abortOperations(token, node));
  }

  /** A read may be stale. A transaction goes through ZooKeeper's leader, so its refusal is evidence. */
  async #discardIfGone(token: string): Promise<void> {
    if (!this.#stage.contents.transactions.has(token) || this.#restored.mayBePutBack) return;
    try {
      await this.#registry.transact([
        // A registry that has been wiped says nothing of what was decided.
        { type: 'check', path: paths.replicaSet(this.#settings.brokerId) },
        { type: 'check', path: paths.transaction(token) },
      ]);
    } catch (error) {
      if (!isRefused(error, 'no-node') || error.index === 0) throw error;
      await this.#restored.checkDiscard(token);
      await this.#stage.end({ token, isCommitted: false, withdrawn: [] });
    }
  }

  async #finish(
    token: string,
    { value, version }: Versioned<TransactionNode>,
    sighting: Sighting,
  ): Promise<void> {
    const { brokerId } = this.#settings;
    const path = paths.transaction(token);
    sighting.committedMs ??= performance.now();
    const isKept = performance.now() - sighting.committedMs <= value.keepMs;
    // While the node lists this broker, a producer that is committing learns that nothing was left to deliver.
    if (sighting.hasReturned && isKept) return;
    if (value.brokers.includes(brokerId)) {
      const ending = { token, isCommitted: true, withdrawn: value.withdrawn };
      // Its batches may be many or unreadable, and the other transactions must not wait. A later sweep goes on.
      if (this.#stage.contents.transactions.has(token)) return this.#stage.startEnding(ending);
      await this.#stage.end(ending);
      const brokers = value.brokers.filter((id) => id !== brokerId);
      await this.#registry.write(path, codecs.transaction.encode({ ...value, brokers }), version);
    } else if (value.brokers.length === 0 && !isKept) {
      await this.#registry.remove(path, version);
    }
  }

  async #abortIfOverdue(
    token: string,
    node: Versioned<TransactionNode>,
    { firstMs }: Sighting,
  ): Promise<void> {
    const timeoutMs = Math.min(node.value.timeoutMs, 1000 * this.#settings.maxTxTimeoutInSeconds);
    if (performance.now() - firstMs < timeoutMs) return;
    await this.#registry.transact(abortOperations(token, node));
    this.#logger.warn({ transaction: node.value.id, timeoutMs }, 'Aborted a transaction at its timeout');
    await this.#discardIfGone(token);
  }

  /** Whatever stood in the way, the next sweep starts from what stands then. */
  readonly #putOff = (error: unknown): void => {
    if (!(error instanceof MetaqError)) throw error;
    this.#logger.debug({}, `A transaction is left to the next sweep. ${messageOf(error)}`);
  };
}
