import { clearInterval, performance, setInterval } from '@metaq/common/async';
import { hasCode, MetaqError, messageOf } from '@metaq/common/protocol';

/** Shared by all that was sent between two ticks. It gets its time at the second, so it is never early. */
export interface Deadline {
  atMs: number;
}

/** One timer for all of a producer's sends, none of which reads the clock. */
export class Deadlines {
  readonly #timeoutMs: number;
  readonly #onTick: (nowMs: number) => boolean;
  #current: Deadline | undefined;
  #ticker: NodeJS.Timeout | undefined;

  /** `onTick` expires what is due, and says whether anything is left. */
  constructor(timeoutMs: number, onTick: (nowMs: number) => boolean) {
    this.#timeoutMs = timeoutMs;
    this.#onTick = onTick;
  }

  /** The deadline of what is sent now. */
  next(): Deadline {
    return this.#current ?? this.#begin();
  }

  /** Where a broker has been refusing for a reason that an operator must mend, that stays the code. */
  expired(waitReason: string | MetaqError): MetaqError {
    const code = hasCode(waitReason, 'DISK_FULL', 'NOT_ENOUGH_REPLICAS')
      ? (waitReason as MetaqError).code
      : 'TIMEOUT';
    return new MetaqError(
      code,
      `The ${this.#timeoutMs} ms of deliveryTimeoutMs have passed. ${messageOf(waitReason)}`,
    );
  }

  stop(): void {
    clearInterval(this.#ticker);
    this.#ticker = undefined;
  }

  #begin(): Deadline {
    this.#ticker ??= setInterval(() => this.#tick(), Math.min(Math.max(this.#timeoutMs / 50, 10), 500));
    this.#current = { atMs: Number.POSITIVE_INFINITY };
    return this.#current;
  }

  #tick(): void {
    const nowMs = performance.now();
    if (this.#current) this.#current.atMs = nowMs + this.#timeoutMs;
    this.#current = undefined;
    if (!this.#onTick(nowMs)) this.stop();
  }
}
