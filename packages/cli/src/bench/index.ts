import { MetaqError, MIB } from '@metaq/common/protocol';
import { print } from '../terminal.ts';
import type { Latency, Throughput } from './load/index.ts';
import { type BenchPlan, type Measurements, measureCluster } from './measure-cluster.ts';

/** Each default is also limited in bytes, so that large messages do not fill a disk or the producer's buffer. */
const DEFAULTS = {
  count: { most: 2_000_000, bytes: 500e6 },
  window: { most: 6000, bytes: 32e6 },
  rate: { most: 10_000, bytes: 20e6 },
};

/** This is half of a producer's buffer. It is a limit because all payloads in the window are allocated up front. */
const MAX_WINDOW_BYTES = 128 * MIB;

const BAR_WIDTH = 40;

type BenchOptions = Omit<BenchPlan, keyof typeof DEFAULTS> & Partial<BenchPlan> & { json?: boolean };

export async function bench(options: BenchOptions): Promise<void> {
  const chosen = (name: keyof typeof DEFAULTS): number =>
    options[name] ?? Math.min(DEFAULTS[name].most, Math.ceil(DEFAULTS[name].bytes / options.size));
  const plan = { ...options, count: chosen('count'), window: chosen('window'), rate: chosen('rate') };
  if (plan.batch > plan.window)
    throw new MetaqError('INVALID_OPTION', `--batch is over the --window of ${plan.window}. Raise --window.`);
  if (Math.min(plan.window, plan.count) * plan.size > MAX_WINDOW_BYTES) {
    const limit = `${MAX_WINDOW_BYTES / MIB} MiB`;
    throw new MetaqError('INVALID_OPTION', `--window times --size is over ${limit}. Lower either of them.`);
  }
  const measurements = await measureCluster(plan);
  print(options.json ? JSON.stringify(measurements) : describeMeasurements(measurements));
}

function whole(value: number): string {
  return Math.round(value).toLocaleString('en');
}

function rate({ perSecond, count, seconds }: Throughput, size: number): string {
  const megabytes = ((perSecond * size) / 1e6).toFixed(1);
  return `${whole(perSecond)} messages/s, ${megabytes} MB/s (${whole(count)} in ${seconds.toFixed(2)} s)`;
}

function bars({ histogram, count: total }: Latency): string[] {
  return histogram.map(({ belowMs, count }) => {
    const bar = '#'.repeat(Math.ceil((BAR_WIDTH * count) / total));
    return `  ${`< ${belowMs} ms`.padStart(12)}  ${bar.padEnd(BAR_WIDTH)}  ${whole(count)}`;
  });
}

function describeMeasurements(measurements: Measurements): string {
  const { topic, partitions, size, window, batch, produce, consume, latency } = measurements;
  const { p50Ms, p90Ms, p99Ms, p999Ms, maxMs } = latency;
  const percentiles = Object.entries({ p50: p50Ms, p90: p90Ms, p99: p99Ms, 'p99.9': p999Ms, max: maxMs });
  return [
    `Topic    ${topic}: ${partitions} partitions, ${whole(size)} bytes a message, ${whole(window)} in flight`,
    `Produce  ${rate(produce, size)}${batch > 1 ? `, by sendBatch of ${whole(batch)}` : ''}`,
    `Consume  ${rate(consume, size)}; all arrived, ${whole(consume.duplicates)} twice`,
    `Latency  from send to handler, at ${whole(latency.perSecond)} messages/s`,
    `         ${percentiles.map(([name, ms]) => `${name} ${ms.toFixed(2)} ms`).join(', ')}`,
    ...bars(latency),
  ].join('\n');
}
