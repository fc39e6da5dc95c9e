import { createHash } from 'node:crypto';
import { MetaqError } from '@metaq/common/protocol';
import { JsonWriter } from '@metaq/common/records';
import { HttpError } from '../http/failures.ts';

/** For each message of a request, its result or its `MetaqError`. */
type Outcomes = readonly object[];

interface CachedPublish {
  fingerprint: string;
  outcomes: Promise<Outcomes>;
  weight: number;
  expiresMs: number;
}

const KEPT_MS = 600_000;
/** Of all requests together. The oldest are forgotten early to keep within it. */
const MAX_KEPT_MESSAGES = 100_000;

/**
 * Remembers what recent publishes with an Idempotency-Key came to, so that a repeat gets the same answer and stores
 * nothing. It lives in this process alone. A request of which no message is known to be stored is forgotten,
 * so that it can be tried again.
 */
export class IdempotencyCache {
  /** The oldest comes first. */
  readonly #entries = new Map<string, CachedPublish>();
  #weight = 0;

  /** `scope` holds the key, and whatever keeps two callers' keys apart. A repeat waits for the first to end. */
  run(
    scope: readonly string[],
    messages: readonly unknown[],
    publish: () => Promise<Outcomes>,
  ): { outcomes: Promise<Outcomes>; isReplayed: boolean } {
    const nowMs = performance.now();
    this.#forgetOld(nowMs);
    const key = digestOf(scope);
    const fingerprint = digestOf(messages);
    const earlier = this.#entries.get(key);
    if (earlier?.fingerprint === fingerprint) return { outcomes: earlier.outcomes, isReplayed: true };
    if (earlier) {
      const text = 'This Idempotency-Key was used for other messages. Give each request a key of its own.';
      throw new HttpError(422, 'INVALID_OPTION', text);
    }
    const outcomes = publish();
    const entry = { fingerprint, outcomes, weight: Math.max(1, messages.length), expiresMs: nowMs + KEPT_MS };
    this.#entries.set(key, entry);
    this.#weight += entry.weight;
    const forget = (): void => this.#forget(key, entry);
    outcomes.then((all) => all.every((outcome) => outcome instanceof MetaqError) && forget(), forget);
    return { outcomes, isReplayed: false };
  }

  #forgetOld(nowMs: number): void {
    for (const [key, entry] of this.#entries) {
      if (entry.expiresMs > nowMs && this.#weight <= MAX_KEPT_MESSAGES) return;
      this.#forget(key, entry);
    }
  }

  #forget(key: string, entry: CachedPublish): void {
    if (this.#entries.get(key) !== entry) return;
    this.#entries.delete(key);
    this.#weight -= entry.weight;
  }
}

function digestOf(value: unknown): string {
  return createHash('sha256').update(new JsonWriter('exact').write(value)).digest('base64');
}
