let marks = 0;

/**
 * Tells whether one of a consumer's handlers is waiting for the async function that asks. `close` must know,
 * or it would wait for a handler that waits for it.
 *
 * V8's async stack trace lists exactly those who await the current function, and costs nothing until it is
 * taken. AsyncLocalStorage would slow down every promise in the process on Node 20.
 */
export class HandlerMark {
  readonly #name = `metaqHandlers${++marks}`;

  /** Marks the async function that awaits handlers. */
  apply<Awaiter extends (...parameters: never[]) => Promise<void>>(awaiter: Awaiter): Awaiter {
    return Object.defineProperty(awaiter, 'name', { value: this.#name });
  }

  /** Call it after an `await`: before the first, nobody has the caller's promise yet. */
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
