import type { Payloads } from './payloads.ts';

/** Resolves once all the values are acknowledged. They stay untouched until then. */
export type Send = (values: Buffer[]) => Promise<unknown>;

export interface Tuning {
  /** Messages sent and not yet acknowledged, at most. */
  window: number;
  /** Messages in one call. */
  batch: number;
}

export interface Throughput {
  count: number;
  seconds: number;
  perSecond: number;
}

export function throughput(count: number, elapsedMs: number): Throughput {
  return { count, seconds: elapsedMs / 1000, perSecond: (count * 1000) / elapsedMs };
}

/** Sends as fast as acknowledgements come, until `count` messages have gone or `seconds` have passed. */
export function flood(
  send: Send,
  payloads: Payloads,
  { window, batch, count, seconds }: Tuning & { count: number; seconds?: number },
): Promise<Throughput> {
  // A lane has one call in flight and reuses its buffers, so that the load itself makes no garbage.
  const laneCount = Math.ceil(Math.min(window, count) / batch);
  const lanes = Array.from({ length: laneCount }, () => payloads.blanks(batch));
  const first = payloads.stamped;
  let end = first + count;
  let running = laneCount;
  const stop = (): void => {
    end = payloads.stamped;
  };
  const timer = seconds === undefined ? undefined : setTimeout(stop, seconds * 1000);
  const startMs = performance.now();

  return new Promise<Throughput>((resolve, reject) => {
    const fail = (error: unknown): void => {
      stop();
      reject(error);
    };
    for (const lane of lanes) {
      const next = (): void => {
        const left = end - payloads.stamped;
        if (left > 0) send(payloads.stamp(left < batch ? lane.slice(0, left) : lane)).then(next, fail);
        else if (--running === 0) resolve(throughput(end - first, performance.now() - startMs));
      };
      next();
    }
  }).finally(() => clearTimeout(timer));
}
