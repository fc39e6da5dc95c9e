import type { Latency, Throughput } from './load/index.ts';
import type { Measurements } from './measure-cluster.ts';

const BAR_WIDTH = 40;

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

export function describeMeasurements(measurements: Measurements): string {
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
