import { posix } from 'node:path';
import { isRefused, type ZooKeeperSession, ZooKeeperWriteBatcher } from '@metaq/common/zookeeper';

export interface AttemptsWrite {
  path: string;
  data: string;
  /** Whether the node exists, as far as the caller knows. */
  hasNode: boolean;
}

/**
 * Writes the attempts nodes of one session's partitions. Each partition's first handler waits for such a write, so many
 * come at once after a rebalance, and they are batched.
 */
export class DeliveryAttemptCountWriter {
  readonly session: ZooKeeperSession;
  readonly #shared: ZooKeeperWriteBatcher;
  readonly #folders = new Map<string, Promise<unknown>>();

  constructor(session: ZooKeeperSession) {
    this.session = session;
    this.#shared = new ZooKeeperWriteBatcher(session);
  }

  /** Sends the write during this call, ahead of the session's next request. */
  async writeNow({ path, data, hasNode }: AttemptsWrite): Promise<void> {
    const { session } = this;
    if (hasNode) return void (await session.write(path, data));
    await session.create(path, data).catch(async (error) => {
      if (isRefused(error, 'node-exists')) return session.write(path, data);
      await session.ensure(posix.dirname(path));
      return session.create(path, data);
    });
  }

  /** Sends the write in one request with those of other partitions. */
  async write(write: AttemptsWrite): Promise<void> {
    const { path, data, hasNode } = write;
    if (!hasNode) await this.#ensureOnce(posix.dirname(path));
    await this.#shared
      .transact([{ type: hasNode ? 'write' : 'create', path, data }])
      .catch((error) => (isRefused(error) ? this.writeNow(write) : Promise.reject(error)));
  }

  /**
   * A missing parent node would fail every write of a new group. If creating it fails here, each write creates it
   * itself.
   */
  #ensureOnce(folder: string): Promise<unknown> {
    const ensuring = this.#folders.get(folder) ?? this.session.ensure(folder).catch(() => {});
    this.#folders.set(folder, ensuring);
    return ensuring;
  }
}
