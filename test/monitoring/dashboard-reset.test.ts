import { afterAll, beforeAll, expect, test } from 'vitest';
import { numbered } from '../support/admin.ts';
import { type Dashboard, startDashboard } from '../support/dashboard.ts';
import { assignmentOf, RawGroupClient } from '../support/kafka-groups.ts';

let site: Dashboard;
beforeAll(async () => {
  site = await startDashboard({ settings: { system: { numPartitions: 2 } } });
  await site.producer.sendBatch(
    't',
    numbered(8, (at) => ({ partition: `0-${at % 2}` })),
  );
});
afterAll(() => site.close());

async function offsetsOf(group) {
  return (await site.admin.describeGroup(group)).partitions.map(({ offset }) => offset);
}

test('a native group is reset only as its last preview said', async (context) => {
  await site.admin.resetGroup('billing', { topic: 't', to: 'latest', execute: true });
  const { page, see, press } = await site.visit(context, 'groups?name=billing');
  const preview = async (to) => {
    await page.getByLabel('Reset to').fill(to);
    await press('Preview');
  };
  await press('Reset…');
  await preview('soon');
  await see('dialog .notice', 'must be an offset', 'soon');
  await preview('earliest');
  await see('dialog', 'would read 8 messages again and skip 0', 'Reset 2 partitions');
  expect(await offsetsOf('billing')).toEqual([4, 4]);

  await page.getByRole('combobox').selectOption('t');
  await page.getByLabel('Partition').fill('0-1');
  await page.getByRole('button', { name: 'Reset 2 partitions' }).waitFor({ state: 'detached' });
  await preview('1');
  await see('dialog tr', /^t0-141$/);
  await press('Reset 1 partition');
  await see('dialog .notice', 'The offsets are reset', 'read 3 messages again');
  expect(await offsetsOf('billing')).toEqual([4, 1]);
});

test('a Kafka group is reset once its members have left', async (context) => {
  const member = new RawGroupClient(context, site.cluster.brokers[0].kafkaPort);
  await member.lead(assignmentOf('t', [0, 1]));
  await member.commit(3);
  const { page, see, press } = await site.visit(context, 'groups?name=g');
  await press('Reset…');
  await page.getByLabel('Reset to').fill('latest');
  await press('Preview');
  await see('dialog .notice', member.memberId);
  await member.leave();
  await press('Preview');
  await press('Reset 2 partitions');
  await see('dialog .notice', 'The offsets are reset', 'skip 5');
  expect(await member.fetch([0, 1])).toEqual([4, 4]);
});
