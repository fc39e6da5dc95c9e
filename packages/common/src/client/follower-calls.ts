import { clearInterval, setInterval } from '../async/index.ts';
import { codecs, paths, type Registry, type ReplicaNode, readNode } from '../zookeeper/index.ts';
import type { Connection } from './connection.ts';

/** Most changes of leader are over before the first call. */
const CALL_EVERY_MS = 2000;

/**
 * Calls a broker's followers for as long as its leader cannot be reached. They refuse the calls, and report them to the
 * leader. A leader that hears from no client at all then hands over to a follower that clients do reach.
 */
export class FollowerCalls {
  readonly #registry: Registry;
  readonly #brokerId: number;
  readonly #dial: (replica: ReplicaNode) => Connection;
  readonly #timer = setInterval(() => void this.#call(), CALL_EVERY_MS).unref();
  /** By storage id, the calls that have had no answer yet. */
  readonly #calls = new Map<string, Connection>();
  #isReading = false;
  #isStopped = false;

  constructor(registry: Registry, brokerId: number, dial: (replica: ReplicaNode) => Connection) {
    this.#registry = registry;
    this.#brokerId = brokerId;
    this.#dial = dial;
  }

  stop(): void {
    this.#isStopped = true;
    clearInterval(this.#timer);
    for (const connection of this.#calls.values()) connection.close();
  }

  async #call(): Promise<void> {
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
      if (storageId === leader || !inSync.includes(storageId) || this.#calls.has(storageId)) continue;
      const connection = this.#dial(replica);
      this.#calls.set(storageId, connection);
      const end = (): void => {
        this.#calls.delete(storageId);
        connection.close();
      };
      connection.greeting.then(end, end);
    }
  }
}
