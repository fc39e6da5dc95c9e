import { clearTimeout, setTimeout } from './timers.ts';

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T | PromiseLike<T>): void;
  reject(error: unknown): void;
}

/** Works like `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T = void>(): Deferred<T> {
  let settlers!: Omit<Deferred<T>, 'promise'>;
  const promise = new Promise<T>((resolve, reject) => {
    settlers = { resolve, reject };
  });
  return { promise, ...settlers };
}

/**
 * Settles as `work` does, or resolves to `undefined` once `timeoutMs` have passed. The work itself is not cancelled.
 * With `ref: false`, the wait does not keep the process alive.
 */
export function waitAtMost<T>(
  timeoutMs: number,
  work: T | PromiseLike<T>,
  { ref = true } = {},
): Promise<T | undefined> {
  const timeout = deferred<undefined>();
  const timer = setTimeout(() => timeout.resolve(undefined), timeoutMs);
  if (!ref) timer.unref();
  return Promise.race([work, timeout.promise]).finally(() => clearTimeout(timer));
}

/** Works like `Promise.all`, but rejects only after every promise has settled. */
export async function allEnded<T>(promises: Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}

/**
 * Runs `action` on each item, at most `concurrency` at a time. After a failure it starts no more actions, waits for
 * those that are running, and rejects with the first error.
 */
export async function inParallel<Item>(
  items: Iterable<Item>,
  concurrency: number,
  action: (item: Item) => Promise<unknown>,
): Promise<void> {
  const queue = [...items].values();
  const failures: unknown[] = [];
  const work = async (): Promise<void> => {
    for (const item of queue) {
      if (failures.length > 0) return;
      await action(item).catch((error) => failures.push(error));
    }
  };
  await Promise.all(Array.from({ length: concurrency }, work));
  if (failures.length > 0) throw failures[0];
}
