import { clearInterval, setInterval } from '../async/index.ts';
import { codecs, paths, type Registry, type ReplicaNode, readNode } from '../zookeeper/index.ts';
import type { BrokerConnection } from './connection.ts';

/** Most leader failovers are over before the first probe. */
const PROBE_INTERVAL_MS = 2000;

/**
 * Connects to a broker's in-sync followers at intervals while its leader cannot be reached. The followers refuse these
 * connections and report them to the leader. A leader that hears from no client then hands over to a follower that
 * clients can reach.
 */
export class FollowerProber {
  readonly #registry: Registry;
  readonly #brokerId: number;
  readonly #dial: (replica: ReplicaNode) => BrokerConnection;
  readonly #timer = setInterval(() => void this.#probe(), PROBE_INTERVAL_MS).unref();
  /** Holds the connections that have had no answer yet, by the follower's storage id. */
  readonly #probes = new Map<string, BrokerConnection>();
  #isReading = false;
  #isStopped = false;

  constructor(registry: Registry, brokerId: number, dial: (replica: ReplicaNode) => BrokerConnection) {
    this.#registry = registry;
    this.#brokerId = brokerId;
    this.#dial = dial;
  }

  stop(): void {
    this.#isStopped = true;
    clearInterval(this.#timer);
    for (const connection of this.#probes.values()) connection.close();
  }

  async #probe(): Promise<void> {
    if (this.#isReading) return;
    this.#isReading = true;
    // Without ZooKeeper no follower could take over.
    const node = await readNode(this.#registry, paths.replicaSet(this.#brokerId), codecs.replicaSet).catch(
      () => {},
    );
    this.#isReading = false;
    if (!node || this.#isStopped) return;
    const { members, leader, inSync } = node.value;
    for (const replica of Object.values(members)) {
      const { storageId } = replica;
      if (storageId === leader || !inSync.includes(storageId) || this.#probes.has(storageId)) continue;
      const connection = this.#dial(replica);
      this.#probes.set(storageId, connection);
      const end = (): void => {
        this.#probes.delete(storageId);
        connection.close();
      };
      connection.greeting.then(end, end);
    }
  }
}
