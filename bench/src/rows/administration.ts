import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { checkValue } from '../lab/check.ts';
import { measured } from '../lab/figure.ts';
import { metaq, metaqScript } from '../systems/metaq.ts';
import { GB, type Row } from './row.ts';

const TOPICS = 1000;
const GROUPS = 100;
const PARTITIONS = 4;
const RUNS = 5;

export const administrationRow: Row = {
  name: 'admin',
  title: 'Listing groups in a large cluster',
  diskBytes: GB / 10,
  async measure(lab) {
    const { createAdmin, createConsumer, createProducer } = await import('metaq');
    const { address: zookeeper, folder } = await lab.server(metaq({ partitions: PARTITIONS }));
    // A reload creates them all in one step.
    const sections = Array.from({ length: TOPICS }, (_, index) => `\n[topic=topic-${index}]`);
    appendFileSync(join(folder, 'server.ini'), sections.join(''));
    const admin = await createAdmin({ zookeeper });
    await admin.reloadBrokers().finally(() => admin.close());

    const share = TOPICS / GROUPS;
    const producer = await createProducer({ zookeeper });
    lab.workspace.defer(() => producer.close());
    for (let group = 0; group < GROUPS; group++) {
      const topics = Array.from({ length: share }, (_, index) => `topic-${group * share + index}`);
      const consumer = await createConsumer({ zookeeper, group: `group-${group}` });
      await consumer.subscribe(topics, () => {});
      await consumer.close();
      // Every partition lags, so the broker has to find the time of a message in each.
      await Promise.all(
        topics.map((topic) => producer.sendBatch(topic, Array(PARTITIONS).fill({ value: 'm' }))),
      );
    }

    const cwd = lab.workspace.folder('listing');
    const command = [process.execPath, metaqScript(), 'groups', '--json', '--zookeeper', zookeeper];
    const samples: number[] = [];
    while (samples.length < RUNS) {
      const startMs = performance.now();
      await lab.workspace.spawn('bash', ['-c', '"$@" >groups', 'metaq', ...command], { cwd }).succeeded();
      samples.push(performance.now() - startMs);
      const groups: { lag: number }[] = JSON.parse(readFileSync(join(cwd, 'groups'), 'utf8'));
      if (groups.length !== GROUPS || groups.some(({ lag }) => lag !== share * PARTITIONS))
        throw new Error('metaq groups did not show the lag of every group.');
    }
    const work = `metaq groups, ${TOPICS} topics and ${GROUPS} groups`;
    return { checks: [checkValue(work, measured('metaq', 'ms', samples), { atMost: 1000 })] };
  },
};
