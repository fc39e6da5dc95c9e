import { setTimeout as sleep } from 'node:timers/promises';
import { checkValue } from '../lab/check.ts';
import { measured } from '../lab/figure.ts';
import type { Lab } from '../lab/lab.ts';
import { until } from '../lab/until.ts';
import { LeftOut } from '../lab/workspace.ts';
import { GB, type Row } from './row.ts';

const PARTITIONS = 4;
const KEYS = 1000;
const SENDERS = 200;
const WARM_UP_MS = 1000;

export const growthRow: Row = {
  name: 'growth',
  title: 'A new broker takes its keys',
  diskBytes: GB,
  async measure(lab) {
    if (!lab.settings.systems.includes('metaq')) throw new LeftOut();
    const trials: Awaited<ReturnType<typeof grow>>[] = [];
    while (trials.length < lab.settings.repeats) trials.push(await grow(lab, trials.length));
    const figure = (label: string, reading: 'takenMs' | 'longestMs'): ReturnType<typeof measured> =>
      measured(
        label,
        'ms',
        trials.map((trial) => trial[reading]),
      );
    const taken = figure('metaq, from the start of its process', 'takenMs');
    return {
      checks: [checkValue(this.title, taken, { atMost: 5000 })],
      figures: [taken, figure('metaq, the longest send meanwhile', 'longestMs')],
    };
  },
};

/** Adds a second broker under keyed load, until each of its partitions has stored a message. Checks every key's order. */
async function grow(lab: Lab, trial: number): Promise<{ takenMs: number; longestMs: number }> {
  const { createConsumer, createProducer } = await import('metaq');
  const { startCluster } = await import('metaq/testing');
  const settings = { system: { numPartitions: PARTITIONS } };
  const cluster = await startCluster({ settings, dataPath: lab.workspace.folder(`growth-${trial}`) });
  lab.workspace.defer(() => cluster.close());
  const producer = await createProducer({ zookeeper: cluster.zookeeper });
  const consumer = await createConsumer({ zookeeper: cluster.zookeeper, group: 'bench' });

  const lastOfKey = new Map<string | undefined, number>();
  let [sent, received, disordered, longestMs] = [0, 0, 0, 0];
  await consumer.subscribe<number>('bench', ({ key, value }) => {
    if (value <= (lastOfKey.get(key) ?? -1)) disordered++;
    lastOfKey.set(key, value);
    received++;
  });
  const used = new Set<string>();
  const isTaken = (): boolean => used.size === 2 * PARTITIONS;
  const senders = Array.from({ length: SENDERS }, async () => {
    while (!isTaken()) {
      const [number, sentMs] = [sent++, performance.now()];
      used.add((await producer.send('bench', number, { key: `customer-${number % KEYS}` })).partition);
      longestMs = Math.max(longestMs, performance.now() - sentMs);
    }
  });
  await sleep(WARM_UP_MS);

  longestMs = 0;
  const startMs = performance.now();
  await Promise.all([cluster.addBroker(), until('the keys to move', isTaken), ...senders]);
  const takenMs = performance.now() - startMs;
  await until('every message to arrive', () => received >= sent);
  await Promise.all([producer.close(), consumer.close()]);
  await cluster.close();
  if (disordered > 0) throw new Error(`${disordered} messages came out of their key's order.`);
  return { takenMs, longestMs };
}
