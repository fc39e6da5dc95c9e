import { inParallel } from '@metaq/common/async';
import { MetaqError, routesKeysByNumber } from '@metaq/common/protocol';
import {
  paths,
  type Registry,
  readTransaction,
  type TopicNode,
  type TransactionNode,
  transactionTokens,
  type WatchedValue,
} from '@metaq/common/zookeeper';
import type { HostedTopics } from '../topics/hosted-topics.ts';
import type { ClusterView } from './cluster-view.ts';

/** Metadata that only ZooKeeper holds. Each data folder keeps a copy, to repair or report what a restore has lost. */
export interface MetadataBackup {
  isDraining: boolean;
  groups: readonly string[];
  prepared: [token: string, node: TransactionNode][];
  /** These topics leave this broker out. If it found one of their names free, it would create another topic under it. */
  otherTopics?: [name: string, node: TopicNode][];
}

const PARALLEL_REQUESTS = 32;
/** The backup is written to disk up to once a second, so its lists are bounded. */
const MAX_LIST_LENGTH = 1000;

/**
 * Keeps an up-to-date `MetadataBackup` by reading ZooKeeper. Followers do so as well as the leader, because any of them
 * may lead first after a restore, and a leader discards the batches of a transaction that has no node.
 */
export class MetadataBackupCollector {
  readonly #registry: Registry;
  readonly #brokerId: number;
  readonly #topics: HostedTopics;
  readonly #cluster: ClusterView;
  readonly #groups: WatchedValue<readonly string[]>;
  /** Each transaction's node as it was last read, by the transaction's token. */
  #transactions = new Map<string, TransactionNode | undefined>();

  constructor(registry: Registry, brokerId: number, topics: HostedTopics, cluster: ClusterView) {
    this.#registry = registry;
    this.#brokerId = brokerId;
    this.#topics = topics;
    this.#cluster = cluster;
    this.#groups = registry.watchChildren(paths.groups, () => {});
  }

  get current(): MetadataBackup {
    const prepared = [...this.#transactions].flatMap(([token, node]): MetadataBackup['prepared'] =>
      node?.state === 'prepared' && node.brokers.includes(this.#brokerId) ? [[token, node]] : [],
    );
    return {
      isDraining: this.#topics.drain.stage !== 'open',
      groups: this.#groups.value.slice(0, MAX_LIST_LENGTH),
      prepared: prepared.slice(0, MAX_LIST_LENGTH),
      otherTopics: this.#cluster.topics
        .filter(({ name, node }) => routesKeysByNumber(node.numbering) && !this.#topics.named(name))
        .slice(0, MAX_LIST_LENGTH)
        .map(({ name, node: { keys: _, ...node } }) => [name, { ...node, brokers: {} }]),
    };
  }

  /**
   * Reads the transactions' nodes, which change too often to be watched. A node that cannot be read keeps its last
   * value.
   */
  async refresh(): Promise<void> {
    const tokens = await transactionTokens(this.#registry).catch(orKeep(undefined));
    if (!tokens) return;
    const nodes = new Map(tokens.sort().map((token) => [token, this.#transactions.get(token)]));
    await inParallel(nodes, PARALLEL_REQUESTS, async ([token, known]) => {
      if (known?.state === 'committed') return;
      const reading = readTransaction(this.#registry, token).then((node) => node?.value);
      nodes.set(token, await reading.catch(orKeep(known)));
    });
    this.#transactions = nodes;
  }
}

function orKeep<Value>(value: Value): (error: unknown) => Value {
  return (error) => {
    if (!(error instanceof MetaqError)) throw error;
    return value;
  };
}
