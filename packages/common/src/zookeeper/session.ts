import { performance } from '../async/index.ts';
import type { ZooKeeperAclPolicy } from './acls.ts';
import { type Send, ZNodeClient } from './znode-client.ts';

/** Holds the state that a {@link ZooKeeperSession} exposes. Only the connection writes it. */
export interface SessionState {
  readonly id: string;
  timeoutMs: number;
  /** The lease ends at this value of `performance.now()`. */
  leaseEnd: number;
  readonly ending: AbortController;
}

/**
 * This is one ZooKeeper session, which may outlast many sockets. A request made through it is sent in this session or
 * not at all, so work that began in it is never applied in the next session.
 */
export class ZooKeeperSession extends ZNodeClient {
  readonly #state: SessionState;

  constructor(root: string, send: Send, state: SessionState, acls?: ZooKeeperAclPolicy) {
    super(root, send, acls);
    this.#state = state;
  }

  /** The id equals the `owner` of the ephemeral nodes that the session created. */
  get id(): string {
    return this.#state.id;
  }

  /** This is the session timeout that the server granted. */
  get timeoutMs(): number {
    return this.#state.timeoutMs;
  }

  /**
   * True while ZooKeeper cannot have expired the session yet. It reads the clock and waits for no timer, so it is also
   * right just after a blocked event loop or a frozen process. It may turn true again until the session has `ended`.
   */
  get alive(): boolean {
    return performance.now() < this.#state.leaseEnd;
  }

  /** `alive` turns false at this time unless the lease is extended. It serves a caller that has just read the clock. */
  get leaseEnd(): number {
    return this.#state.leaseEnd;
  }

  /** True once the session is known to be over for good. */
  get ended(): boolean {
    return this.signal.aborted;
  }

  get signal(): AbortSignal {
    return this.#state.ending.signal;
  }
}
