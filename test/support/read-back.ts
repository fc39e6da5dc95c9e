import { setTimeout as sleep } from 'node:timers/promises';
import { type ConsumerOptions, createConsumer, type GapEvent } from '@metaq/consumer';
import { type Found, idOf, type Probe } from './history.ts';

const PATIENCE_MS = 30_000;

/** Reads a topic of probes from its start until all of `ids` have come, or until nothing more does. */
export async function readBack(options: ConsumerOptions, topic: string, ids: Iterable<string>) {
  const awaited = new Set(ids);
  const stored: Found[] = [];
  const gaps: GapEvent[] = [];
  const consumer = await createConsumer(options);
  try {
    consumer.on('gap', (gap) => gaps.push(gap));
    let heardMs = performance.now();
    await consumer.subscribe<Probe>(topic, ({ value, partition, offset }) => {
      const id = idOf(value);
      stored.push({ value: { id }, topic, partition, offset });
      awaited.delete(id);
      heardMs = performance.now();
    });
    while (awaited.size > 0 && performance.now() - heardMs < PATIENCE_MS) await sleep(20);
  } finally {
    await consumer.close();
  }
  return { stored, gaps };
}
