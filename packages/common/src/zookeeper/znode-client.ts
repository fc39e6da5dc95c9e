import { posix } from 'node:path';
import { ZooKeeperAclPolicy } from './acls.ts';
import { unescapeName } from './escaping.ts';
import { isRefused } from './failures.ts';
import type { Operation, ZNode } from './operations.ts';
import { childrenRequest, dataRequest, type Request, syncRequest, transactionRequest } from './requests.ts';
import { repeatIfLost } from './retries.ts';

export type Send = <T>(request: Request<T>) => Promise<T>;

/**
 * Reads and writes the ZooKeeper nodes under a root. Requests are pipelined, and take effect in the order made.
 * A request made while disconnected waits for the connection, for a session timeout at most.
 *
 * A request fails in one of three ways:
 * - refused: a {@link RefusedError}, see {@link isRefused};
 * - never sent: `ZOOKEEPER_UNAVAILABLE` or `CLOSED`, with the outcome `not-written`;
 * - sent but not answered: `ZOOKEEPER_UNAVAILABLE` with the outcome `unknown`, see {@link isOutcomeUnknown}.
 */
export class ZNodeClient {
  readonly root: string;
  readonly #send: Send;
  readonly #acls: ZooKeeperAclPolicy;

  constructor(root: string, send: Send, acls = new ZooKeeperAclPolicy(root)) {
    this.root = root;
    this.#send = send;
    this.#acls = acls;
  }

  /** Returns the path with the root before it, as ZooKeeper's own tools show it. */
  absolute(path: string): string {
    if (path === '/') return this.root;
    return this.root === '/' ? path : this.root + path;
  }

  async read(path: string): Promise<ZNode | undefined> {
    return this.#send(dataRequest(this.absolute(path), false));
  }

  /** Reads the names of a node's children, unescaped and sorted. An absent node has no children. */
  async children(path: string): Promise<string[]> {
    const segments = await this.#send(childrenRequest(this.absolute(path), false));
    return (segments ?? []).map(unescapeName).sort();
  }

  /** Makes later reads reflect every write made before this call, whichever server answers them. */
  sync(): Promise<void> {
    return this.#send(syncRequest());
  }

  /** Does all of the operations or none. Resolves to the new version of each node created or written. */
  async transact(operations: readonly Operation[]): Promise<(number | undefined)[]> {
    if (operations.length === 0) return [];
    const rooted = operations.map((operation) => ({ ...operation, path: this.absolute(operation.path) }));
    return this.#send(transactionRequest(rooted, this.#acls.of));
  }

  async create(path: string, data = '', { ephemeral = false } = {}): Promise<void> {
    await this.transact([{ type: 'create', path, data, ephemeral }]);
  }

  /** Resolves to the node's new version. */
  async write(path: string, data: string, version?: number): Promise<number> {
    const [written] = await this.transact([{ type: 'write', path, data, version }]);
    return written as number;
  }

  async remove(path: string, version?: number): Promise<void> {
    await this.transact([{ type: 'remove', path, version }]);
  }

  /** Creates the node and its ancestors, the root included, where they are missing. They are persistent and empty. */
  ensure(path: string): Promise<void> {
    return repeatIfLost(() => this.#ensure(this.absolute(path)));
  }

  async #ensure(path: string): Promise<void> {
    if (path === '/') return;
    try {
      // Reading first spares ZooKeeper a logged write, and needs no right to create in the parent.
      if (await this.#send(dataRequest(path, false))) return;
      await this.#ensure(posix.dirname(path));
      await this.#send(transactionRequest([{ type: 'create', path }], this.#acls.of));
    } catch (error) {
      if (!isRefused(error, 'node-exists')) throw error;
    }
  }
}
