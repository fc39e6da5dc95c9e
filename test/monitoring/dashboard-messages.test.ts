import { readFile } from 'node:fs/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { numbered, valuesOf } from '../support/admin.ts';
import { type Dashboard, startDashboard } from '../support/dashboard.ts';
import { kcat } from '../support/kcat.ts';
import { until } from '../support/registry.ts';

let dashboard: Dashboard;

beforeAll(async () => {
  dashboard = await startDashboard({ brokers: 2 });
});

afterAll(() => dashboard?.close());

const storedIn = async (topic) => valuesOf((await dashboard.admin.browse(topic)).messages).sort();
const isPublish = (route) => route.request().method() === 'POST';

describe.concurrent('browsing', () => {
  test("a Kafka producer's messages are shown, and so is the Kafka group that has read some", async (context) => {
    const address = `127.0.0.1:${dashboard.cluster.brokers[0].kafkaPort}`;
    await kcat(address, ['-P', '-t', 'from-kcat', '-k', 'acme'], { input: 'one\ntwo\nthree' });
    await kcat(address, ['-G', 'kcat-readers', '-X', 'auto.offset.reset=earliest', '-c', '1', 'from-kcat']);
    const { page, origin, see } = await dashboard.visit(context, 'messages?topic=from-kcat');
    await see('summary', 'acme', 'three');
    await page.goto(`${origin}/#/groups`);
    await page.getByRole('link', { name: 'kcat-readers' }).click();
    await see('main', 'Kafka group', '2 messages wait');
  });

  test('a tombstone, a key of bytes, repeated headers and the creation time are shown', async (context) => {
    const headers = [
      ['trace', 'a'],
      ['trace', Buffer.of(0xfe)],
      ['flag', null],
    ];
    await dashboard.producer.delete('state', Buffer.of(0, 255), { headers, createdAt: 86_400_000 });
    const { page, see } = await dashboard.visit(context, 'messages?topic=state');
    await see('summary', '0x00ff', '(tombstone)');
    await page.locator('summary').click();
    await see('.facts', '1970-01-02T00:00:00.000Z', 'The message is a tombstone');
    expect(await page.locator('.facts').last().locator('dt, dd').allTextContents()).toEqual([
      'trace',
      'a',
      'trace',
      '0xfe',
      'flag',
      '(null)',
    ]);
    expect(await page.getByRole('button', { name: 'Download' }).count()).toBe(0);
  });

  test('pages reach every message, and Back returns to the page before', async (context) => {
    await dashboard.producer.sendBatch('many', numbered(1600));
    const { page, see } = await dashboard.visit(context, 'messages?topic=many');
    const step = (name) => page.getByRole('button', { name }).first();
    const shown = async (count) => {
      await see('.card header', `${count} messages`);
      return page.locator('.preview').allTextContents();
    };
    await page.getByLabel('Per page').selectOption('1000');
    const newest = await shown('1,000');
    expect(await step('Newer').isDisabled()).toBe(true);
    await step('Older').click();
    const oldest = await shown('600');
    await see('footer', 'There is nothing older.');
    expect([...newest, ...oldest].map(Number).sort((a, b) => a - b)).toEqual(valuesOf(numbered(1600)));

    await page.goBack();
    expect(await shown('1,000')).toEqual(newest);
    await page.goForward();
    await page.reload();
    expect(await shown('600')).toEqual(oldest);
    await step('Newer').click();
    expect(await shown('1,000')).toEqual(newest);
  });

  test("an offset may have commas, and a time is in the browser's zone however it is typed", async (context) => {
    await dashboard.producer.sendBatch(
      'typed',
      numbered(1300, () => ({ partition: '0-0' })),
    );
    const { page, see, press } = await dashboard.visit(context, 'messages', { timezoneId: 'Asia/Kathmandu' });
    const search = async (from) => {
      await page.getByLabel('From').fill(from);
      const [response] = await Promise.all([page.waitForResponse(/\/messages\?/), press('Search')]);
      return new URL(response.url()).searchParams.get('from');
    };
    await page.getByLabel('Topic').fill('typed ');
    await search('1,234');
    await see('details:first-of-type', '0-0 @ 1234');
    expect(await search('2027-01-02 9:30')).toBe('2027-01-02T03:45:00.000Z');
    expect(await search('2027-01-02 09:31 ')).toBe('2027-01-02T03:46:00.000Z');
    expect(await search('2027-01-02T9:32Z')).toBe('2027-01-02T09:32:00.000Z');
    await search('1798880000000');
    await see('[role=alert]', 'looks like a time');
  });

  test('a large value is read to its end, and any value is copied and downloaded exactly', async (context) => {
    const text = `${'x'.repeat(99_999)}😀${'line\r\n'.repeat(30_000)}the end`;
    const bytes = Buffer.from('0a0361626310ff0d', 'hex');
    const values = [text, bytes, Buffer.from('\uFEFF订单'), { at: new Date(5) }];
    await dashboard.producer.sendBatch(
      'kinds',
      values.map((value) => ({ value, partition: '0-0' })),
    );
    const permissions = ['clipboard-read', 'clipboard-write'];
    const { page, see, press } = await dashboard.visit(context, 'messages?topic=kinds&from=earliest', {
      permissions,
    });
    const toggle = (offset) => page.locator('summary').nth(offset).click();
    const copied = () => press('Copy').then(() => page.evaluate(() => navigator.clipboard.readText()));
    const downloaded = async () => {
      const [download] = await Promise.all([page.waitForEvent('download'), press('Download')]);
      return [download.suggestedFilename(), await readFile(await download.path())];
    };

    await toggle(0);
    const parts = [];
    for (const part of [1, 2, 3]) {
      if (part > 1) await press('Next');
      await see('.tools', `Part ${part} of 3`);
      parts.push(await page.locator('pre').textContent());
    }
    expect(parts.every((part) => part.isWellFormed())).toBe(true);
    expect(parts.join('') === text).toBe(true);
    expect((await copied()) === text).toBe(true);
    expect((await downloaded())[1].equals(Buffer.from(text))).toBe(true);

    await toggle(0).then(() => toggle(1));
    await see('pre', '00000000 0a 03 61 62 63 10 ff 0d', '..abc...');
    expect(await copied()).toBe('0a0361626310ff0d');
    expect(await downloaded()).toEqual(['kinds-0-0-1.bin', bytes]);
    await press('Text');
    await see('pre', '\uFFFD');
    expect(await page.getByRole('button', { name: 'Copy' }).isDisabled()).toBe(true);

    await toggle(1).then(() => toggle(2));
    await see('pre', '订单');
    expect(await downloaded()).toEqual(['kinds-0-0-2.bin', values[2]]);

    await toggle(2).then(() => toggle(3));
    await see('pre', '1970-01-01T00:00:00.005Z');
    const { valuePacked } = (await dashboard.admin.browse('kinds')).messages[3];
    expect(await downloaded()).toEqual(['kinds-0-0-3.msgpack', Buffer.from(valuePacked, 'base64')]);
  });
});

describe.concurrent('sending', () => {
  async function openDialog(context, topic) {
    await dashboard.admin.createTopic(topic);
    const visit = await dashboard.visit(context, `topics?name=${topic}`);
    await visit.press('Send');
    return { ...visit, value: visit.page.getByRole('textbox', { name: 'Value' }) };
  }

  test('a double click sends once, and the last success does not stand beside a failure', async (context) => {
    const { page, see, press, value } = await openDialog(context, 'once');
    const button = page.getByRole('button', { name: 'Send message' });
    for (const text of ['first', 'second']) {
      await value.fill(text);
      expect(await page.locator('dialog .notice').count()).toBe(0);
      await button.dblclick();
      await see('dialog [role=status]', 'Stored in');
      await button.click({ force: true });
      await page.getByLabel('Key').press('Enter');
    }
    // A person's second click comes after the first has been answered, when the button is back in its place.
    await page.getByRole('button', { name: 'Send a copy' }).hover();
    const answered = page.waitForResponse((response) => response.request().method() === 'POST');
    for (const clickCount of [1, 2]) {
      await page.mouse.down({ clickCount });
      await page.mouse.up({ clickCount });
      await answered;
      await see('dialog [role=status]', 'Stored in');
    }

    await page.getByLabel('Tag').fill('x'.repeat(300));
    await press('Send message');
    await see('dialog [role=alert]', 'Not stored.');
    expect(await page.locator('dialog').textContent()).not.toContain('Stored in');
    expect(await storedIn('once')).toEqual(['first', 'second', 'second']);
  });

  test('Enter in the topic sends nothing, and a new topic or an empty value is asked about', async (context) => {
    const { page, see, press, value } = await openDialog(context, 'invoices');
    const topic = page.getByLabel('Topic', { exact: true });
    await topic.press('Enter');
    await see('input[name=key]:focus');
    await page.keyboard.press('Enter');
    await see('dialog [role=status]', 'Nothing is sent yet. The value is empty.');

    await topic.fill('invoicse');
    await value.fill('hello');
    await page.getByRole('button', { name: 'Send message' }).dblclick();
    await see('dialog [role=status]', 'There is no topic "invoicse". The nearest is "invoices".');
    await expect(storedIn('invoicse')).rejects.toMatchObject({ code: 'UNKNOWN_TOPIC' });
    await press('Send it anyway');
    await see('dialog [role=status]', 'Stored in');
    expect([await storedIn('invoices'), await storedIn('invoicse')]).toEqual([[], ['hello']]);
  });

  test('a lost reply is no failure, and trying again stores no second copy', async (context) => {
    const { page, see, press, value } = await openDialog(context, 'lost');
    const sendThrough = async (text, handler) => {
      await page.route('**/v1/topics/lost/messages*', handler);
      await value.fill(text);
      await press('Send message');
    };
    const loseReply = (route) => route.fetch().then(() => route.abort());

    // The page looks for the message, and finds it.
    await sendThrough('found', (route) => (isPublish(route) ? loseReply(route) : route.continue()));
    await see('dialog [role=status]', 'Stored in');

    // It cannot look, and the broker answers the repeat from memory.
    await sendThrough('replayed', loseReply);
    await see('dialog [role=status]', 'It may have been stored.');
    await page.route('**/v1/topics/lost/messages*', (route) =>
      isPublish(route) ? route.continue() : route.abort(),
    );
    await press('Try again');
    await see('dialog [role=status]', 'Stored in', 'no second copy');

    // A proxy gave up before the broker had the request.
    await sendThrough('late', (route) =>
      isPublish(route) ? route.fulfill({ status: 504 }) : route.continue(),
    );
    await see('dialog [role=status]', 'It may have been stored.');
    await page.unrouteAll();
    await press('Try again');
    await see('dialog .good', 'Stored in');
    expect(await storedIn('lost')).toEqual(['found', 'late', 'replayed']);
  });
});

test('a send that is in doubt is not repeated after the broker has restarted', async (context) => {
  await dashboard.admin.createTopic('restart');
  const { page, see, press } = await dashboard.visit(context, 'topics?name=restart');
  await press('Send');
  await page.getByRole('textbox', { name: 'Value' }).fill('once');
  await page.route('**/v1/topics/restart/messages*', (route) => route.fetch().then(() => route.abort()));
  await press('Send message');
  await see('dialog [role=status]', 'It may have been stored.');
  await dashboard.cluster.brokers[0].restart();
  await page.unrouteAll();
  await until(async () => expect(await storedIn('restart')).toEqual(['once']));
  await press('Try again');
  await see('dialog [role=status]', 'Stored in', 'no second copy');
  expect(await storedIn('restart')).toEqual(['once']);
});

test('a search that was left no longer counts against the limit', async (context) => {
  await dashboard.admin.createTopic('slow');
  await dashboard.producer.send('slow', 'found', { partition: '0-0' });
  const { page, see, press } = await dashboard.visit(context, 'messages?topic=slow');
  await see('summary', 'found');
  // Every search of all partitions now waits for this broker.
  const { pid } = dashboard.cluster.brokers[1];
  process.kill(pid, 'SIGSTOP');
  context.onTestFinished(() => void process.kill(pid, 'SIGCONT'));
  const statuses = [];
  page.on(
    'response',
    (response) => response.url().includes('/messages?') && statuses.push(response.status()),
  );
  for (const key of 'abcdef') {
    await page.getByLabel('Key').fill(key);
    await Promise.all([page.waitForRequest(new RegExp(`key=${key}`)), press('Search')]);
  }
  await page.getByLabel('Key').fill('');
  await page.getByLabel('Partition').fill('0-0');
  await press('Search');
  await see('summary, main [role=alert]', /found|limit/);
  expect(statuses).not.toContain(503);
});
