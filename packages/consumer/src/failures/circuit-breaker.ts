import type { CircuitBreakerSettings } from '../delivery-options.ts';

/**
 * Keeps an outage of something that the handler needs from emptying a topic into its dead letters. While the breaker
 * is open, a message that has used up its attempts is retried instead. A consumer has one for each topic.
 *
 * It is open while more than `failureShare` of the last `window` messages have failed. A message counts once, by its
 * first attempt: retries would make a few bad messages look like an outage, and a partial outage look like health.
 * One failure alone never opens it, or a bad message could hold itself back for ever.
 *
 * A bad message at the head of a partition keeps new results from coming. So a breaker that has been open for
 * `resetMs` empties its window, unless no call at all has succeeded since the first failure in it.
 */
export class CircuitBreaker {
  readonly #settings: CircuitBreakerSettings;
  #results = 0;
  /** The value of `#results` at each failure in the window, oldest first. */
  #failures: number[] = [];
  #counted = new WeakSet<object>();
  #openedAtMs = 0;
  /** The value of `#results` when a call last succeeded, on any attempt. */
  #lastSuccess = 0;

  constructor(settings: CircuitBreakerSettings) {
    this.#settings = settings;
  }

  get isOpen(): boolean {
    const { window, failureShare } = this.#settings;
    while (this.#results - (this.#failures[0] ?? this.#results) >= window) this.#failures.shift();
    return this.#failures.length > 1 && this.#failures.length / window > failureShare;
  }

  /** Says why no dead letters are written, while the breaker is open. */
  get notice(): string {
    return `The circuit breaker is open, since ${this.#failures.length} of the last ${this.#settings.window} messages failed, so no dead letters are written.`;
  }

  /** `message` is any object that stays the same over one message's attempts. A first attempt needs none. */
  onSuccess(message?: object): void {
    if (!message || !this.#counted.has(message)) this.#results++;
    this.#lastSuccess = this.#results;
  }

  onFailure(message: object, nowMs: number): void {
    const isResetDue = this.isOpen && nowMs - this.#openedAtMs >= this.#settings.resetMs;
    if (isResetDue && this.#lastSuccess >= (this.#failures[0] as number)) {
      this.#failures = [];
      this.#counted = new WeakSet();
    }
    if (this.#counted.has(message)) return;
    if (!this.isOpen) this.#openedAtMs = nowMs;
    this.#counted.add(message);
    this.#failures.push(++this.#results);
  }
}
