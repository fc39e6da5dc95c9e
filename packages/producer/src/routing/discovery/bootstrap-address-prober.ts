import { clearTimeout, setTimeout } from '@metaq/common/async';
import { BrokerConnection, type BrokerTarget } from '@metaq/common/client';
import { backoffMs, type MetaqError, type ReplyOf } from '@metaq/common/protocol';

export interface DialerOwner {
  /** The current upper limit for the wait between two connection attempts. */
  readonly maxWaitMs: number;
  /** Returns whether the connection is kept. It is not kept if its broker has a connection already. */
  offer(connection: BrokerConnection, greeting: ReplyOf<'hello'>, dialer: BootstrapAddressProber): boolean;
  onClose(connection: BrokerConnection, reason: MetaqError): void;
  onCallEnd(dialer: BootstrapAddressProber): void;
}

const FIRST_WAIT_MS = 4;

/**
 * Connects to one address repeatedly, backing off while it finds no new broker. The address may be that of a load
 * balancer, where each connection can reach any broker, a follower or nothing.
 */
export class BootstrapAddressProber {
  /** Why no broker has ever answered at this address. A follower's refusal counts as an answer. */
  fault: MetaqError | undefined;
  /** Why the last attempt reached no leader. */
  lastFailure: MetaqError | undefined;
  hasCalled = false;
  readonly #address: BrokerTarget;
  readonly #owner: DialerOwner;
  #calling: BrokerConnection | undefined;
  #timer: NodeJS.Timeout | undefined;
  #callsWithoutNewBroker = 0;
  #hasAnswered = false;
  #isClosed = false;

  constructor(address: BrokerTarget, owner: DialerOwner) {
    this.#address = address;
    this.#owner = owner;
    this.#call();
  }

  resetBackoff(): void {
    this.#callsWithoutNewBroker = 0;
    if (!this.#calling) this.#schedule();
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#calling?.close();
  }

  #call(): void {
    const connection = new BrokerConnection(this.#address, (reason) =>
      this.#owner.onClose(connection, reason),
    );
    this.#calling = connection;
    connection.greeting.then(
      (greeting) => {
        if (!this.#isClosed && this.#owner.offer(connection, greeting, this)) this.#callsWithoutNewBroker = 0;
        else connection.close();
        this.#conclude(undefined);
      },
      (failure: MetaqError) => this.#conclude(failure),
    );
  }

  #conclude(failure: MetaqError | undefined): void {
    this.#calling = undefined;
    this.hasCalled = true;
    this.lastFailure = failure;
    this.#hasAnswered ||= !failure || failure.code === 'NOT_LEADER';
    this.fault = this.#hasAnswered ? undefined : failure;
    this.#schedule();
    this.#owner.onCallEnd(this);
  }

  #schedule(): void {
    clearTimeout(this.#timer);
    if (this.#isClosed) return;
    const waitMs = backoffMs(++this.#callsWithoutNewBroker, FIRST_WAIT_MS, this.#owner.maxWaitMs);
    this.#timer = setTimeout(() => this.#call(), waitMs);
  }
}
