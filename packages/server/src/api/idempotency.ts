import { createHash } from 'node:crypto';
import { MetaqError } from '@metaq/common/protocol';
import { JsonWriter } from '@metaq/common/records';
import { HttpError } from '../http/failures.ts';

/** Holds a send result or a `MetaqError` for each message of a request. */
type Outcomes = readonly object[];

interface CachedPublish {
  fingerprint: string;
  outcomes: Promise<Outcomes>;
  weight: number;
  expiresMs: number;
}

const KEPT_MS = 600_000;
/** The cache holds the results of this many messages at most, and evicts the oldest requests first. */
const MAX_KEPT_MESSAGES = 100_000;

/**
 * Caches the results of recent publish requests by their Idempotency-Key, so that a repeated request gets the same
 * answer and stores nothing. The cache lives in this process only. A request is dropped from it if none of its messages
 * is known to be stored, so that the caller can retry.
 */
export class IdempotencyCache {
  /** The map is in order of arrival, so the oldest request comes first. */
  readonly #entries = new Map<string, CachedPublish>();
  #weight = 0;

  /** `scope` is the Idempotency-Key with its user and topic. A repeated request waits for the first one to end. */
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
