import { randomInt } from 'node:crypto';
import { allowManyListeners, clearTimeout, performance, setTimeout } from '../async/index.ts';
import type { MetaqError } from '../protocol/index.ts';
import type { ZooKeeperAclPolicy } from './acls.ts';
import { type Ensemble, formatEnsemble, type HostPort } from './connect-string.ts';
import { EphemeralNodeTracker } from './ephemerals.ts';
import { closed, unavailable } from './failures.ts';
import { prefetchHost } from './host-lookup.ts';
import { formatSessionId, type Request } from './requests.ts';
import { type SessionState, ZooKeeperSession } from './session.ts';
import { type SessionCredentials, ZooKeeperSocket } from './socket.ts';

export type RegistryEvent =
  /** A new session has begun, and owns no ephemeral nodes yet. The event `connected` follows. */
  | 'session'
  /** Requests flow again, in a new session or a resumed one. */
  | 'connected'
  | 'disconnected'
  /** The session's `alive` has turned false: by now its ephemeral nodes may be gone. */
  | 'lapsed'
  /** The session's `alive` has turned true again: it has kept its nodes. */
  | 'renewed'
  /** The session is over. A new one follows by itself. Closing the registry is not reported. */
  | 'ended';

export interface ConnectionOptions {
  ensemble: Ensemble;
  /** Each credential has the form `user:password`. */
  auth: readonly string[];
  acls: ZooKeeperAclPolicy;
  sessionTimeoutMs: number;
  onEvent(event: RegistryEvent, session: ZooKeeperSession): void;
  onWatch(path: string): void;
}

interface ActiveSession {
  readonly session: ZooKeeperSession;
  readonly state: SessionState;
  readonly credentials: SessionCredentials;
  readonly ephemerals: EphemeralNodeTracker;
  /** This is the latest ZooKeeper transaction id that this session has seen. Its reads must never show an older state. */
  zxid: bigint;
  lapsed: boolean;
}

/** One of several clients that share a connection. Each tracks the ephemeral nodes that it has created. */
export interface Sender {
  ephemeralsIn(session: ZooKeeperSession): EphemeralNodeTracker;
}

interface HeldRequest {
  session: ZooKeeperSession | undefined;
  sender: Sender | undefined;
  deadline: NodeJS.Timeout;
  send(link: ZooKeeperSocket): void;
  reject(error: Error): void;
}

/**
 * A session counts as alive for this share of its timeout. The rest covers clock drift, and the delay with which a
 * ZooKeeper follower reports heartbeats to its leader.
 */
const LEASE_SHARE = 2 / 3;
const MIN_HANDSHAKE_TIMEOUT_MS = 1000;
const MAX_HANDSHAKE_TIMEOUT_MS = 4000;
const MAX_RETRY_DELAY_MS = 500;

/**
 * Keeps a ZooKeeper session alive across sockets and servers, and begins a new session when one expires. It owns the
 * session's lease and the requests that wait for a socket, and it reconnects until it is closed.
 */
export class ZooKeeperConnection {
  lastFailure = 'it did not answer';
  readonly #options: ConnectionOptions;
  readonly #held = new Set<HeldRequest>();
  #link: ZooKeeperSocket | undefined;
  #connected = false;
  #active: ActiveSession | undefined;
  #serverIndex: number;
  /** This is the session timeout that a server last granted, or else the one that was asked for. */
  #timeoutMs: number;
  #failures = 0;
  #retry: NodeJS.Timeout | undefined;
  #lapse: NodeJS.Timeout | undefined;
  #closing: Promise<void> | undefined;

  constructor(options: ConnectionOptions) {
    this.#options = options;
    this.#timeoutMs = options.sessionTimeoutMs;
    this.#serverIndex = randomInt(options.ensemble.servers.length);
    this.#dial();
    // When its server fails, a session has no time to wait for a slow lookup of the next.
    for (const { host } of options.ensemble.servers) void prefetchHost(host);
  }

  get connected(): boolean {
    return this.#connected;
  }

  get session(): ZooKeeperSession | undefined {
    return this.#active?.session;
  }

  get hasRoomForEphemerals(): boolean {
    return this.#active?.ephemerals.hasRoom ?? true;
  }

  /**
   * Sends a request, or holds it until there is a socket. If `session` is given, it is sent in that session or not at
   * all.
   */
  send<T>(request: Request<T>, session?: ZooKeeperSession, sender?: Sender): Promise<T> {
    if (this.#closing) return Promise.reject(closed());
    if (session?.ended) return Promise.reject(sessionEnded(session));
    if (this.#connected && this.#link) return this.#forward(this.#link, request, sender);
    return new Promise((resolve, reject) => {
      const held: HeldRequest = {
        session,
        sender,
        deadline: setTimeout(() => this.#release(held).reject(this.#unreachable()), this.#timeoutMs),
        send: (link) => resolve(this.#forward(link, request, sender)),
        reject,
      };
      this.#held.add(held);
    });
  }

  /** Rejects the requests of one sender that are still waiting for a connection. */
  withdraw(sender: Sender): void {
    for (const held of this.#held) if (held.sender === sender) this.#release(held).reject(closed());
  }

  close(): Promise<void> {
    if (this.#closing) return this.#closing;
    // This is set first, because ending the socket and the session calls back into this class.
    this.#closing = Promise.resolve().then(() => this.#link?.close());
    this.#connected = false;
    clearTimeout(this.#retry);
    for (const held of this.#held) this.#release(held).reject(closed());
    this.#endSession();
    return this.#closing;
  }

  #forward<T>(link: ZooKeeperSocket, request: Request<T>, sender: Sender | undefined): Promise<T> {
    const { intent } = request;
    if (intent.type !== 'transaction') return link.send(request);
    const { session, ephemerals } = this.#active as ActiveSession;
    const send = (): Promise<T> => ephemerals.admit(intent.operations, () => link.send(request));
    return sender ? sender.ephemeralsIn(session).admit(intent.operations, send) : send();
  }

  #dial(): void {
    const { ensemble, auth, sessionTimeoutMs, onWatch } = this.#options;
    const { servers } = ensemble;
    const active = this.#active;
    // The handshake gets only a share of the session timeout, which leaves time to try the other servers.
    const shareMs = this.#timeoutMs / Math.max(servers.length, 3);
    const link: ZooKeeperSocket = new ZooKeeperSocket({
      server: servers[this.#serverIndex++ % servers.length] as HostPort,
      auth,
      sessionTimeoutMs,
      handshakeTimeoutMs: Math.min(Math.max(shareMs, MIN_HANDSHAKE_TIMEOUT_MS), MAX_HANDSHAKE_TIMEOUT_MS),
      resume: active?.credentials,
      // A wiped server never reaches the old transaction id, and would hang up for ever. Once the lease is
      // over, ask for none: a wiped server then reports the session expired, and a restarted one resumes it.
      isStrict: active?.session.alive === true,
      seenZxid: active?.zxid ?? 0n,
      onOpen: (credentials, askedAt) => this.#onOpen(link, credentials, askedAt),
      onHeartbeat: (sentAt) => link === this.#link && this.#connected && this.#extendLease(sentAt),
      onWatch,
      onEnd: (reason, expired) => this.#onEnd(link, reason, expired),
    });
    this.#link = link;
  }

  #onOpen(link: ZooKeeperSocket, credentials: SessionCredentials, askedAt: number): void {
    if (this.#closing) return;
    if (this.#active && link.zxid < this.#active.zxid) {
      // Even after a sync the server lacks what this session has seen, so it was restored from an older copy.
      this.#endSession();
      void link.close();
      return;
    }
    const isNew = this.#active === undefined;
    this.#active ??= this.#beginSession(credentials);
    const { session, state } = this.#active;
    state.timeoutMs = credentials.timeoutMs;
    this.#timeoutMs = credentials.timeoutMs;
    this.#connected = true;
    this.#failures = 0;
    for (const held of this.#held) this.#release(held).send(link);
    this.#extendLease(askedAt, isNew);
    if (isNew) this.#emit('session', session);
    this.#emit('connected', session);
  }

  #onEnd(link: ZooKeeperSocket, reason: string, expired: boolean): void {
    if (this.#closing) return;
    this.lastFailure = reason;
    this.#link = undefined;

    // Try the whole ensemble without a pause, then back off, at random so that clients do not come in step.
    const rounds = ++this.#failures / this.#options.ensemble.servers.length;
    const longestMs = Math.min(10 * 2 ** rounds, this.#timeoutMs / 6, MAX_RETRY_DELAY_MS);
    const delayMs = Number.isInteger(rounds) && !expired ? longestMs * (0.5 + Math.random() / 2) : 0;
    this.#retry = setTimeout(() => this.#dial(), delayMs);

    if (this.#connected && this.#active) {
      this.#connected = false;
      this.#active.zxid = link.zxid;
      this.#emit('disconnected', this.#active.session);
    }
    if (expired) this.#endSession();
  }

  #beginSession(credentials: SessionCredentials): ActiveSession {
    const ending = new AbortController();
    allowManyListeners(ending.signal);
    const state = {
      id: formatSessionId(credentials.id),
      timeoutMs: credentials.timeoutMs,
      leaseEnd: 0,
      ending,
    };
    const session: ZooKeeperSession = new ZooKeeperSession(
      this.#options.ensemble.root,
      (request) => this.send(request, session),
      state,
      this.#options.acls,
    );
    return { session, state, credentials, ephemerals: new EphemeralNodeTracker(), zxid: 0n, lapsed: false };
  }

  #endSession(): void {
    if (this.#active === undefined) return;
    const { session, state } = this.#active;
    this.#active = undefined;
    clearTimeout(this.#lapse);
    state.leaseEnd = 0;
    for (const held of this.#held) {
      if (held.session === session) this.#release(held).reject(sessionEnded(session));
    }
    state.ending.abort(sessionEnded(session));
    this.#emit('ended', session);
  }

  /**
   * Extends the lease. The server heard from the session at `sentAt` or later, so it keeps it for a timeout from then.
   */
  #extendLease(sentAt: number, isNew = false): void {
    const active = this.#active as ActiveSession;
    const { session, state } = active;
    const lapse = (): void => {
      if (active.lapsed) return;
      active.lapsed = true;
      this.#emit('lapsed', session);
    };
    // A caller may have seen the lease lapse before the timer ran, and may be waiting for `renewed`.
    if (!isNew && !session.alive) lapse();
    if (session.ended) return;

    state.leaseEnd = Math.max(state.leaseEnd, sentAt + state.timeoutMs * LEASE_SHARE);
    clearTimeout(this.#lapse);
    const awaitLapse = (): void => {
      // A timer may run up to a millisecond early.
      this.#lapse = setTimeout(
        () => (session.alive ? awaitLapse() : lapse()),
        Math.max(1, state.leaseEnd - performance.now()),
      );
    };
    awaitLapse();
    if (active.lapsed && session.alive) {
      active.lapsed = false;
      this.#emit('renewed', session);
    }
  }

  #emit(event: RegistryEvent, session: ZooKeeperSession): void {
    if (!this.#closing) this.#options.onEvent(event, session);
  }

  #release(held: HeldRequest): HeldRequest {
    clearTimeout(held.deadline);
    this.#held.delete(held);
    return held;
  }

  #unreachable(): MetaqError {
    const address = formatEnsemble(this.#options.ensemble);
    return unavailable(`ZooKeeper at ${address} cannot be reached: ${this.lastFailure}.`, 'not-written');
  }
}

function sessionEnded(session: ZooKeeperSession): MetaqError {
  return unavailable(`The ZooKeeper session ${session.id} has ended.`, 'not-written');
}
