import { MetaqError, quote } from '../protocol/index.ts';
import { isOutcomeUnknown } from './failures.ts';
import type { Operation } from './operations.ts';

/**
 * The end of a session is one transaction that lists its ephemeral nodes. ZooKeeper logs it whatever its size, and
 * cannot read it back if it is over twice `jute.maxbuffer`: its servers would fail, and never start again.
 */
const MAX_EPHEMERAL_BYTES = 2_000_000;

interface TrackedNode {
  /** How many requests to create the node have no reply yet. */
  pendingCreates: number;
  mayExist: boolean;
}

/** Tracks the ephemeral nodes that one session has or may have, and keeps their paths within ZooKeeper's limit. */
export class EphemeralNodeTracker {
  readonly #nodes = new Map<string, TrackedNode>();
  #bytes = 0;

  /** Lists the paths, the most recently created first. */
  get paths(): string[] {
    return [...this.#nodes.keys()].reverse();
  }

  /** True while the session uses less than a tenth of the limit. */
  get hasRoom(): boolean {
    return this.#bytes < MAX_EPHEMERAL_BYTES / 10;
  }

  /** Sends a transaction and tracks its nodes. Throws if it would give the session too many ephemeral nodes. */
  async admit<T>(operations: readonly Operation[], send: () => Promise<T>): Promise<T> {
    const created = operations.filter(createsEphemeral).map(({ path }) => path);
    const fresh = created.filter((path) => !this.#nodes.has(path));
    const bytes = fresh.reduce((sum, path) => sum + bytesOf(path), this.#bytes);
    if (fresh.length > 0 && bytes > MAX_EPHEMERAL_BYTES) throw tooMany(fresh[0] as string, bytes);
    for (const path of created) this.#update(path, +1);
    try {
      const result = await send();
      for (const operation of operations) {
        if (operation.type === 'remove') this.#update(operation.path, 0, false);
        else if (createsEphemeral(operation)) this.#update(operation.path, -1, true);
      }
      return result;
    } catch (error) {
      for (const path of created) this.#update(path, -1, isOutcomeUnknown(error) || undefined);
      throw error;
    }
  }

  /** A node stays tracked while it may exist or a request to create it is pending. */
  #update(path: string, addedCreates: number, mayExist?: boolean): void {
    const node = this.#nodes.get(path) ?? { pendingCreates: 0, mayExist: false };
    node.pendingCreates += addedCreates;
    node.mayExist = mayExist ?? node.mayExist;
    if (this.#nodes.delete(path)) this.#bytes -= bytesOf(path);
    if (node.pendingCreates === 0 && !node.mayExist) return;
    this.#nodes.set(path, node);
    this.#bytes += bytesOf(path);
  }
}

function createsEphemeral(operation: Operation): boolean {
  return operation.type === 'create' && operation.ephemeral === true;
}

/** ZooKeeper stores four bytes of length before each path. */
function bytesOf(path: string): number {
  return 4 + Buffer.byteLength(path);
}

function tooMany(path: string, bytes: number): MetaqError {
  return new MetaqError(
    'LIMIT_EXCEEDED',
    `With ${quote(path)}, the paths of this session's ephemeral nodes would take ${bytes} bytes, and ZooKeeper ` +
      `can end a session with ${MAX_EPHEMERAL_BYTES}. Share the partitions among more consumers, or use shorter names.`,
    { outcome: 'not-written' },
  );
}
