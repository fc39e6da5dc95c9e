import { NonRetriableError } from '@metaq/consumer';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { numbered } from '../support/admin.ts';
import { type Dashboard, startDashboard } from '../support/dashboard.ts';
import { until } from '../support/registry.ts';

let site: Dashboard;
beforeAll(async () => {
  site = await startDashboard({ brokers: 2, settings: { system: { numPartitions: 1 } } });
});
afterAll(() => site.close());

/** Starts a member that refuses each message of the topic of its group's name, unless that is redriven. */
async function refuser(group, deadLetter?) {
  const refuse = (_, { isRedriven }) =>
    isRedriven || Promise.reject(new NonRetriableError(`${group} says no`));
  const consumer = await site.member(group, group, refuse, { deadLetter });
  let [sent, written] = [0, 0];
  consumer.on('deadLetter', () => written++);
  const fail = async (count) => {
    sent += count;
    await site.producer.sendBatch(group, numbered(count));
    await until(() => expect(written).toBe(sent));
  };
  return { consumer, fail };
}

/** Waits for the figures of a group's page, such as `{ Open: '2' }`. */
async function showsCounts({ see }, counts) {
  for (const [name, figure] of Object.entries(counts))
    await see('.tiles > *', new RegExp(`^${name}${figure}(\\D|$)`));
}

describe.concurrent('dead letters', () => {
  test('groups that share a topic are shown and counted only their own', async (context) => {
    await (await refuser('ours', 'shared')).fail(2);
    await (await refuser('theirs', 'shared')).fail(5);
    const { page, see } = await site.visit(context, 'dead-letters');
    await see('tr', /^oursshared200/);
    await see('tr', /^theirsshared500/);
    await page.getByRole('link', { name: 'ours', exact: true }).click();
    await see('summary', 'ours says no');
    expect(await page.locator('summary .failure').allTextContents()).toEqual(Array(2).fill('ours says no'));
  });

  test("a group's page follows its letters from open to redriven, with no reload", async (context) => {
    const first = await refuser('mailer');
    await first.fail(2);
    const visit = await site.visit(context, 'dead-letters?name=mailer');
    const statesAre = (...states) =>
      until(async () => expect(await visit.page.locator('summary .badge').allTextContents()).toEqual(states));
    await statesAre('Open', 'Open');
    await visit.page.locator('summary').last().click();

    await first.consumer.close();
    await site.admin.redriveGroup('mailer', { execute: true });
    await statesAre('Pending', 'Pending');
    const second = await refuser('mailer');
    await statesAre('Redriven', 'Redriven');
    await second.fail(1);
    await statesAre('Open', 'Redriven', 'Redriven');
    await showsCounts(visit, { Open: 1, Pending: 0, Redriven: 2 });
    expect(await visit.page.locator('details[open]').count()).toBe(1);
  });

  test('a redrive does not promise letters whose topic is gone', async (context) => {
    const { consumer, fail } = await refuser('retired');
    await fail(3);
    await consumer.close();
    await site.admin.deleteTopic('retired', { execute: true });
    const visit = await site.visit(context, 'dead-letters?name=retired');
    await showsCounts(visit, { Open: 0, 'Topic deleted': 3 });
    await visit.press('Redrive…');
    await visit.see('dialog', '3 letters cannot be delivered', 'retired');
    expect(await visit.page.getByRole('button', { name: 'Redrive 0 letters' }).isDisabled()).toBe(true);
  });
});

test('the count says that it is partial while a broker is down', async (context) => {
  await site.admin.createTopic('spread', { numPartitions: 1 });
  await (await refuser('halved', 'spread')).fail(6);
  const visit = await site.visit(context, 'dead-letters');
  await visit.see('tr', /^halvedspread600/);
  const rates = async () => {
    const { groups } = await (await fetch(`${visit.origin}/dashboard/group-letters?group=halved`)).json();
    return groups[0].sources.map(({ rate }) => rate);
  };
  await until(async () => expect(await rates()).toEqual([expect.any(Number), expect.any(Number)]));
  await site.cluster.brokers[1].kill();
  await visit.see('tr', /^halvedspread≥\s6/);
  expect(await rates()).toEqual([expect.any(Number), null]);
  await visit.page.getByRole('link', { name: 'halved', exact: true }).click();
  await visit.see('[role=status]', 'partition 1-0 of "spread" cannot be read');
  await showsCounts(visit, { Open: '≥\\s6' });
});
