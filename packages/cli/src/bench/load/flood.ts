import type { BenchPayloads } from './payloads.ts';

/** Sends the values and resolves once all are acknowledged. The load does not modify the buffers until then. */
export type SendValues = (values: Buffer[]) => Promise<unknown>;

export interface Tuning {
  /** The most messages that may be sent and not yet acknowledged. */
  window: number;
  /** The number of messages in one call of `send`. It must not exceed the window. */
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

/** A lane holds the buffers of one call. Spare lanes keep the window full while the oldest call is late. */
const LANES_PER_CALL = 2;

/** Sends as fast as acknowledgements come, until `count` messages have gone or `seconds` have passed. */
export function flood(
  send: SendValues,
  payloads: BenchPayloads,
  { window, batch, count, seconds }: Tuning & { count: number; seconds?: number },
): Promise<Throughput> {
  // The buffers are reused so that the load makes no garbage. They are used in a fixed order: partitions acknowledge
  // independently, so reusing each one as it returns would shuffle them and add the load's own cache misses.
  const maxCalls = Math.min(Math.floor(window / batch), Math.ceil(count / batch));
  const laneCount = maxCalls * LANES_PER_CALL;
  const lanes = Array.from({ length: laneCount }, () => payloads.blanks(batch));
  const isBusy = new Uint8Array(laneCount);
  const first = payloads.stamped;
  let end = first + count;
  let calls = 0;
  let turn = 0;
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
    const sendMore = (): void => {
      for (let left = end - payloads.stamped; left > 0 && calls < maxCalls && !isBusy[turn]; left -= batch) {
        const lane = lanes[turn] as Buffer[];
        isBusy[turn] = 1;
        calls++;
        send(payloads.stamp(left < batch ? lane.slice(0, left) : lane)).then(onAcknowledged[turn], fail);
        turn = turn + 1 === laneCount ? 0 : turn + 1;
      }
    };
    // This is not part of `sendMore`, which V8 can compile during its first long loop and then deoptimize at each
    // return.
    const advance = (): void => {
      sendMore();
      if (calls === 0) resolve(throughput(end - first, performance.now() - startMs));
    };
    const onAcknowledged = lanes.map((_, index) => (): void => {
      isBusy[index] = 0;
      calls--;
      advance();
    });
    advance();
  }).finally(() => clearTimeout(timer));
}
