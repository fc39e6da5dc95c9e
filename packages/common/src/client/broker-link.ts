import { clearTimeout, setTimeout } from '../async/index.ts';
import { backoffMs, MetaqError, type ReplyOf } from '../protocol/index.ts';
import { BrokerConnection, type BrokerTarget } from './connection.ts';

export type LinkState =
  /** The first connection attempt has not ended yet. */
  | { status: 'connecting' }
  | { status: 'up'; connection: BrokerConnection; greeting: ReplyOf<'hello'> }
  | { status: 'down'; reason: MetaqError };

const FIRST_RETRY_MS = 20;
const MAX_RETRY_MS = 1000;

/**
 * Keeps one connection to a broker's leader open. It reconnects with backoff until it is closed, and owns the link's
 * state.
 */
export class ReconnectingBrokerLink {
  readonly #onChange: () => void;
  #target: BrokerTarget;
  #state: LinkState = { status: 'connecting' };
  #connection: BrokerConnection | undefined;
  #retry: NodeJS.Timeout | undefined;
  #failures = 0;
  #isClosed = false;

  /** `onChange` is called after each change of `state`, and before the lost requests are rejected. */
  constructor(target: BrokerTarget, onChange: () => void) {
    this.#target = target;
    this.#onChange = onChange;
    this.#connect();
  }

  get state(): LinkState {
    return this.#state;
  }

  /** Switches to the address that the broker has just registered. A link that is down tries again at once. */
  retarget(target: BrokerTarget): void {
    const hasMoved = target.host !== this.#target.host || target.port !== this.#target.port;
    this.#target = target;
    this.#failures = 0;
    if (hasMoved) this.#connection?.close('it has moved to another address');
    if (!this.#connection) this.#connect();
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#retry);
    this.#connection?.close();
    this.#state = { status: 'down', reason: new MetaqError('CLOSED', 'The client is closed.') };
  }

  #connect(): void {
    if (this.#isClosed) return;
    clearTimeout(this.#retry);
    const connection = new BrokerConnection(this.#target, (reason) => {
      this.#connection = undefined;
      if (this.#isClosed) return;
      this.#retry = setTimeout(
        () => this.#connect(),
        backoffMs(++this.#failures, FIRST_RETRY_MS, MAX_RETRY_MS),
      );
      this.#enter({ status: 'down', reason });
    });
    this.#connection = connection;
    connection.greeting.then(
      (greeting) => {
        if (this.#connection !== connection) return;
        this.#failures = 0;
        this.#enter({ status: 'up', connection, greeting });
      },
      // The same failure has closed the connection, and is handled above.
      () => {},
    );
  }

  #enter(state: LinkState): void {
    this.#state = state;
    this.#onChange();
  }
}
