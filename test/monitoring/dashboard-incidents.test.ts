/** What the dashboard shows when things go wrong. A figure is either current and whole, or says that it is not. */
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { numbered } from '../support/admin.ts';
import { allowClockMoves, moveClock } from '../support/clock.ts';
import { scratchFolder } from '../support/command.ts';
import { type Dashboard, startDashboard } from '../support/dashboard.ts';
import { Ensemble } from '../support/ensemble.ts';
import { until } from '../support/registry.ts';

const HOUR_MS = 3_600_000;

const overviewIn = (page) => page.evaluate(async () => (await fetch('dashboard/overview')).json());
/** Matches the tile with this label, by its whole text. */
const tile = (label, value) => ['.tiles > div', new RegExp(`^${label}${value.replaceAll(' ', '\\s')}`)];

/** Leaves `group` idle, with this many unread messages in each partition of `topic`. */
async function lagging({ member, producer }: Dashboard, group, topic, counts) {
  await (await member(group, topic, () => {})).close();
  for (const [partition, count] of Object.entries(counts))
    await producer.sendBatch(
      topic,
      numbered(count, () => ({ partition })),
    );
}

describe('two brokers of two replicas, of which the second is an hour ahead', () => {
  let dashboard: Dashboard;
  const setOf = (id) => dashboard.cluster.brokers.filter(({ brokerId }) => brokerId === id);

  beforeAll(async () => {
    allowClockMoves();
    dashboard = await startDashboard({ brokers: 2, replicas: 2 });
    for (const replica of setOf(1)) {
      await moveClock(replica, HOUR_MS);
      await replica.restart();
      await replica.inSync();
    }
  });
  afterAll(() => dashboard?.close());

  test.concurrent("a topic's page counts messages in that topic, and drops them once it is deleted", async (context) => {
    const { admin, visit } = dashboard;
    await lagging(dashboard, 'billing', 'orders', { '0-0': 7 });
    await lagging(dashboard, 'billing', 'refunds', { '0-0': 200, '1-0': 100 });
    const { page, see } = await visit(context, 'topics?name=orders');
    await see('tr:has(td.figure:text-is("7"))', 'billing', 'No members');
    await see('.card', 'Retention', /Deleted after 7\sd/, 'server.ini');

    const group = await visit(context, 'groups?name=billing');
    await group.see(...tile('Lag', '307'));
    // Each broker measures the age by its own clock.
    expect((await admin.describeGroup('billing')).lagMs).toBeLessThan(HOUR_MS / 2);

    await admin.deleteTopic('orders', { execute: true });
    await admin.deleteGroup('billing', { execute: true });
    await see('[role=alert]', 'There is no topic');
    await group.see('[role=alert]', 'There is no group');
    for (const each of [page, group.page])
      expect(await each.locator('.tiles, table, .badge').count()).toBe(0);
  });

  test.concurrent('messages that are fetched and not handled do not count as consumed', async (context) => {
    const { member, producer, visit } = dashboard;
    await member('hung', 'waiting', () => new Promise(() => {}));
    await member('quick', 'flowing', () => {});
    const load = setInterval(() => {
      for (const topic of ['waiting', 'flowing']) producer.sendBatch(topic, numbered(10)).catch(() => {});
    }, 200);
    context.onTestFinished(() => clearInterval(load));
    const { page, see } = await visit(context, 'topics?name=waiting');
    await see(...tile('Consumed', '0/s[1-9][\\d.]*/s fetched'));
    await page.evaluate(() => location.assign('#/topics?name=flowing'));
    await see(...tile('Consumed', '[1-9]'));
  });

  test.concurrent('a hidden tab asks for nothing, and does not pass its figures off as current', async (context) => {
    const [hidden, watching] = await Promise.all([dashboard.visit(context), dashboard.visit(context)]);
    const setHidden = (value) =>
      hidden.page.evaluate((value) => {
        Object.defineProperty(document, 'hidden', { value, configurable: true });
        document.dispatchEvent(new Event('visibilitychange'));
      }, value);
    await hidden.see('.live', 'Live');
    await setHidden(true);
    await hidden.see('[role=alert]', 'Not current', 'tab is hidden');
    const requests = [];
    hidden.page.on('request', (request) => requests.push(request.url()));
    for (let poll = 0; poll < 3; poll++) await watching.page.waitForResponse(/overview/);
    expect(requests).toEqual([]);
    await setHidden(false);
    await hidden.see('.live', 'Live');
  });

  test('a frozen broker is not shown as live', async (context) => {
    const leader = await dashboard.cluster.leader(0);
    const broker = setOf(0).find((replica) => replica !== leader);
    const { page, see } = await dashboard.visit(context, 'brokers', { broker });
    await see('.live', 'Live');
    process.kill(broker.pid, 'SIGSTOP');
    try {
      // The request itself has not timed out yet, or the page would say that the broker does not answer.
      await see('[role=alert]', 'Not current', 'has yet to answer');
      expect(await page.locator('.live.good, .badge.good').count()).toBe(0);
    } finally {
      process.kill(broker.pid, 'SIGCONT');
    }
    await see('.live', 'Live');
    await broker.inSync();
  });

  test('the charts add up both clocks, and keep their past through a failover', async (context) => {
    const { cluster, producer, visit } = dashboard;
    const load = setInterval(() => producer.send('ahead', 1, { partition: '1-0' }).catch(() => {}), 50);
    context.onTestFinished(() => clearInterval(load));
    const { page, see, go } = await visit(context);
    await see('.alerts li', 'Clock differs', 'Broker 1', /(1\sh|60\smin) ahead/);
    const sinceMs = Date.now() + 4000;
    const past = await until(async () => {
      const { traffic } = await overviewIn(page);
      const whole = traffic.filter(
        ({ atMs, isPartial, messagesIn }) => atMs > sinceMs && !isPartial && messagesIn > 0,
      );
      expect(whole.length).toBeGreaterThan(1);
      expect(whole.at(-1).atMs).toBeLessThan(Date.now() + HOUR_MS / 2);
      return whole;
    });

    // A brief jump of the system clock moves neither the time of a survey nor the charts.
    await moveClock(cluster.brokers[0], HOUR_MS);
    const jumpedMs = Date.now();
    try {
      const during = await until(async () => {
        const overview = await overviewIn(page);
        expect(Math.min(overview.groupsAtMs, overview.traffic.at(-1).atMs)).toBeGreaterThan(jumpedMs + 100);
        return overview;
      });
      expect(Math.max(during.atMs, during.groupsAtMs)).toBeLessThan(jumpedMs + HOUR_MS / 2);
      expect(during.traffic).toEqual(expect.arrayContaining(past));
    } finally {
      await moveClock(cluster.brokers[0], 0);
    }

    const leader = await cluster.leader(1);
    await leader.kill();
    await see('.alerts li', 'Replica down', `Start replica ${leader.replicaId} on`);
    await see(...tile('Brokers up', '2 of 2one copy'));
    expect((await overviewIn(page)).traffic).toEqual(expect.arrayContaining(past));

    // This replica has never surveyed the cluster, and no running replica knows what the dead leader took.
    const late = await visit(context, '', { broker: setOf(1).find((replica) => replica !== leader) });
    await late.see('.live', 'Live');
    await late.see('.alerts li', 'Clock differs', 'Broker 0', /(1\sh|60\smin) behind/);
    await late.see('.card', 'Messages', 'Shaded times leave out a broker');

    await go('Brokers');
    await see('.card:has-text("Broker 1") tr', 'Down');
    await see('.card', 'Broker 1', 'Reads work', 'Writes work', /Copies up1 of 2/);
  });

  test('sums that lack a dead broker are marked, and its replicas show as down', async (context) => {
    await lagging(dashboard, 'audit', 'events', { '0-0': 6, '1-0': 657 });
    const indexer = await dashboard.member('indexer', 'events', () => {});
    const { partitionCount } = await dashboard.admin.describeTopic('events');
    await until(() => expect(indexer.assignment()).toHaveLength(partitionCount));
    const { page, see, go } = await dashboard.visit(context, 'groups');
    await see('tr:has(td.figure:text-is("663"))', 'audit');
    await Promise.all(setOf(1).map((replica) => replica.kill()));
    await see('tr', 'audit', 'Broker down', /≥\s6/);
    await go('Topics');
    await see('tr', 'events', /≥\s6/);
    await page.getByRole('link', { name: 'events', exact: true }).click();
    await see(...tile('Partitions', `${partitionCount}${partitionCount / 2} writable`));
    await page.evaluate(() => location.assign('#/groups?name=indexer'));
    await see('.card:has-text("Members") tr', 'indexer-1', /≥\s\d+$/);
    await go('Overview');
    await see('.live', 'Partial');
    await see(...tile('Lag', '≥ '));
    await see(...tile('Stored', '≥ '));
    await see(...tile('Brokers up', '1 of 2some messages are out of reach'));
    // Both "audit" and "indexer" have partitions on the dead broker, which is still reported only once.
    await page.evaluate(() => location.assign('#/?attention=all'));
    await see('.alerts li', 'Down', 'Broker 1');
    await see('.alerts li', 'No members', 'audit');
    expect(await page.locator('.alerts li', { hasText: 'Broker down' }).count()).toBe(0);
    await go('Brokers');
    await see('.card', 'Broker 1', 'No reads', 'No writes', /Start replica \d on /);
    const card = page.locator('.card', { hasText: 'Broker 1' });
    expect(await card.locator('tbody .badge').allTextContents()).toEqual(['Down', 'Down']);
  });
});

test('without a quorum of ZooKeeper, no group is said to keep up and no broker is counted', async (context) => {
  const ensemble = new Ensemble();
  context.onTestFinished(() => ensemble.close());
  await ensemble.start(scratchFolder());
  const dashboard = await startDashboard({ brokers: 2, zookeeper: ensemble.address });
  context.onTestFinished(() => dashboard.close());
  await dashboard.member('reader', 'news', () => {});
  const { page, see, go } = await dashboard.visit(context, 'groups?name=reader');
  await see('h1 .badge.good', 'Keeping up');

  const lost = ensemble.servers.slice(1);
  await Promise.all(lost.map((server) => server.stop()));
  for (const isReloaded of [false, true]) {
    if (isReloaded) await page.reload();
    await see('.notice', 'has lost ZooKeeper');
    await see('[role=alert]', 'Not current');
    await see('h1 .badge', 'Was: Keeping up');
    expect(await page.locator('.live.good, .badge.good').count()).toBe(0);
  }
  await go('Overview');
  await see(...tile('Brokers up', '–not known'));
  await see(...tile('Lag', '–not known'));

  await Promise.all(lost.map((server) => server.start()));
  await see('.live', 'Live');
  await see(...tile('Brokers up', '2 of 2'));
});
