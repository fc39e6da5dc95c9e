import { deferred } from '@metaq/common/async';
import { MIB } from '@metaq/common/protocol';
import type { Encoding, Message } from '@metaq/consumer';

export interface ReceiveOptions {
  maxMessages: number;
  leaseMs: number;
  waitMs: number;
  encoding?: Encoding;
  /** Tells whether the caller has the right to read a message. */
  isAllowed(message: Message): boolean;
}

/** A reply takes no further message once it has reached this size. */
const FULL_REPLY_BYTES = 4 * MIB;

/** Collects the reply to one receive request. It waits for a first message, and then adds only those already fetched. */
export class PendingHttpReceive {
  readonly options: ReceiveOptions;
  readonly #result = deferred<string[]>();
  /** Resolves to the messages for the reply, each as JSON text. */
  readonly ended = this.#result.promise;
  readonly #messages: string[] = [];
  readonly #timer: NodeJS.Timeout;
  #onEnd: (() => void) | undefined;
  #bytes = 0;

  constructor(options: ReceiveOptions, onEnd: () => void) {
    this.options = options;
    this.#onEnd = onEnd;
    this.#timer = setTimeout(this.end, options.waitMs);
  }

  add(json: string): void {
    const count = this.#messages.push(json);
    this.#bytes += json.length;
    if (count === this.options.maxMessages || this.#bytes >= FULL_REPLY_BYTES) this.end();
    else if (count === 1) setImmediate(this.end);
  }

  readonly end = (): void => {
    clearTimeout(this.#timer);
    this.#onEnd?.();
    this.#onEnd = undefined;
    this.#result.resolve(this.#messages);
  };
}
