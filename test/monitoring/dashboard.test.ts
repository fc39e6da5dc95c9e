import { setTimeout as sleep } from 'node:timers/promises';
import { hashPassword } from '@metaq/broker';
import { NonRetriableError } from '@metaq/consumer';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { numbered } from '../support/admin.ts';
import { type Dashboard, startDashboard } from '../support/dashboard.ts';
import { until } from '../support/registry.ts';

const MARKUP = '<img src=x onerror=alert(1)>"&amp; /?#%';
const SHOP = { username: 'shop', password: 'secret' };
const PAGES = ['', 'brokers', 'topics', 'groups', 'messages', 'dead-letters'];

let dashboard: Dashboard;
let cluster: Dashboard['cluster'];
let producer: Dashboard['producer'];
let visit: Dashboard['visit'];
let member: Dashboard['member'];

beforeAll(async () => {
  const shop = { passwordHash: await hashPassword(SHOP.password), subscribe: 'shop.*', groups: 'shop.*' };
  dashboard = await startDashboard({ brokers: 2, secure: true, settings: { users: { shop } } });
  ({ cluster, producer, visit, member } = dashboard);
});

afterAll(() => dashboard?.close());

test('an empty cluster says what to do next, under a strict policy and in either theme', async (context) => {
  const { page, response, see, go, press } = await visit(context, '', { colorScheme: 'dark' });
  expect(response.headers()['content-security-policy']).toMatch(/^default-src 'none'; script-src 'self';/);
  await see('.tiles', '2 of 2', 'one copy');
  await see('main', 'Nothing needs attention', 'No groups yet', 'No topics yet');
  await page.route('**/dashboard/overview', async (route) =>
    route.fulfill({ json: { ...(await (await route.fetch()).json()), groups: null, groupsAtMs: null } }),
  );
  await see('main', 'The groups are not known');
  expect(await page.getByText('Nothing needs attention').count()).toBe(0);
  await page.unrouteAll({ behavior: 'wait' });
  await go('Dead letters');
  await see('main', 'No dead letters');
  await go('Brokers');
  await see('.card', 'Broker 1', 'Leader', 'this disk has the only one');

  const scheme = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const dark = await scheme();
  await press('Theme: auto');
  await page.reload();
  await page.getByRole('button', { name: 'Theme: light' }).waitFor();
  expect(await scheme()).not.toBe(dark);
});

describe.concurrent('in use', () => {
  test('the cause of each lag is named, with its evidence', async (context) => {
    const retry = { retry: { attempts: 1000 } };
    await (await member('absent', 'work', () => {})).close();
    await Promise.all([
      member('level', 'work', () => {}),
      member('slow', 'work', () => sleep(500)),
      member('hung', 'work', ({ partition }) => partition === '0-0' && new Promise(() => {}), {
        slowHandlerMs: 2000,
      }),
      member(
        'failing',
        'work',
        (at) => at.partition === '1-0' && at.offset === 3 && Promise.reject(1),
        retry,
      ),
      member('skewed', 'skew', () => sleep(500)),
    ]);
    const load = setInterval(() => {
      const batches = { work: numbered(10), skew: numbered(5, () => ({ partition: '1-0' })) };
      for (const [topic, batch] of Object.entries(batches)) producer.sendBatch(topic, batch).catch(() => {});
    }, 250);
    context.onTestFinished(() => clearInterval(load));

    const { page, see } = await visit(context);
    await see('.alerts li', 'No members', 'absent', /messages wait/);
    await see('.alerts li', 'Retrying', 'failing', /Offset 3 of work 1-0 has failed \d+ times/);
    await see('.alerts li', 'Slow consumers', 'slow', /In 2 partitions, \S+ arrive and only/);
    await see('.alerts li', 'Hot partition', 'skewed', 'skew 1-0 takes 100%');
    await see('.alerts li', 'Stuck', 'hung', 'has had offset 0 of work 0-0');
    await see('.legend', /in [1-9][\d.]*\/s/);
    await see('.legend', /p50 [\d.]+\s(ms|s)/);

    await page.locator('.alerts').getByRole('link', { name: 'failing' }).click();
    await see('tr', 'work 1-0', 'Retrying', 'failing-1');
    await page.getByRole('link', { name: 'Show the message' }).click();
    await see('details:first-of-type', '1-0 @ 3');
    await page.getByRole('navigation').getByRole('link', { name: 'Groups' }).click();
    await see('tr', 'level', 'Keeping up');
  });

  test('a message is sent and found by keyboard, and markup stays text on a phone', async (context) => {
    const { page, see } = await visit(context, 'topics', { viewport: { width: 360, height: 740 } });
    const { keyboard } = page;
    const fill = async (...texts) => {
      for (const text of texts) await keyboard.insertText(text).then(() => keyboard.press('Tab'));
    };
    const value = `{"n":12345678901234567891,"text":${JSON.stringify(MARKUP)}`;
    await see('h1', 'Topics');
    await keyboard.press('Shift+Tab');
    await keyboard.press('Enter');
    await see('dialog[open]');
    await fill(MARKUP, MARKUP, 'tag', value);
    await keyboard.press('Space');
    await keyboard.press('Enter');
    await see('dialog [role=alert]', 'The value is not JSON');
    await page.getByRole('textbox', { name: 'Value' }).fill(`${value}}`);
    await page.getByLabel('Key').press('Enter');
    await page.getByRole('button', { name: 'Send it anyway' }).press('Enter');
    await see('dialog [role=status]', /Stored in partition \d-0 at offset 0/);
    await keyboard.press('Escape');
    await see('button:focus', 'Send');

    await see('tr', MARKUP);
    await keyboard.press('/');
    await keyboard.type('ONERROR');
    await until(async () => expect(await page.locator('tbody a').allTextContents()).toEqual([MARKUP]));
    await page.locator('tbody a').press('Enter');
    await page.getByRole('link', { name: 'Browse messages' }).press('Enter');
    await page.locator('summary').press('Enter');
    await see('pre', '12345678901234567891', JSON.stringify(MARKUP));

    await member(MARKUP, MARKUP, () => {});
    await page.evaluate(() => location.assign('#/groups'));
    await see('tr', MARKUP);
    const name = encodeURIComponent(MARKUP);
    const named = [`topics?name=${name}`, `groups?name=${name}`, `messages?topic=${name}`];
    for (const hash of [...PAGES, ...named]) {
      await page.evaluate((hash) => location.assign(`#/${hash}`), hash);
      await see(`nav [aria-current][href="#/${hash.split('?')[0]}"]`);
      if (named.includes(hash)) await see('main :is(table, details)');
      const facts = () => [
        document.querySelectorAll('main img').length,
        document.documentElement.scrollWidth,
      ];
      expect(await page.evaluate(facts), hash).toEqual([0, 360]);
    }
  });

  test("messages are found by offset, key and the browser's own time", async (context) => {
    const keyed = (value) => ({ partition: '0-0', value: `value ${value}`, key: `k${value % 10}` });
    await producer.sendBatch('history', numbered(30, keyed));
    await sleep(5);
    await producer.send('history', Buffer.from([255, 0]), { partition: '0-0' });
    const { page, see, press } = await visit(context, 'messages?topic=history', {
      timezoneId: 'Asia/Kathmandu',
    });
    const search = async (fields) => {
      for (const [label, text] of Object.entries(fields)) await page.getByLabel(label).fill(text);
      await press('Search');
    };
    const finds = (...offsets) =>
      until(async () =>
        expect(await page.locator('.place').allTextContents()).toEqual(offsets.map((at) => `0-0 @ ${at}`)),
      );
    await see('details:first-of-type', '0-0 @ 30', 'ff 00');
    const time = await page.locator('time').first().textContent();
    await page.getByRole('button', { name: 'Older' }).first().click();
    await see('details:last-of-type', 'value 0');
    await search({ From: time });
    await finds(30);
    await search({ Partition: '0-0', From: '28' });
    await finds(28, 29, 30);
    await search({ From: 'earliest', Key: 'k7' });
    await finds(7, 17, 27);
    await page.goBack();
    await finds(28, 29, 30);
    expect(await page.getByLabel('From').inputValue()).toBe('28');
    await search({ Topic: 'histroy' });
    await see('[role=alert]', 'The nearest is "history"');
  });

  test('dead letters are shown, and redriven only when that is confirmed', async (context) => {
    const redriven = [];
    await member('mailer', 'mail', ({ value }, { isRedriven }) => {
      if (!isRedriven) throw new NonRetriableError('No such address.');
      redriven.push(value);
    });
    await producer.sendBatch('mail', numbered(2));
    const { page, see, press } = await visit(context, 'dead-letters');
    await see('tr', /mailer\.dead-letters2/);
    await page.getByRole('link', { name: 'mailer', exact: true }).click();
    await see('summary', 'No such address.');
    await press('Redrive…');
    await press('Cancel');
    await press('Redrive…');
    await press('Redrive 2 letters');
    await see('[role=status]', 'will deliver 2 letters again');
    await until(() => expect(redriven.toSorted()).toEqual([0, 1]));
    await see('.tiles', 'Redriven2');
    await press('Redrive…');
    await see('dialog', 'redriven already');
  });

  test('a user sees and does only what its rights allow', async (context) => {
    await Promise.all(['shop.orders', 'salaries'].map((name) => member(name, name, () => {})));
    const { page, see, go } = await visit(context, 'groups', { httpCredentials: SHOP });
    await see('tr', 'shop.orders');
    const overview = await page.evaluate(async () => (await fetch('dashboard/overview')).text());
    expect(overview).not.toContain('salaries');
    await go('Topics');
    await see('tr', 'shop.orders');
    expect(await page.getByRole('button', { name: 'Send' }).count()).toBe(0);
    for (const [hash, refusal] of [
      ['groups?name=salaries', 'may not use the group'],
      ['messages?topic=salaries', 'may not read the topic'],
    ]) {
      await page.evaluate((hash) => location.assign(`#/${hash}`), hash);
      await see('[role=alert]', refusal);
    }
  });
});

test("a broker's death shows, and so does that of the one which serves the page", async (context) => {
  await member('reader', 'news', () => {});
  const { see, go } = await visit(context, 'groups?name=reader');
  await see('h1', 'Keeping up');
  await cluster.brokers[1].kill();
  await see('.finding', 'Broker down', 'news 1-0 cannot be read');
  await go('Overview');
  await see('.tiles', '1 of 2');
  await see('.alerts li:first-child', 'Broker 1');
  await cluster.brokers[0].kill();
  await see('[role=alert]', 'does not answer');
  await see('.tiles', '1 of 2');
});
