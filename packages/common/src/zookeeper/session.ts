import { performance } from '../async/index.ts';
import type { Acls } from './acls.ts';
import { type Send, ZNodeTree } from './tree.ts';

/** What a {@link Session} shows. The connection is its only writer. */
export interface SessionState {
  readonly id: string;
  timeoutMs: number;
  /** On the clock of `performance.now()`. */
  leaseEnd: number;
  readonly ending: AbortController;
}

/**
 * One ZooKeeper session, which may outlast many sockets. A request made through it is sent in this session
 * or not at all, so work begun in it can never land in the next.
 */
export class Session extends ZNodeTree {
  readonly #state: SessionState;

  constructor(root: string, send: Send, state: SessionState, acls?: Acls) {
    super(root, send, acls);
    this.#state = state;
  }

  /** Equal to the `owner` of the ephemeral nodes that it created. */
  get id(): string {
    return this.#state.id;
  }

  /** As the server granted it. */
  get timeoutMs(): number {
    return this.#state.timeoutMs;
  }

  /**
   * Whether ZooKeeper cannot have expired the session yet. It reads the clock and waits for no timer, so it is
   * also right just after a blocked event loop or a frozen process. It may turn true again until `ended`.
   */
  get alive(): boolean {
    return performance.now() < this.#state.leaseEnd;
  }

  /** When `alive` turns false unless the lease is extended, for a caller that has just read the clock itself. */
  get leaseEnd(): number {
    return this.#state.leaseEnd;
  }

  /** Whether the session is known to be over, for good. */
  get ended(): boolean {
    return this.signal.aborted;
  }

  /** Aborts when the session ends. */
  get signal(): AbortSignal {
    return this.#state.ending.signal;
  }
}
