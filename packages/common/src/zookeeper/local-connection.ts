import { posix } from 'node:path';
import { allowManyListeners } from '../async/index.ts';
import { MetaqError } from '../protocol/index.ts';
import type { ConnectionOptions } from './connection.ts';
import { type Refusal, refusalFor } from './failures.ts';
import type { Operation, ZNode } from './operations.ts';
import type { Request, RequestIntent } from './requests.ts';
import { ZooKeeperSession } from './session.ts';

const SESSION_ID = 'local';

/**
 * Stands in for ZooKeeper in a broker that runs without it: the same requests, answered from memory, in one
 * session that never lapses. Nobody else sees these nodes, and the broker writes them anew at each start.
 */
export class InMemoryZooKeeperConnection {
  readonly lastFailure = '';
  session: ZooKeeperSession | undefined;
  readonly #ending = new AbortController();
  readonly #onWatch: (path: string) => void;
  readonly #nodes = new Map<string, ZNode>();
  /** Holds the names of the children of each path that has ever had any. */
  readonly #children = new Map<string, Set<string>>();
  #zxid = 0n;

  constructor({ sessionTimeoutMs, onWatch }: ConnectionOptions) {
    this.#onWatch = onWatch;
    this.#put('/', { data: '', version: 0, owner: undefined, createdZxid: 0n, modifiedZxid: 0n });
    allowManyListeners(this.#ending.signal);
    this.session = new ZooKeeperSession('/', (request) => this.send(request), {
      id: SESSION_ID,
      timeoutMs: sessionTimeoutMs,
      leaseEnd: Number.POSITIVE_INFINITY,
      ending: this.#ending,
    });
  }

  get connected(): boolean {
    return this.session !== undefined;
  }

  async send<T>({ intent }: Request<T>): Promise<T> {
    if (this.connected) return this.#answer(intent) as T;
    throw new MetaqError('CLOSED', 'The registry is closed.', { outcome: 'not-written' });
  }

  async close(): Promise<void> {
    this.session = undefined;
    this.#ending.abort();
  }

  #answer(intent: RequestIntent): unknown {
    if (intent.type === 'sync' || intent.type === 'acl' || intent.type === 'unwatch') return undefined;
    if (intent.type === 'transaction') return this.#transact(intent.operations);
    const node = this.#nodes.get(intent.path);
    if (!node || intent.type === 'data') return node && { ...node };
    return intent.type === 'exists' || [...(this.#children.get(intent.path) ?? [])];
  }

  #transact(operations: readonly Operation[]): (number | undefined)[] {
    const replaced: [path: string, node: ZNode | undefined][] = [];
    const changed = new Set<string>();
    this.#zxid++;
    const versions = operations.map((operation, index) => {
      const { type, path } = operation;
      const node = this.#nodes.get(path);
      const refusal = this.#refusalOf(operation, node);
      if (refusal) {
        for (const entry of replaced.reverse()) this.#put(...entry);
        throw refusalFor(refusal, path, index);
      }
      if (operation.type === 'check') return undefined;
      const next = this.#resultOf(operation, node);
      replaced.push([path, node]);
      this.#put(path, next);
      changed.add(path);
      if (type !== 'write') changed.add(posix.dirname(path));
      return next?.version;
    });
    for (const path of changed) this.#onWatch(path);
    return versions;
  }

  #refusalOf(operation: Operation, node: ZNode | undefined): Exclude<Refusal, 'other'> | undefined {
    const { path } = operation;
    if (operation.type === 'create') {
      if (node) return 'node-exists';
      return this.#nodes.has(posix.dirname(path)) ? undefined : 'no-node';
    }
    if (!node) return 'no-node';
    if ((operation.version ?? node.version) !== node.version) return 'bad-version';
    return operation.type === 'remove' && this.#children.get(path)?.size ? 'not-empty' : undefined;
  }

  #resultOf(operation: Operation, node: ZNode | undefined): ZNode | undefined {
    const modifiedZxid = this.#zxid;
    if (operation.type === 'write')
      return node && { ...node, data: operation.data, version: node.version + 1, modifiedZxid };
    if (operation.type !== 'create') return undefined;
    const owner = operation.ephemeral ? SESSION_ID : undefined;
    return { data: operation.data ?? '', version: 0, owner, createdZxid: modifiedZxid, modifiedZxid };
  }

  #put(path: string, node: ZNode | undefined): void {
    if (node) this.#nodes.set(path, node);
    else this.#nodes.delete(path);
    if (path === '/') return;
    const { dir, base } = posix.parse(path);
    const siblings = this.#children.get(dir) ?? new Set();
    this.#children.set(dir, siblings);
    if (node) siblings.add(base);
    else siblings.delete(base);
  }
}
