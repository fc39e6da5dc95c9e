import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { checkValue } from '../lab/check.ts';
import { measured } from '../lab/figure.ts';
import type { Lab } from '../lab/lab.ts';
import { type MetaqServer, metaq, metaqScript } from '../systems/metaq.ts';
import { GB, type Row } from './row.ts';

const TOPICS = 1000;
const GROUPS = 100;
const PARTITIONS = 4;
const SHARE = TOPICS / GROUPS;
const RUNS = 5;

export const LARGE_CLUSTER = `${TOPICS} topics and ${GROUPS} groups`;

export async function largeCluster(lab: Lab): Promise<MetaqServer> {
  const { createAdmin, createConsumer, createProducer } = await import('metaq');
  const server = await lab.server(metaq({ partitions: PARTITIONS }));
  const { address: zookeeper, folder } = server;
  // A reload creates them all in one step.
  const sections = Array.from({ length: TOPICS }, (_, index) => `\n[topic=topic-${index}]`);
  appendFileSync(join(folder, 'server.ini'), sections.join(''));
  const admin = await createAdmin({ zookeeper });
  await admin.reloadBrokers().finally(() => admin.close());

  const producer = await createProducer({ zookeeper });
  lab.workspace.defer(() => producer.close());
  for (let group = 0; group < GROUPS; group++) {
    const topics = Array.from({ length: SHARE }, (_, index) => `topic-${group * SHARE + index}`);
    const consumer = await createConsumer({ zookeeper, group: `group-${group}` });
    await consumer.subscribe(topics, () => {});
    await consumer.close();
    // Every partition lags, so the broker has to find the time of a message in each.
    await Promise.all(
      topics.map((topic) => producer.sendBatch(topic, Array(PARTITIONS).fill({ value: 'm' }))),
    );
  }
  return server;
}

export function checkLag(groups: { lag: number }[]): void {
  if (groups.length !== GROUPS || groups.some(({ lag }) => lag !== SHARE * PARTITIONS))
    throw new Error('The answer did not show the lag of every group.');
}

export const administrationRow: Row = {
  name: 'admin',
  title: 'Listing groups in a large cluster',
  diskBytes: GB / 10,
  async measure(lab) {
    const { address: zookeeper } = await largeCluster(lab);
    const cwd = lab.workspace.folder('listing');
    const command = [process.execPath, metaqScript(), 'groups', '--json', '--zookeeper', zookeeper];
    const samples: number[] = [];
    while (samples.length < RUNS) {
      const startMs = performance.now();
      await lab.workspace.spawn('bash', ['-c', '"$@" >groups', 'metaq', ...command], { cwd }).succeeded();
      samples.push(performance.now() - startMs);
      checkLag(JSON.parse(readFileSync(join(cwd, 'groups'), 'utf8')));
    }
    const work = `metaq groups, ${LARGE_CLUSTER}`;
    return { checks: [checkValue(work, measured('metaq', 'ms', samples), { atMost: 1000 })] };
  },
};
