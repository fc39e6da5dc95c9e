import { MIB } from '@metaq/common/protocol';

/** A lease gives one message to an HTTP caller for a limited time, in which the caller must acknowledge it. */
export interface Lease {
  extend(leaseMs: number): void;
  /** Acknowledges the message, or, if an error is given, counts a failed attempt. */
  end(error?: Error): void;
}

/** Settles the consumer's handler call, which stays pending for as long as its message is leased. */
export interface HandlerCall {
  resolve(): void;
  reject(error: Error): void;
  /** Aborts when a rebalance has moved the message's partition to another member. */
  signal: AbortSignal;
}

const MAX_LEASES = 10_000;
const MAX_LEASED_BYTES = 8 * MIB;

export const LEASES_ARE_FULL = `The limit of ${MAX_LEASES} leased messages or ${MAX_LEASED_BYTES} bytes is reached. Acknowledge some.`;

/** Holds the open leases of one consumer by token. It expires them, and limits their number and bytes. */
export class MessageLeaseTable {
  readonly #leases = new Map<string, Lease & Pick<HandlerCall, 'signal'>>();
  readonly #onEnd: () => void;
  #bytes = 0;

  constructor(onEnd: () => void) {
    this.#onEnd = onEnd;
  }

  get isEmpty(): boolean {
    return this.#leases.size === 0;
  }

  get isFull(): boolean {
    return this.#leases.size >= MAX_LEASES || this.#bytes >= MAX_LEASED_BYTES;
  }

  grant(token: string, bytes: number, leaseMs: number, { resolve, reject, signal }: HandlerCall): void {
    let timer: NodeJS.Timeout | undefined;
    const end = (error?: Error): void => {
      clearTimeout(timer);
      this.#leases.delete(token);
      this.#bytes -= bytes;
      if (error) reject(error);
      else resolve();
      this.#onEnd();
    };
    const extend = (ms: number): void => {
      clearTimeout(timer);
      timer = setTimeout(() => end(new Error(`The lease of ${ms} ms ended without an acknowledgement.`)), ms);
    };
    this.#leases.set(token, { end, extend, signal });
    this.#bytes += bytes;
    extend(leaseMs);
  }

  find(token: string): Lease | undefined {
    const lease = this.#leases.get(token);
    return lease?.signal.aborted ? undefined : lease;
  }

  /** Ends the leases whose partition has moved to another member. */
  endAborted(): void {
    for (const { end, signal } of this.#leases.values()) if (signal.aborted) end(signal.reason);
  }

  endAll(error: Error): void {
    for (const { end } of this.#leases.values()) end(error);
  }
}
