import { createHash, randomBytes } from 'node:crypto';
import { BROKER_USER } from '@metaq/common/client';
import type { Credentials } from '@metaq/common/protocol';
import { codecs, paths, type Registry, type WatchedValue, type ZNode } from '@metaq/common/zookeeper';

/**
 * Lets brokers authenticate each other. Each process makes up a password, and puts its digest in its replica set's node
 * in ZooKeeper. So a broker is whoever can write `/brokers`, and ZooKeeper holds nothing worth stealing.
 */
export class InterBrokerCredentials {
  readonly own: Credentials = { user: BROKER_USER, password: randomBytes(32).toString('base64url') };
  readonly ownDigest = digestOf(this.own.password);
  #registry: Registry | undefined;
  #sets: WatchedValue<ReadonlyMap<string, ZNode>> | undefined;
  #digests = new Set<string | undefined>();

  /** Watches the digests and keeps them in memory, so that replicas can reconnect while ZooKeeper is down. */
  follow(registry: Registry): void {
    if (this.#sets) return;
    this.#registry = registry;
    this.#sets = registry.watchChildNodes(paths.replicaSets, (sets) => {
      this.#digests = new Set([...sets.values()].flatMap(digestsIn));
    });
  }

  has(password: string): boolean {
    const digest = digestOf(password);
    return digest === this.ownDigest || this.#digests.has(digest);
  }

  /** Refreshes the digests first, because the watch may not yet have delivered the digest of a broker that has just started. */
  async lookUp(password: string): Promise<boolean> {
    if (!this.#registry?.connected) return false;
    await this.#sets?.refresh();
    return this.has(password);
  }
}

function digestOf(password: string): string {
  return createHash('sha256').update(password).digest('base64url');
}

function digestsIn({ data }: ZNode): (string | undefined)[] {
  try {
    return Object.values(codecs.replicaSet.decode(data, paths.replicaSets).members).map(({ pass }) => pass);
  } catch {
    // The code that needs a malformed node reports it. The digests of the other replica sets must still be usable.
    return [];
  }
}
