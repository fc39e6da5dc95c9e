import { LATENCY_BOUNDS_MS, type LatencyHistogram } from '@metaq/common/protocol';
import type { Metric } from 'prom-client';

export interface Sample {
  value: number;
  labels?: Record<string, string>;
  metricName?: string;
}

/** Holds the samples of one metric at one scrape, in the shape that prom-client's registry formats. */
export interface MetricFamily {
  name: string;
  help: string;
  type: 'counter' | 'gauge' | 'histogram';
  values: Sample[];
}

/** A metric has one value, several labelled samples, or no sample if its value is unknown. */
type Values = number | boolean | Sample[] | null | undefined;

export function gauge(name: string, help: string, values: Values): MetricFamily {
  return { name, help, type: 'gauge', values: samplesOf(values) };
}

export function counter(name: string, help: string, values: Values): MetricFamily {
  return { name, help, type: 'counter', values: samplesOf(values) };
}

export function histogram(name: string, help: string, { counts, sumMs }: LatencyHistogram): MetricFamily {
  let total = 0;
  const buckets = counts.map((count, bucket): Sample => {
    const boundMs = LATENCY_BOUNDS_MS[bucket];
    total += count;
    return {
      metricName: `${name}_bucket`,
      labels: { le: boundMs ? `${boundMs / 1000}` : '+Inf' },
      value: total,
    };
  });
  const summary = [
    { metricName: `${name}_sum`, value: sumMs / 1000 },
    { metricName: `${name}_count`, value: total },
  ];
  return { name, help, type: 'histogram', values: [...buckets, ...summary] };
}

/**
 * Formats metrics for Prometheus. The counters of prom-client need a call for each event, which would slow the broker,
 * so each family poses as a prom-client metric in a registry that lasts for one scrape.
 */
export async function expose(
  families: readonly MetricFamily[],
): Promise<{ contentType: string; text: string }> {
  const { Registry } = await import('prom-client');
  const registry = new Registry();
  for (const family of families) {
    if (family.values.length === 0) continue;
    registry.registerMetric({ name: family.name, get: () => family } as unknown as Metric);
  }
  return { contentType: registry.contentType, text: await registry.metrics() };
}

function samplesOf(values: Values): Sample[] {
  if (values === null || values === undefined) return [];
  return Array.isArray(values) ? values : [{ value: Number(values) }];
}
