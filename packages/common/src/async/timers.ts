/**
 * Exports the real timers and clocks under their usual names.
 *
 * Clients run inside their users' tests, where Jest or vitest may replace the global ones at any moment. Brokers and
 * ZooKeeper go on in real time, so a client's batches, heartbeats and leases must do so too. The linter keeps
 * client code from using any others.
 */
import { setMaxListeners } from 'node:events';
import perfHooks from 'node:perf_hooks';
import timers from 'node:timers';
import { runInNewContext, runInThisContext } from 'node:vm';

/** Jest and vitest take their fakes from `@sinonjs/fake-timers`, which keeps what it replaced on the fake's clock. */
interface Fake {
  clock?: { timersModuleMethods?: { methodName: string; original: unknown }[] };
}

/** Vitest also replaces the functions of `node:timers`, and may have done so before this module was loaded. */
function realTimer<Name extends keyof typeof timers>(name: Name): (typeof timers)[Name] {
  const replaced = (timers[name] as Fake).clock?.timersModuleMethods;
  const original = replaced?.find(({ methodName }) => methodName === name)?.original;
  return (original as (typeof timers)[Name] | undefined) ?? timers[name];
}

export const setTimeout: typeof timers.setTimeout = realTimer('setTimeout');
export const clearTimeout: typeof timers.clearTimeout = realTimer('clearTimeout');
export const setInterval: typeof timers.setInterval = realTimer('setInterval');
export const clearInterval: typeof timers.clearInterval = realTimer('clearInterval');
export const setImmediate: typeof timers.setImmediate = realTimer('setImmediate');

/** This is the real monotonic clock. Its method comes from the prototype, since a fake is put on the object itself. */
export const performance: { now(): number } = {
  now: Object.getPrototypeOf(perfHooks.performance).now.bind(perfHooks.performance),
};

/** Returns the share of time that the event loop has been busy, in all or between two earlier results. */
export const { eventLoopUtilization } = perfHooks.performance;

/** This is the real `Date.now`. A new context has a `Date` of its own, which no test has touched. */
export const wallClockMs: () => number = runInNewContext('Date.now');

/** Jest gives each test file a copy of `process`, and fakes `nextTick` on that copy only. */
const realProcess: NodeJS.Process = runInThisContext('process');

export function nextTick(callback: () => void): void {
  realProcess.nextTick(callback);
}

const RESOLVED = Promise.resolve();

export function queueMicrotask(callback: () => void): void {
  RESOLVED.then(callback);
}

/** Resolves once the event loop has handled the I/O that is ready. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}

export interface SleepOptions {
  /** Ends the sleep early, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** With `false`, the sleep does not keep the process alive. */
  ref?: boolean;
}

export function sleep(delayMs: number, { signal, ref = true }: SleepOptions = {}): Promise<void> {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) return reject(signal.reason);
    const abort = (): void => {
      clearTimeout(timer);
      reject(signal?.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener('abort', abort);
      resolve();
    }, delayMs);
    if (!ref) timer.unref();
    signal?.addEventListener('abort', abort, { once: true });
  });
}

/** Works like `sleep`, but resolves when the signal aborts. It suits a loop that checks the signal itself. */
export function sleepUnlessAborted(delayMs: number, options: SleepOptions): Promise<void> {
  return sleep(delayMs, options).catch(() => {});
}

/** Replaces `AbortSignal.timeout`, which under jsdom runs on the window's timers. */
export function timeoutSignal(delayMs: number): AbortSignal {
  const controller = new AbortController();
  const abort = (): void => controller.abort(new DOMException('The operation timed out.', 'TimeoutError'));
  setTimeout(abort, delayMs).unref();
  return controller.signal;
}

/** Lifts Node's limit on a signal's listeners, past which it warns of a leak. */
export function allowManyListeners(signal: AbortSignal): void {
  try {
    setMaxListeners(0, signal);
  } catch {
    // Under jsdom the signal is the window's, which Node refuses, and which has no limit.
  }
}
