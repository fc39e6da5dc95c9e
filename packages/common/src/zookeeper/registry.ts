import { EventEmitter } from 'node:events';
import { clearTimeout, setTimeout } from '../async/index.ts';
import { type Logger, MetaqError, messageOf } from '../protocol/index.ts';
import { AclDigestResolver } from './acl-digest-resolver.ts';
import { ZooKeeperAclPolicy } from './acls.ts';
import { type Ensemble, formatEnsemble, parseConnectString } from './connect-string.ts';
import { type ConnectionOptions, type RegistryEvent, ZooKeeperConnection } from './connection.ts';
import { unavailable } from './failures.ts';
import { InMemoryZooKeeperConnection } from './local-connection.ts';
import type { ZNode } from './operations.ts';
import { paths } from './paths.ts';
import { aclReading, childNodesReading, childrenReading, nodeReading } from './readings.ts';
import { unwatchRequest } from './requests.ts';
import { repeatIfLost } from './retries.ts';
import { type AclUpdate, secureTree } from './securing.ts';
import type { ZooKeeperSession } from './session.ts';
import { type EphemeralScope, PooledZooKeeperHandle } from './shared-connection.ts';
import { type WatchContext, type WatchEvents, WatchedValue } from './watched-value.ts';
import { type Send, ZNodeClient } from './znode-client.ts';

export const DEFAULT_SESSION_TIMEOUT_MS = 6000;
const DEFAULT_CONNECT_TIMEOUT_MS = 10_000;

export interface RegistryOptions {
  /** The address has the form `host:port,host:port/root`. */
  zookeeper: string;
  /** The credentials have the form `user:password`. */
  zookeeperAuth?: string;
  /** A broker sets this. The ACLs of its new nodes then name it and these clients, whatever the stored roster says. */
  broker?: { clientAuths: readonly string[]; formerAuth: string | undefined };
  sessionTimeoutMs?: number;
  /** With a scope, the registry shares a connection with others in this process whose scopes do not overlap its own. */
  scope?: EphemeralScope;
  /** The first connection must succeed within this time. Later reconnections are tried for ever. */
  connectTimeoutMs?: number;
  signal?: AbortSignal;
  logger?: Logger;
}

type Listener = (session: ZooKeeperSession) => void;

/**
 * Gives a broker or a client access to metaq's nodes in ZooKeeper, and owns the connection and the watches. Its own
 * requests go out in whichever session is current. Those that belong to one session go through {@link
 * Registry.session}.
 *
 * The `onChange` of a watched value runs after the first read, after each change, and after the read that follows a
 * reconnect.
 */
export class Registry extends ZNodeClient {
  readonly ensemble: Ensemble;
  readonly #connection: ZooKeeperConnection | InMemoryZooKeeperConnection | PooledZooKeeperHandle;
  readonly #logger: Logger | undefined;
  readonly #listeners = new Map<RegistryEvent, Set<Listener>>();
  readonly #host: WatchContext;
  readonly #acls: ZooKeeperAclPolicy;
  /** Only a broker with ZooKeeper credentials has a resolver. */
  readonly #identities: AclDigestResolver | undefined;

  /** Resolves once the first session has begun. */
  static async connect(options: RegistryOptions): Promise<Registry> {
    const { zookeeperAuth, signal, connectTimeoutMs = DEFAULT_CONNECT_TIMEOUT_MS } = options;
    if (
      zookeeperAuth !== undefined &&
      (typeof zookeeperAuth !== 'string' || !/^[^:]+:/.test(zookeeperAuth))
    ) {
      throw new MetaqError('INVALID_OPTION', 'The ZooKeeper credentials must have the form user:password.');
    }
    const aborted = (): Error => new MetaqError('ABORTED', 'Connecting to ZooKeeper was aborted.');
    if (signal?.aborted) throw aborted();

    const registry = new Registry(parseConnectString(options.zookeeper), options);
    const failure = await new Promise<Error | undefined>((resolve) => {
      const settle = (error?: Error): void => {
        clearTimeout(deadline);
        signal?.removeEventListener('abort', abort);
        stopListening();
        resolve(error);
      };
      const abort = (): void => settle(aborted());
      const deadline = setTimeout(() => settle(registry.#neverReached(connectTimeoutMs)), connectTimeoutMs);
      const stopListening = registry.on('connected', () => settle());
      signal?.addEventListener('abort', abort);
      if (registry.connected) settle();
    });
    try {
      if (failure) throw failure;
      if (options.broker) await registry.#setRoster(options.broker.clientAuths);
      else if (zookeeperAuth !== undefined) await registry.#followRoster();
      return registry;
    } catch (error) {
      await registry.close();
      throw error;
    }
  }

  /** Creates an empty registry in memory, for a broker that has no ZooKeeper. */
  static local(logger?: Logger): Registry {
    return new Registry({ servers: [], root: '/' }, { logger });
  }

  private constructor(ensemble: Ensemble, options: Omit<RegistryOptions, 'zookeeper'>) {
    const send: Send = (request) => connection.send(request);
    const acls = new ZooKeeperAclPolicy(ensemble.root);
    super(ensemble.root, send, acls);
    const { zookeeperAuth, broker } = options;
    this.#acls = acls;
    const watches: WatchEvents = new EventEmitter();
    watches.setMaxListeners(0);
    this.ensemble = ensemble;
    this.#logger = options.logger;
    this.#host = {
      send,
      watches,
      isConnected: () => this.connected,
      unwatch: (path) => this.#unwatch(path),
      guard: (callback) => this.#guard(callback),
      warn: (error) => this.#logger?.warn({ zookeeper: this.address }, messageOf(error)),
    };
    const settings: ConnectionOptions = {
      ensemble,
      auth: [zookeeperAuth, broker?.formerAuth].filter((pair) => pair !== undefined),
      acls,
      sessionTimeoutMs: options.sessionTimeoutMs ?? DEFAULT_SESSION_TIMEOUT_MS,
      onEvent: (event, session) => this.#onEvent(event, session),
      onWatch: (path) => watches.emit(path, path),
    };
    const connection =
      options.scope === undefined
        ? new (this.isLocal ? InMemoryZooKeeperConnection : ZooKeeperConnection)(settings)
        : new PooledZooKeeperHandle(settings, watches, options.scope);
    this.#connection = connection;
    if (zookeeperAuth === undefined || !broker) return;
    const aclPath = this.absolute(paths.acl);
    this.#identities = new AclDigestResolver({
      auth: zookeeperAuth,
      send,
      connection: settings,
      aclPath,
      logger: this.#logger,
    });
  }

  get isLocal(): boolean {
    return this.ensemble.servers.length === 0;
  }

  /** Names the servers and the root, for use in messages. */
  get address(): string {
    return this.isLocal ? 'none' : formatEnsemble(this.ensemble);
  }

  get connected(): boolean {
    return this.#connection.connected;
  }

  /** There is no session between the end of one and the start of the next, and after `close`. */
  get session(): ZooKeeperSession | undefined {
    return this.#connection.session;
  }

  /**
   * Returns a function that removes the listener. No listener hears of the first session, which began during `connect`.
   */
  on(event: RegistryEvent, listener: Listener): () => void {
    const listeners = this.#listeners.get(event) ?? new Set();
    this.#listeners.set(event, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  watchNode(path: string, onChange: (node: ZNode | undefined) => void): WatchedValue<ZNode | undefined> {
    const absolute = this.absolute(path);
    return new WatchedValue(this.#host, absolute, undefined, nodeReading(absolute), onChange);
  }

  /** Watches the names of a node's children, unescaped and sorted. An absent node has no children. */
  watchChildren(path: string, onChange: (names: readonly string[]) => void): WatchedValue<readonly string[]> {
    const absolute = this.absolute(path);
    return new WatchedValue(this.#host, absolute, [], childrenReading(absolute), onChange);
  }

  /** Watches a node's children and their data, by unescaped name. It costs one watch for each child. */
  watchChildNodes(
    path: string,
    onChange: (nodes: ReadonlyMap<string, ZNode>) => void,
  ): WatchedValue<ReadonlyMap<string, ZNode>> {
    const absolute = this.absolute(path);
    return new WatchedValue(this.#host, absolute, new Map(), childNodesReading(absolute), onChange);
  }

  /**
   * A broker calls this to set the ACLs of all nodes. Afterwards only its own credentials may change a node, and
   * `clientAuths` the nodes that clients write. If the broker has no credentials, anyone may.
   */
  async secure(clientAuths: readonly string[]): Promise<AclUpdate> {
    await this.#setRoster(clientAuths);
    return repeatIfLost(() => secureTree(this, this.#host.send, this.#acls));
  }

  /** Ends the session, which removes its ephemeral nodes. It takes a second at most, and never rejects. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  async #setRoster(clientAuths: readonly string[]): Promise<void> {
    this.#acls.roster = await this.#identities?.rosterFor(clientAuths);
  }

  async #followRoster(): Promise<void> {
    const path = this.absolute(paths.acl);
    const view = new WatchedValue(this.#host, path, undefined, aclReading(path), (roster) => {
      this.#acls.roster = roster;
    });
    await repeatIfLost(() => view.refresh());
  }

  /** The reply is ignored. If the request is lost, the socket has ended, and the server's watches have ended with it. */
  #unwatch(path: string): void {
    const connection = this.#connection;
    if (connection instanceof PooledZooKeeperHandle) connection.unwatch(path);
    else if (this.connected && this.#host.watches.listenerCount(path) === 0)
      connection.send(unwatchRequest(path)).catch(() => {});
  }

  #onEvent(event: RegistryEvent, session: ZooKeeperSession): void {
    const fields = { zookeeper: this.address, session: session.id };
    // Watches also fire on a disconnect, so that no watched value seems current in the events that precede `connected`.
    if (event === 'connected' || event === 'disconnected') this.#fireAllWatches();
    if (event === 'connected') {
      this.#logger?.debug(fields, 'Connected to ZooKeeper.');
    } else if (event === 'disconnected') {
      this.#logger?.warn(fields, `Lost ZooKeeper: ${this.#connection.lastFailure}. Reconnecting.`);
    } else if (event === 'ended') {
      this.#logger?.warn(fields, 'The ZooKeeper session expired. Starting a new one.');
    }
    for (const listener of [...(this.#listeners.get(event) ?? [])]) this.#guard(() => listener(session));
  }

  /** A server's watches end with the socket, so changes during a disconnect are never reported. */
  #fireAllWatches(): void {
    const { watches } = this.#host;
    for (const wake of new Set(watches.eventNames().flatMap((path) => watches.listeners(path)))) wake();
  }

  #guard(callback: () => void): void {
    try {
      callback();
    } catch (error) {
      this.#logger?.error({ err: error }, `A ZooKeeper listener failed: ${messageOf(error)}`);
    }
  }

  #neverReached(timeoutMs: number): Error {
    return unavailable(
      `ZooKeeper at ${this.address} was not reached within ${timeoutMs} ms: ${this.#connection.lastFailure}. ` +
        'If it is not running, start it ("metaq dev" runs a local cluster), or correct the address: the zookeeper ' +
        'option or METAQ_ZOOKEEPER for a client, zk.zkConnect for a broker.',
      'not-written',
    );
  }
}
