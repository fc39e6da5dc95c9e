/**
 * Lets the clients of one process share ZooKeeper connections, of which a server takes 60 from one address by default.
 *
 * Each client sees a session of its own, which ends when the client closes: nothing more of it is sent, and its
 * ephemeral nodes are removed. Only the session's id is common to them. That id is how a member of a group tells its
 * own nodes from a rival's, so clients that could compete for a node never share one.
 */
import { allowManyListeners, sleep, waitAtMost } from '../async/index.ts';
import { formatEnsemble } from './connect-string.ts';
import {
  type ConnectionOptions,
  type RegistryEvent,
  type Sender,
  ZooKeeperConnection,
} from './connection.ts';
import { EphemeralNodeTracker } from './ephemerals.ts';
import { closed, ignoreRefusal } from './failures.ts';
import { dataRequest, type Request, transactionRequest, unwatchRequest } from './requests.ts';
import { ZooKeeperSession } from './session.ts';
import type { WatchEvents } from './watched-value.ts';

/**
 * Names the ephemeral nodes that a client competes for: `[group]`, or `[group, topic]` if it reads no other topic and
 * its id is unique. It is `null` for a client that creates none.
 */
export type EphemeralScope = readonly string[] | null;

/** Pairs a real ZooKeeper session with the session that one client sees. */
interface ClientSession {
  readonly shared: ZooKeeperSession;
  readonly own: ZooKeeperSession;
  readonly ending: AbortController;
}

const CLOSE_TIMEOUT_MS = 1000;
const CLEANUP_RETRY_MS = 250;

/**
 * This is an entry of the process-wide pool: one ZooKeeper connection and the clients that share it. It closes with the
 * last client.
 */
class ZooKeeperPoolEntry {
  static readonly #all = new Set<ZooKeeperPoolEntry>();
  readonly connection: ZooKeeperConnection;
  readonly clients = new Set<PooledZooKeeperHandle>();
  /** Holds the scopes of the open clients, and of closed clients whose nodes are still being removed. */
  readonly scopes = new Set<NonNullable<EphemeralScope>>();
  readonly #settings: string;

  static find(options: ConnectionOptions, scope: EphemeralScope): ZooKeeperPoolEntry {
    const settings = JSON.stringify([
      formatEnsemble(options.ensemble),
      options.auth,
      options.sessionTimeoutMs,
    ]);
    const fitting = [...ZooKeeperPoolEntry.#all].find(
      (pooled) => pooled.#settings === settings && pooled.#admits(scope),
    );
    return fitting ?? new ZooKeeperPoolEntry(options, settings);
  }

  private constructor({ ensemble, auth, acls, sessionTimeoutMs }: ConnectionOptions, settings: string) {
    this.#settings = settings;
    this.connection = new ZooKeeperConnection({
      ...{ ensemble, auth, acls, sessionTimeoutMs },
      onEvent: (event, session) => {
        for (const client of [...this.clients]) client.onEvent(event, session);
      },
      onWatch: (path) => {
        for (const { watches } of this.clients) watches.emit(path, path);
      },
    });
    ZooKeeperPoolEntry.#all.add(this);
  }

  close(): Promise<void> {
    ZooKeeperPoolEntry.#all.delete(this);
    return this.connection.close();
  }

  #admits(scope: EphemeralScope): boolean {
    if (scope === null) return true;
    const overlaps = (other: readonly string[]): boolean =>
      scope.every((name, index) => name === (other[index] ?? name));
    return this.connection.hasRoomForEphemerals && ![...this.scopes].some(overlaps);
  }
}

/**
 * This is one client's handle on a pooled connection. It behaves like a {@link ZooKeeperConnection} that the client has
 * to itself.
 */
export class PooledZooKeeperHandle implements Sender {
  readonly watches: WatchEvents;
  readonly #options: ConnectionOptions;
  readonly #scope: EphemeralScope;
  readonly #pooled: ZooKeeperPoolEntry;
  readonly #ephemerals = new WeakMap<ZooKeeperSession, EphemeralNodeTracker>();
  #share: ClientSession | undefined;
  #closing: Promise<void> | undefined;

  constructor(options: ConnectionOptions, watches: WatchEvents, scope: EphemeralScope) {
    this.watches = watches;
    this.#options = options;
    this.#scope = scope && [...scope];
    this.#pooled = ZooKeeperPoolEntry.find(options, scope);
    this.#pooled.clients.add(this);
    if (this.#scope) this.#pooled.scopes.add(this.#scope);
    const { session } = this.#pooled.connection;
    this.#share = session && this.#shareOf(session);
  }

  get lastFailure(): string {
    return this.#pooled.connection.lastFailure;
  }

  get connected(): boolean {
    return this.#isOpen && this.#pooled.connection.connected;
  }

  get session(): ZooKeeperSession | undefined {
    return this.#share?.own;
  }

  send<T>(request: Request<T>, shared?: ZooKeeperSession): Promise<T> {
    return this.#isOpen ? this.#pooled.connection.send(request, shared, this) : Promise.reject(closed());
  }

  ephemeralsIn(shared: ZooKeeperSession): EphemeralNodeTracker {
    const ephemerals = this.#ephemerals.get(shared) ?? new EphemeralNodeTracker();
    this.#ephemerals.set(shared, ephemerals);
    return ephemerals;
  }

  /** Frees the server's watches on a path, unless one of the clients still needs them. */
  unwatch(path: string): void {
    const { connection, clients } = this.#pooled;
    if (!connection.connected || [...clients].some(({ watches }) => watches.listenerCount(path) > 0)) return;
    connection.send(unwatchRequest(path)).catch(() => {});
  }

  /**
   * Closing takes a second at most. Ephemeral nodes that remain by then are removed as soon as ZooKeeper answers again.
   */
  close(): Promise<void> {
    if (!this.#isOpen) return this.#closing ?? Promise.resolve();
    const pooled = this.#pooled;
    const share = this.#share;
    pooled.clients.delete(this);
    pooled.connection.withdraw(this);
    this.#share = undefined;
    share?.ending.abort(closed());
    if (pooled.clients.size === 0) {
      this.#closing = pooled.close();
      return this.#closing;
    }
    for (const path of this.watches.eventNames()) this.unwatch(path);
    this.#closing = waitAtMost(CLOSE_TIMEOUT_MS, this.#cleanUp(pooled.connection.session));
    return this.#closing;
  }

  /** The pooled connection calls this with each of its events. */
  onEvent(event: RegistryEvent, session: ZooKeeperSession): void {
    if (!this.#isOpen) return;
    if (event === 'session' && this.#share?.shared !== session) this.#share = this.#shareOf(session);
    const share = this.#share;
    if (share?.shared !== session) return;
    if (event === 'ended') {
      this.#share = undefined;
      share.ending.abort(session.signal.reason);
    }
    this.#options.onEvent(event, share.own);
  }

  get #isOpen(): boolean {
    return this.#pooled.clients.has(this);
  }

  #shareOf(shared: ZooKeeperSession): ClientSession {
    const ending = new AbortController();
    allowManyListeners(ending.signal);
    const state = {
      id: shared.id,
      ending,
      get timeoutMs() {
        return shared.timeoutMs;
      },
      get leaseEnd() {
        return ending.signal.aborted ? 0 : shared.leaseEnd;
      },
    };
    const { ensemble, acls } = this.#options;
    const own = new ZooKeeperSession(ensemble.root, (request) => this.send(request, shared), state, acls);
    return { shared, own, ending };
  }

  /** Removes the client's ephemeral nodes, behind all its earlier requests. Until then its scope stays reserved. */
  async #cleanUp(shared: ZooKeeperSession | undefined): Promise<void> {
    while (shared && !shared.ended) {
      try {
        const { paths } = this.ephemeralsIn(shared);
        await Promise.all([shared.sync(), ...paths.map((path) => this.#remove(shared, path))]);
        break;
      } catch {
        await sleep(CLEANUP_RETRY_MS, { ref: false });
      }
    }
    if (this.#scope) this.#pooled.scopes.delete(this.#scope);
  }

  async #remove(shared: ZooKeeperSession, path: string): Promise<void> {
    const { connection } = this.#pooled;
    const node = await connection.send(dataRequest(path, false), shared);
    if (node?.owner !== shared.id) return;
    const removal = transactionRequest(
      [{ type: 'remove', path, version: node.version }],
      this.#options.acls.of,
    );
    await connection.send(removal, shared).catch(ignoreRefusal('no-node'));
  }
}
