import { waitAtMost } from '@metaq/common/async';
import { MetaqError } from '@metaq/common/protocol';

/** Says of figures that they are not current: how old they are, and why. */
export interface Staleness {
  ageMs: number;
  reason: string;
}

export interface QueryResult<T> {
  /** The last answer, and when it came. */
  last?: { value: T; atMs: number };
  /** Why there is none, or none as recent as there should be. */
  problem?: string;
  /** Set if there is both a last answer and a problem. */
  stale?: Staleness;
}

/** For so long after its rest, an answer will still do for those who cannot wait for the next. */
const GRACE_MS = 4000;

/** A costly question that any number of callers share. It is asked only on demand, with a rest after each answer. */
export class ThrottledQuery<T> {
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

  /** `maxWaitMs` counts from when the question was put, so one that hangs holds up only its first callers. */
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
