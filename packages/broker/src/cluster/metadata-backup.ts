import { inParallel } from '@metaq/common/async';
import { MetaqError } from '@metaq/common/protocol';
import {
  paths,
  type Registry,
  readTransaction,
  type TransactionNode,
  transactionTokens,
  type WatchedValue,
} from '@metaq/common/zookeeper';
import type { HostedTopics } from '../topics/hosted-topics.ts';
import type { MetadataBackup } from './rollback-counter.ts';

const PARALLEL_REQUESTS = 32;
/** The facts are written every second, so their lists are bounded. */
const MAX_FACTS = 1000;

/**
 * Follows what a later repair should know of the registry. Followers do so as well as the leader, because after a
 * restore any of them may lead first, and a leader discards the batches of a transaction that has no node.
 */
export class MetadataBackupReader {
  readonly #registry: Registry;
  readonly #brokerId: number;
  readonly #topics: HostedTopics;
  readonly #groups: WatchedValue<readonly string[]>;
  /** By token, each transaction's node as it was last read. */
  #transactions = new Map<string, TransactionNode | undefined>();

  constructor(registry: Registry, brokerId: number, topics: HostedTopics) {
    this.#registry = registry;
    this.#brokerId = brokerId;
    this.#topics = topics;
    this.#groups = registry.watchChildren(paths.groups, () => {});
  }

  get facts(): MetadataBackup {
    const prepared = [...this.#transactions].flatMap(([token, node]): MetadataBackup['prepared'] =>
      node?.state === 'prepared' && node.brokers.includes(this.#brokerId) ? [[token, node]] : [],
    );
    return {
      isDraining: this.#topics.drain.stage !== 'open',
      groups: this.#groups.value.slice(0, MAX_FACTS),
      prepared: prepared.slice(0, MAX_FACTS),
    };
  }

  /** Reads the transactions, which change too often to be watched. What cannot be read stays as it was. */
  async refresh(): Promise<void> {
    const tokens = await transactionTokens(this.#registry).catch(keeping(undefined));
    if (!tokens) return;
    const nodes = new Map(tokens.sort().map((token) => [token, this.#transactions.get(token)]));
    await inParallel(nodes, PARALLEL_REQUESTS, async ([token, known]) => {
      if (known?.state === 'committed') return;
      const reading = readTransaction(this.#registry, token).then((node) => node?.value);
      nodes.set(token, await reading.catch(keeping(known)));
    });
    this.#transactions = nodes;
  }
}

function keeping<Value>(value: Value): (error: unknown) => Value {
  return (error) => {
    if (!(error instanceof MetaqError)) throw error;
    return value;
  };
}
