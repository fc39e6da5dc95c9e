let marks = 0;

/**
 * Tells whether one of a consumer's handlers is awaiting the async function that asks. `close` must know this, or it
 * would wait for a handler that waits for it.
 *
 * V8's async stack trace lists exactly the functions that await the current one, and costs nothing until it is taken.
 * The only other way is AsyncLocalStorage, which on Node 20 would slow down every promise in the process.
 */
export class HandlerReentryDetector {
  readonly #name = `metaqHandlers${++marks}`;

  /** Marks an async function that awaits handlers, by giving it a name that shows in stack traces. */
  mark<Awaiter extends (...parameters: never[]) => Promise<void>>(awaiter: Awaiter): Awaiter {
    return Object.defineProperty(awaiter, 'name', { value: this.#name });
  }

  /** Call this after an `await`: before the first one, nobody has the caller's promise yet. */
  isAwaitingCaller(): boolean {
    const { prepareStackTrace, stackTraceLimit } = Error;
    const probe: { stack?: unknown } = {};
    try {
      Error.stackTraceLimit = Number.POSITIVE_INFINITY;
      Error.prepareStackTrace = (_, frames) => frames.some((frame) => frame.getFunctionName() === this.#name);
      Error.captureStackTrace(probe);
      return probe.stack === true;
    } finally {
      Object.assign(Error, { prepareStackTrace, stackTraceLimit });
    }
  }
}
