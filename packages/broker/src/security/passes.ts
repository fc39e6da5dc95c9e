import { createHash, randomBytes } from 'node:crypto';
import { BROKER_USER } from '@metaq/common/client';
import type { Credentials } from '@metaq/common/protocol';
import { codecs, paths, type Registry, type WatchedValue, type ZNode } from '@metaq/common/zookeeper';

/**
 * How brokers know each other. Each process makes up a password, its pass, and puts the digest in its entry in
 * the registry. So a broker is whoever can write `/brokers`, and the registry holds nothing worth stealing.
 */
export class Passes {
  readonly own: Credentials = { user: BROKER_USER, password: randomBytes(32).toString('base64url') };
  readonly ownDigest = digestOf(this.own.password);
  #registry: Registry | undefined;
  #sets: WatchedValue<ReadonlyMap<string, ZNode>> | undefined;
  #digests = new Set<string | undefined>();

  /** Keeps the digests at hand, so that replicas can reconnect while ZooKeeper is down. */
  follow(registry: Registry): void {
    if (this.#sets) return;
    this.#registry = registry;
    this.#sets = registry.watchChildNodes(paths.replicaSets, (sets) => {
      this.#digests = new Set([...sets.values()].flatMap(digestsIn));
    });
  }

  has(pass: string): boolean {
    const digest = digestOf(pass);
    return digest === this.ownDigest || this.#digests.has(digest);
  }

  /** For a broker that has only just started, whose entry the watch may not have brought yet. */
  async lookUp(pass: string): Promise<boolean> {
    const registry = this.#registry;
    if (!registry?.connected) return false;
    const [, ids] = await Promise.all([registry.sync(), registry.children(paths.replicaSets)]);
    const sets = await Promise.all(ids.map((id) => registry.read(paths.child(paths.replicaSets, id))));
    return sets.some((set) => set && digestsIn(set).includes(digestOf(pass)));
  }
}

function digestOf(pass: string): string {
  return createHash('sha256').update(pass).digest('base64url');
}

function digestsIn({ data }: ZNode): (string | undefined)[] {
  try {
    return Object.values(codecs.replicaSet.decode(data, paths.replicaSets).members).map(({ pass }) => pass);
  } catch {
    // Those who need that node report it. The other sets must still be known.
    return [];
  }
}
