import { readFile, writeFile } from 'node:fs/promises';
import { hashPassword } from '@metaq/broker';
import { NonRetriableError } from '@metaq/consumer';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type Dashboard, startDashboard } from '../support/dashboard.ts';
import { until } from '../support/registry.ts';

const PASSWORD = 'secret';
const as = (username, password = PASSWORD) => ({ httpCredentials: { username, password } });

let dashboard: Dashboard;
let changingHash: string;

beforeAll(async () => {
  const passwordHash = await hashPassword(PASSWORD);
  changingHash = await hashPassword(PASSWORD);
  const users = {
    writer: { passwordHash, publish: 'shop.*' },
    newcomer: { passwordHash, subscribe: 'new.*', groups: 'new.*' },
    mailer: { passwordHash, subscribe: 'mail', groups: 'mailer' },
    changing: { passwordHash: changingHash, subscribe: '*' },
  };
  dashboard = await startDashboard({ secure: true, settings: { users } });
  for (const topic of ['shop.orders', 'shop.returns', 'salaries'])
    await dashboard.producer.send(topic, 'first');
});

afterAll(() => dashboard?.close());

describe.concurrent('over TLS', () => {
  test('a wrong password gets neither the page nor its data', async (context) => {
    const { page, response, origin } = await dashboard.visit(context, '', as('writer', 'wrong'));
    expect(origin).toMatch(/^https:/);
    expect(response.status()).toBe(401);
    expect(await response.text()).toContain('The user name or the password is wrong.');
    expect((await page.request.get(`${origin}/dashboard/overview`)).status()).toBe(401);
  });

  test('a changed password signs the open page out, and the new one signs in', async (context) => {
    const { page, see } = await dashboard.visit(context, 'topics', as('changing'));
    await see('tr', 'salaries');
    const { configFile } = dashboard.cluster.brokers[0];
    const changed = await hashPassword('another');
    await writeFile(
      configFile,
      (await readFile(configFile, 'utf8')).replace(changingHash, () => changed),
    );
    await dashboard.admin.reloadBrokers();
    await see('[role=alert]', 'You are signed out', 'Sign in again');
    expect(await page.locator('body').textContent()).not.toContain('salaries');
    await (await dashboard.visit(context, 'topics', as('changing', 'another'))).see('tr', 'salaries');
  });

  test('a user who may only publish is named, and offered only that', async (context) => {
    const { page, see, press } = await dashboard.visit(context, '', as('writer'));
    await see('.user', 'writer');
    await see('main', 'No topics that you may see', 'No groups that you may see');
    expect(await page.locator('nav a').allTextContents()).toEqual(['Overview', 'Brokers']);

    await press('Send');
    const offered = () =>
      page.locator('#destinations option').evaluateAll((all) => all.map(({ value }) => value));
    await until(async () => expect(await offered()).toEqual(['shop.orders', 'shop.returns']));
    await page.getByRole('textbox', { name: 'Value' }).fill('hello');
    for (const [topic, answer] of [
      ['salaries', 'may not publish'],
      ['shop.salaries', /There is no topic "shop.salaries". Sending/],
      ['shop.orders', 'Stored in'],
    ]) {
      await page.getByLabel('Topic', { exact: true }).fill(topic);
      await press('Send message');
      await see('dialog .notice', answer);
    }
    expect(await page.getByRole('link', { name: 'Show it' }).count()).toBe(0);
  });

  test('topics that rights hide are not said to be missing', async (context) => {
    const { page, see } = await dashboard.visit(context, 'topics', as('newcomer'));
    await see('main', 'No topics that you may see', 'newcomer');
    expect(await page.locator('body').textContent()).not.toMatch(/No topics yet|Send/);
  });

  test('a redrive and a reset are offered only to an admin', async (context) => {
    await dashboard.producer.send('mail', 'hello');
    await dashboard.member('mailer', 'mail', () => Promise.reject(new NonRetriableError('No such address.')));
    const { page, see } = await dashboard.visit(context, 'dead-letters?name=mailer', as('mailer'));
    await see('summary', 'No such address.');
    expect(await page.getByRole('button', { name: 'Redrive' }).count()).toBe(0);
    await page.getByRole('link', { name: 'mailer', exact: true }).click();
    await see('a.button', 'Dead letters');
    expect(await page.getByRole('button', { name: 'Reset' }).count()).toBe(0);
    await (await dashboard.visit(context, 'dead-letters', as('newcomer'))).see(
      'main',
      'No dead letters that you may see',
    );
  });

  test('a mistyped name brings no hint of one that rights hide', async (context) => {
    await dashboard.admin.resetGroup('payroll', { topic: 'salaries', to: 'latest', execute: true });
    const { page, see, origin } = await dashboard.visit(
      context,
      'messages?topic=new.salaries',
      as('newcomer'),
    );
    await see('[role=alert]', 'There is no topic "new.salaries".');
    expect(await page.getByRole('alert').textContent()).not.toContain('nearest');
    const { error } = await (await page.request.get(`${origin}/v1/groups/new.payroll`)).json();
    expect(error.message).toBe('There is no group "new.payroll".');
    await (await dashboard.visit(context, 'messages?topic=new.salaries')).see(
      '[role=alert]',
      'The nearest is "salaries"',
    );
  });

  test('filters and sorting are in the address, so Back and links keep them', async (context) => {
    const { page, see, press } = await dashboard.visit(context, 'topics');
    await page.getByLabel('Filter topics').pressSequentially('shop.');
    await press('Topic');
    await press('Topic ↑');
    const expectView = async (view) => {
      await until(async () =>
        expect(await view.locator('tbody a').allTextContents()).toEqual(['shop.returns', 'shop.orders']),
      );
      expect(await view.getByLabel('Filter topics').inputValue()).toBe('shop.');
    };
    await expectView(page);
    await expectView((await dashboard.visit(context, page.url().split('#/')[1])).page);
    await page.getByRole('link', { name: 'shop.orders' }).click();
    await see('h1', 'shop.orders');
    await page.goBack();
    await expectView(page);
  });

  test('the end of a long consumer id shows, also on a phone', async (context) => {
    const consumerId = `${'billing-worker-'.repeat(8)}7f9c-x2k4q`;
    await dashboard.member('long', 'salaries', () => {}, undefined, { consumerId });
    const { page } = await dashboard.visit(context, 'groups?name=long', {
      viewport: { width: 360, height: 740 },
    });
    const id = page.getByTitle(consumerId).first();
    await id.scrollIntoViewIfNeeded();
    const isEndVisible = await id.evaluate((element) => {
      const text = (element.lastElementChild ?? element).firstChild;
      const lastCharacter = document.createRange();
      lastCharacter.setStart(text, text.length - 1);
      lastCharacter.setEnd(text, text.length);
      const { right } = lastCharacter.getBoundingClientRect();
      return right <= Math.min(element.getBoundingClientRect().right, innerWidth) + 1;
    });
    expect(isEndVisible).toBe(true);
  });

  test('"Needs attention" can show all its rows', async (context) => {
    const groups = Array.from({ length: 8 }, (_, at) => `idle-${at}`);
    for (const group of groups)
      await dashboard.admin.resetGroup(group, { topic: 'salaries', to: 0, execute: true });
    const { page, see } = await dashboard.visit(context);
    await page.getByRole('button', { name: /^Show all/ }).click();
    await page.reload();
    await see('.alerts', ...groups);
  });
});
