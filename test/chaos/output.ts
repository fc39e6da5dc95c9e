import { setTimeout as sleep } from 'node:timers/promises';
import { createConsumer } from '@metaq/consumer';
import type { World } from './world.ts';

const PATIENCE_MS = 60_000;

export interface Output {
  value: { id: string };
  partition: string;
  offset: number;
  timestamp: number;
}

/** Reads a topic until `isComplete` or until nothing more comes, and then for `lingerMs`, in which a stray copy would. */
export async function readOutput(
  world: World,
  topic: string,
  isComplete: (read: Output[]) => boolean,
  lingerMs: number,
) {
  const read = world.departed(topic);
  let heardMs = performance.now();
  const consumer = await createConsumer(world.judgeOptions);
  try {
    await consumer.subscribe<Output['value']>(topic, ({ value, partition, offset, timestamp }) => {
      read.push({ value, partition, offset, timestamp });
      heardMs = performance.now();
    });
    while (!isComplete(read) && performance.now() - heardMs < PATIENCE_MS) await sleep(200);
    await sleep(lingerMs);
  } finally {
    await consumer.close();
  }
  return read;
}

/** How often each of `ids` occurs. */
export function countEach(ids: Iterable<string>) {
  const counts = new Map<string, number>();
  for (const id of ids) counts.set(id, (counts.get(id) ?? 0) + 1);
  return counts;
}
