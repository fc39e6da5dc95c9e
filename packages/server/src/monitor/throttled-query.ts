import { waitAtMost } from '@metaq/common/async';
import { MetaqError } from '@metaq/common/protocol';

/** Tells how old a result is, and why it could not be refreshed. */
export interface Staleness {
  ageMs: number;
  reason: string;
}

export interface QueryResult<T> {
  /** This is the last successful result, and the time at which it arrived. */
  last?: { value: T; atMs: number };
  /** Says why there is no result, or why the last one is out of date. */
  problem?: string;
  /** This is set if there is both a last result and a problem. */
  stale?: Staleness;
}

/** A result that is overdue by less than this is not reported as stale while its refresh is running. */
const GRACE_MS = 4000;

/** Caches the result of a costly query for all callers. It runs the query only on demand, with a pause between runs. */
export class ThrottledQueryCache<T> {
  readonly #query: () => Promise<T>;
  readonly #refreshMsAfter: (value: T) => number;
  readonly #clockMs: () => number;
  #result: QueryResult<T> = {};
  #running: { sinceMs: number; answered: Promise<true> } | undefined;
  #answeredMs = 0;
  #dueMs = Number.NEGATIVE_INFINITY;

  constructor(query: () => Promise<T>, refreshMsAfter: (value: T) => number, clockMs: () => number) {
    this.#clockMs = clockMs;
    this.#query = query;
    this.#refreshMsAfter = refreshMsAfter;
  }

  /** `maxWaitMs` counts from the start of the query, so a query that hangs delays only its first callers. */
  async read(maxWaitMs: number): Promise<QueryResult<T>> {
    const nowMs = performance.now();
    if (nowMs < this.#dueMs) return this.#result;
    this.#running ??= { sinceMs: nowMs, answered: this.#refresh() };
    const { sinceMs, answered } = this.#running;
    const leftMs = Math.max(0, sinceMs + maxWaitMs - nowMs);
    const isAnswered = await waitAtMost(leftMs, answered, { ref: false });
    const isLate = !isAnswered && performance.now() - this.#dueMs >= GRACE_MS;
    const { last, problem = isLate ? 'The cluster has yet to answer.' : undefined } = this.#result;
    if (problem === undefined) return { last };
    return { last, problem, stale: last && { ageMs: performance.now() - this.#answeredMs, reason: problem } };
  }

  async #refresh(): Promise<true> {
    try {
      const value = await this.#query();
      this.#result = { last: { value, atMs: this.#clockMs() } };
      this.#answeredMs = performance.now();
      this.#dueMs = this.#answeredMs + this.#refreshMsAfter(value);
    } catch (error) {
      if (!(error instanceof MetaqError)) throw error;
      this.#result = { ...this.#result, problem: error.message };
    } finally {
      this.#running = undefined;
    }
    return true;
  }
}
