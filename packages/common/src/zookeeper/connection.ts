import { randomInt } from 'node:crypto';
import { allowManyListeners, clearTimeout, performance, setTimeout } from '../async/index.ts';
import type { MetaqError } from '../protocol/index.ts';
import type { Acls } from './acls.ts';
import { type Ensemble, formatEnsemble, type HostPort } from './connect-string.ts';
import { Ephemerals } from './ephemerals.ts';
import { closed, unavailable } from './failures.ts';
import { prefetchHost } from './host-lookup.ts';
import { Link, type Ticket } from './link.ts';
import { formatSessionId, type Request } from './requests.ts';
import { Session, type SessionState } from './session.ts';

export type RegistryEvent =
  /** A new session has begun. It owns nothing. `connected` follows. */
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
  /** Each is `user:password`. */
  auth: readonly string[];
  acls: Acls;
  sessionTimeoutMs: number;
  onEvent(event: RegistryEvent, session: Session): void;
  onWatch(path: string): void;
}

interface Tenure {
  readonly session: Session;
  readonly state: SessionState;
  readonly ticket: Ticket;
  readonly ephemerals: Ephemerals;
  /** The latest transaction seen in this session, whose reads must never go back before it. */
  zxid: bigint;
  lapsed: boolean;
}

/** One of several clients that share a connection. Each tracks the ephemeral nodes that it has created. */
export interface Sender {
  ephemeralsIn(session: Session): Ephemerals;
}

interface HeldRequest {
  session: Session | undefined;
  sender: Sender | undefined;
  deadline: NodeJS.Timeout;
  send(link: Link): void;
  reject(error: Error): void;
}

/** The rest of the timeout covers clocks that drift, and a follower's delay in telling its leader of us. */
const LEASE_SHARE = 2 / 3;
const MIN_HANDSHAKE_TIMEOUT_MS = 1000;
const MAX_HANDSHAKE_TIMEOUT_MS = 4000;
const MAX_RETRY_DELAY_MS = 500;

/** Keeps a session going over one link after another, and begins a new one when it ends. It never gives up. */
export class Connection {
  /** Why the latest link ended. */
  lastFailure = 'it did not answer';
  readonly #options: ConnectionOptions;
  readonly #held = new Set<HeldRequest>();
  #link: Link | undefined;
  #connected = false;
  #tenure: Tenure | undefined;
  #serverIndex: number;
  /** The session timeout as last granted, or else as asked for. */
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

  get session(): Session | undefined {
    return this.#tenure?.session;
  }

  get hasRoomForEphemerals(): boolean {
    return this.#tenure?.ephemerals.hasRoom ?? true;
  }

  /** Sends in `session` only, if one is given. `sender` is for {@link withdraw}. */
  send<T>(request: Request<T>, session?: Session, sender?: Sender): Promise<T> {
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
    // Set before anything else: ending the link and the session calls back into this class.
    this.#closing = Promise.resolve().then(() => this.#link?.close());
    this.#connected = false;
    clearTimeout(this.#retry);
    for (const held of this.#held) this.#release(held).reject(closed());
    this.#endSession();
    return this.#closing;
  }

  #forward<T>(link: Link, request: Request<T>, sender: Sender | undefined): Promise<T> {
    const { intent } = request;
    if (intent.type !== 'transaction') return link.send(request);
    const { session, ephemerals } = this.#tenure as Tenure;
    const send = (): Promise<T> => ephemerals.admit(intent.operations, () => link.send(request));
    return sender ? sender.ephemeralsIn(session).admit(intent.operations, send) : send();
  }

  #dial(): void {
    const { ensemble, auth, sessionTimeoutMs, onWatch } = this.#options;
    const { servers } = ensemble;
    const tenure = this.#tenure;
    // Leaves time to try the others before the session expires.
    const shareMs = this.#timeoutMs / Math.max(servers.length, 3);
    const link: Link = new Link({
      server: servers[this.#serverIndex++ % servers.length] as HostPort,
      auth,
      sessionTimeoutMs,
      handshakeTimeoutMs: Math.min(Math.max(shareMs, MIN_HANDSHAKE_TIMEOUT_MS), MAX_HANDSHAKE_TIMEOUT_MS),
      resume: tenure?.ticket,
      // A wiped server never reaches the old transaction id, and would hang up for ever. Once the lease is
      // over, ask for none: a wiped server then reports the session expired, and a restarted one resumes it.
      isStrict: tenure?.session.alive === true,
      seenZxid: tenure?.zxid ?? 0n,
      onOpen: (ticket, askedAt) => this.#onOpen(link, ticket, askedAt),
      onHeartbeat: (sentAt) => link === this.#link && this.#connected && this.#extendLease(sentAt),
      onWatch,
      onEnd: (reason, expired) => this.#onEnd(link, reason, expired),
    });
    this.#link = link;
  }

  #onOpen(link: Link, ticket: Ticket, askedAt: number): void {
    if (this.#closing) return;
    if (this.#tenure && link.zxid < this.#tenure.zxid) {
      // Even after a sync it lacks what this session has seen, so it was restored from an older copy.
      this.#endSession();
      void link.close();
      return;
    }
    const isNew = this.#tenure === undefined;
    this.#tenure ??= this.#beginSession(ticket);
    const { session, state } = this.#tenure;
    state.timeoutMs = ticket.timeoutMs;
    this.#timeoutMs = ticket.timeoutMs;
    this.#connected = true;
    this.#failures = 0;
    for (const held of this.#held) this.#release(held).send(link);
    this.#extendLease(askedAt, isNew);
    if (isNew) this.#emit('session', session);
    this.#emit('connected', session);
  }

  #onEnd(link: Link, reason: string, expired: boolean): void {
    if (this.#closing) return;
    this.lastFailure = reason;
    this.#link = undefined;

    // Try the whole ensemble without a pause, then back off, at random so that clients do not come in step.
    const rounds = ++this.#failures / this.#options.ensemble.servers.length;
    const longestMs = Math.min(10 * 2 ** rounds, this.#timeoutMs / 6, MAX_RETRY_DELAY_MS);
    const delayMs = Number.isInteger(rounds) && !expired ? longestMs * (0.5 + Math.random() / 2) : 0;
    this.#retry = setTimeout(() => this.#dial(), delayMs);

    if (this.#connected && this.#tenure) {
      this.#connected = false;
      this.#tenure.zxid = link.zxid;
      this.#emit('disconnected', this.#tenure.session);
    }
    if (expired) this.#endSession();
  }

  #beginSession(ticket: Ticket): Tenure {
    const ending = new AbortController();
    allowManyListeners(ending.signal);
    const state = { id: formatSessionId(ticket.id), timeoutMs: ticket.timeoutMs, leaseEnd: 0, ending };
    const session: Session = new Session(
      this.#options.ensemble.root,
      (request) => this.send(request, session),
      state,
      this.#options.acls,
    );
    return { session, state, ticket, ephemerals: new Ephemerals(), zxid: 0n, lapsed: false };
  }

  #endSession(): void {
    if (this.#tenure === undefined) return;
    const { session, state } = this.#tenure;
    this.#tenure = undefined;
    clearTimeout(this.#lapse);
    state.leaseEnd = 0;
    for (const held of this.#held) {
      if (held.session === session) this.#release(held).reject(sessionEnded(session));
    }
    state.ending.abort(sessionEnded(session));
    this.#emit('ended', session);
  }

  /** The server heard from the session at `sentAt` or later, so it keeps it for a timeout from then. */
  #extendLease(sentAt: number, isNew = false): void {
    const tenure = this.#tenure as Tenure;
    const { session, state } = tenure;
    const lapse = (): void => {
      if (tenure.lapsed) return;
      tenure.lapsed = true;
      this.#emit('lapsed', session);
    };
    // Someone may have seen it lapse before the timer ran, and be waiting for `renewed`.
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
    if (tenure.lapsed && session.alive) {
      tenure.lapsed = false;
      this.#emit('renewed', session);
    }
  }

  #emit(event: RegistryEvent, session: Session): void {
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

function sessionEnded(session: Session): MetaqError {
  return unavailable(`The ZooKeeper session ${session.id} has ended.`, 'not-written');
}
