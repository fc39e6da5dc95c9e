import { clearInterval, performance, setInterval } from '@metaq/common/async';
import { hasCode, MetaqError, messageOf } from '@metaq/common/protocol';

/** The deadline of all messages sent between two ticks. The later tick sets its time, so it is never too early. */
export interface Deadline {
  atMs: number;
}

/** Owns the one timer that enforces `deliveryTimeoutMs` for all of a producer's sends, so that no send reads the clock. */
export class DeliveryTimeouts {
  readonly #timeoutMs: number;
  readonly #onTick: (nowMs: number) => boolean;
  #current: Deadline | undefined;
  #ticker: NodeJS.Timeout | undefined;

  /** `onTick` fails the sends that are overdue, and returns whether any are still unsettled. */
  constructor(timeoutMs: number, onTick: (nowMs: number) => boolean) {
    this.#timeoutMs = timeoutMs;
    this.#onTick = onTick;
  }

  /** Returns the deadline for a message that is sent now. */
  next(): Deadline {
    return this.#current ?? this.#begin();
  }

  /** Returns the error for an overdue send. A refusal that an operator must fix keeps its code in place of TIMEOUT. */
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
