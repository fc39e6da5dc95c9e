import type { SendValues } from '../load.ts';

/**
 * Keeps one call of `send` under way, and joins all that arrives meanwhile into the next. Kafka handles a connection's
 * requests one at a time and its Node clients make one for each call, so it would otherwise sync for every message.
 */
export function coalescing(send: SendValues): SendValues {
  let previous: Promise<unknown> = Promise.resolve();
  let next: Buffer[] | undefined;
  return (values) => {
    if (!next) {
      const joined: Buffer[] = [];
      next = joined;
      previous = previous.then(() => {
        next = undefined;
        return send(joined);
      });
    }
    next.push(...values);
    return previous;
  };
}
