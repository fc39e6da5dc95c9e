import {
  BenchPayloads,
  FixedRateSender,
  LatencyRecorder,
  measureLatency,
  newRun,
  sequenceOf,
} from '../load.ts';
import { type JobContext, type Readings, WARM_UP_SHARE } from './context.ts';

interface FixedRate {
  size: number;
  perSecond: number;
}

const READ_BATCH = 5000;

/** From the intended send to the handler. Gives `p50Ms` and `p99Ms`. */
export async function deliveryLatency(
  { driver, topic, tuning, seconds }: JobContext,
  { size, perSecond }: FixedRate,
): Promise<Readings> {
  const since = new Date();
  const { p50Ms, p99Ms } = await measureLatency(
    {
      send: await driver.sender(topic, tuning),
      subscribe: (arrivals) => driver.subscribe(topic, arrivals, { batch: READ_BATCH, since }),
    },
    new BenchPayloads(newRun(size)),
    { ...tuning, perSecond, seconds, warmUpSeconds: Math.min(seconds / 2, 2) },
  );
  return { p50Ms, p99Ms };
}

/** From the intended send to the acknowledgement. Gives `p99Ms`. */
export async function acknowledgementLatency(
  { driver, topic, tuning, seconds }: JobContext,
  { size, perSecond }: FixedRate,
): Promise<Readings> {
  const send = await driver.sender(topic, tuning);
  const schedule = new FixedRateSender(perSecond);
  const recorder = new LatencyRecorder();
  const warmUpCount = Math.ceil(perSecond * seconds * WARM_UP_SHARE);
  const timedSend = async (values: Buffer[]): Promise<void> => {
    await send(values);
    for (const sequence of values.map(sequenceOf)) {
      if (sequence >= warmUpCount) recorder.record(schedule.msSinceDue(sequence));
    }
  };
  const count = warmUpCount + Math.ceil(perSecond * seconds);
  await schedule.run(timedSend, new BenchPayloads(newRun(size)), { ...tuning, count });
  return { p99Ms: recorder.summary().p99Ms };
}

/** The quickest of many calls made one at a time, as `fastestMs`. Nothing that waits for a sync can beat one. */
export async function fastestAcknowledgement(
  { driver, topic, tuning }: JobContext,
  { size, calls }: { size: number; calls: number },
): Promise<Readings> {
  const send = await driver.sender(topic, tuning);
  const payloads = new BenchPayloads(newRun(size));
  let fastestMs = Number.POSITIVE_INFINITY;
  for (let call = 0; call < calls; call++) {
    const values = payloads.stamp(payloads.blanks(tuning.batch));
    const startMs = performance.now();
    await send(values);
    fastestMs = Math.min(fastestMs, performance.now() - startMs);
  }
  return { fastestMs };
}
