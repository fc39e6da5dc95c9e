import { BenchPayloads, flood, type LoadRun, newRun, ReceivedMessageTracker } from '../load.ts';
import { startCpuMeter } from '../systems/process-usage.ts';
import { type JobContext, type Readings, WARM_UP_SHARE } from './context.ts';

/** A run's messages, as they lie in a topic. */
export interface Backlog {
  run: LoadRun;
  count: number;
}

interface Metered {
  /** With these, the job also gives the `cpuMsPerMillion` of those processes while it measures. */
  serverPids?: number[];
}

/** Reads a part to warm up, and then everything, by each group at once. Gives the total rate as `consumed`. */
async function readRate(
  { driver, topic, tuning }: JobContext,
  { run, count }: Backlog,
  { groups = 1, since, serverPids }: Metered & { groups?: number; since?: Date },
): Promise<Readings> {
  const read = async (wanted: number): Promise<{ startMs: number; endMs: number }> => {
    const arrivals = new ReceivedMessageTracker(run, count);
    const unsubscribe = await driver.subscribe(topic, arrivals, { batch: tuning.batch, since });
    await arrivals.wait(wanted);
    await unsubscribe();
    return arrivals.span;
  };
  await read(Math.ceil(count * WARM_UP_SHARE));
  const serverCpu = startCpuMeter(serverPids);
  const spans = await Promise.all(Array.from({ length: groups }, () => read(count)));
  const elapsedMs =
    Math.max(...spans.map(({ endMs }) => endMs)) - Math.min(...spans.map(({ startMs }) => startMs));
  return { consumed: (groups * count * 1000) / elapsedMs, ...serverCpu(groups * count) };
}

/** Gives `produced`, and `consumed` too where the check that all arrived reads them back. */
export async function produce(
  context: JobContext,
  { size, maxBytes, serverPids }: Metered & { size: number; maxBytes: number },
): Promise<Readings> {
  const { driver, topic, tuning, seconds } = context;
  const since = new Date();
  const send = await driver.sender(topic, tuning);
  const payloads = new BenchPayloads(newRun(size));
  const sendFor = (share: number): ReturnType<typeof flood> =>
    flood(send, payloads, {
      ...tuning,
      count: Math.ceil((maxBytes / size) * share),
      seconds: seconds * share,
    });
  await sendFor(WARM_UP_SHARE);
  const serverCpu = startCpuMeter(serverPids);
  const sent = await sendFor(1);
  const readings = { produced: sent.perSecond, ...serverCpu(sent.count) };

  const count = payloads.stamped;
  if (!driver.stored) {
    return { ...readings, ...(await readRate(context, { run: payloads.run, count }, { since })) };
  }
  const stored = await driver.stored(topic);
  if (stored !== count) throw new Error(`${count} messages were acknowledged, but ${stored} are stored.`);
  return readings;
}

/** Grows a backlog to `upTo` messages, or for `maxSeconds`. Gives the new `count`. */
export async function fill(
  { driver, topic, tuning }: JobContext,
  { run, count, upTo, maxSeconds }: Backlog & { upTo: number; maxSeconds?: number },
): Promise<Readings> {
  const payloads = new BenchPayloads(run, count);
  await flood(await driver.sender(topic, tuning), payloads, {
    ...tuning,
    count: upTo - count,
    seconds: maxSeconds,
  });
  return { count: payloads.stamped };
}

export async function consume(
  context: JobContext,
  backlog: Backlog & Metered & { groups?: number },
): Promise<Readings> {
  return readRate(context, backlog, backlog);
}

/** In the background: reads a backlog from its start, over and over. Gives `consumed`. */
export async function keepReading(
  { driver, topic, tuning, untilStopped }: JobContext,
  { run, count }: Backlog,
): Promise<Readings> {
  const startMs = performance.now();
  let handled = 0;
  let stopped: Promise<true> | undefined;
  for (;;) {
    const arrivals = new ReceivedMessageTracker(run, count);
    const unsubscribe = await driver.subscribe(topic, arrivals, tuning);
    await arrivals.wait(1);
    stopped ??= untilStopped().then(() => true);
    const done = await Promise.race([arrivals.wait(), stopped]);
    handled += arrivals.count;
    if (done) return { consumed: (handled * 1000) / (performance.now() - startMs) };
    await unsubscribe();
  }
}

/** In the background: sends flat out. It ends without waiting, since its broker may have been killed. */
export async function keepSending(
  { driver, topic, tuning, untilStopped }: JobContext,
  { size }: { size: number },
): Promise<Readings> {
  const send = await driver.sender(topic, tuning);
  const payloads = new BenchPayloads(newRun(size));
  await flood(send, payloads, { ...tuning, count: tuning.window });
  await Promise.race([flood(send, payloads, { ...tuning, count: 2 ** 30 }), untilStopped()]);
  return {};
}
