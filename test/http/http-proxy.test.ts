import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { CHROMIUM } from '../support/chromium.ts';
import { CHECKOUT, scratchFolder } from '../support/command.ts';
import { startNginx } from '../support/nginx.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';
import { freshRoot, proxyZooKeeper } from '../support/zookeeper.ts';

const DOCUMENTED = /```nginx\n(.*?)```/s.exec(readFileSync(join(CHECKOUT, 'docs/http.md'), 'utf8'))[1];

let [browser, cluster, broker, producer, zookeeperProxy] = [];
beforeAll(async () => {
  const root = freshRoot();
  const { proxy, zookeeper } = await proxyZooKeeper(root);
  zookeeperProxy = proxy;
  const settings = {
    system: { httpHosts: 'mq.example' },
    zookeeper: { 'zk.zkSessionTimeoutMs': 20_000, 'zk.zkConnectionTimeoutMs': 120_000 },
    topics: { wide: { numPartitions: 512 }, sent: {} },
  };
  [browser, cluster] = await Promise.all([
    chromium.launch({
      executablePath: CHROMIUM.path(),
      args: ['--host-resolver-rules=MAP *.example 127.0.0.1', '--no-proxy-server'],
    }),
    startCluster({ zookeeper, settings }),
  ]);
  [broker] = cluster.brokers;
  producer = await createProducer({ zookeeper: root, logger: QUIET, sessionTimeoutMs: 20_000 });
});
afterAll(async () => {
  await Promise.all([producer.close(), browser.close(), cluster.close()]);
  await zookeeperProxy.close();
});

async function behindNginx({ onTestFinished }, directives) {
  const nginx = await startNginx(
    scratchFolder(),
    directives.replaceAll('127.0.0.1:8120', `127.0.0.1:${broker.httpPort}`),
  );
  onTestFinished(nginx.close);
  return nginx.port;
}

async function open({ onTestFinished }, url) {
  const page = await browser.newPage();
  onTestFinished(() => page.close());
  page.setDefaultTimeout(60_000);
  await page.goto(url);
  return page;
}

async function sendFromDashboard(context, origin) {
  const page = await open(context, `${origin}/#/topics?name=sent`);
  await page.getByRole('button', { name: 'Send', exact: true }).click();
  await page.getByRole('textbox', { name: 'Value' }).fill('hello');
  await page.getByRole('button', { name: 'Send message', exact: true }).click();
  return page
    .locator('dialog :is([role=status], [role=alert])')
    .filter({ hasText: /stored/i })
    .textContent();
}

test.for([
  ['as the manual has it', DOCUMENTED],
  [
    'with a Host that lacks the port',
    'location / { proxy_pass http://127.0.0.1:8120; proxy_set_header Host $host; }',
  ],
])('the dashboard sends behind nginx on another port, %s', async ([, directives], context) => {
  const port = await behindNginx(context, directives);
  expect(await sendFromDashboard(context, `http://mq.example:${port}`)).toContain('Stored in');
});

test('a name that httpHosts lacks is refused with the remedy, and another site cannot pass for the dashboard', async (context) => {
  const port = await behindNginx(context, 'location / { proxy_pass http://127.0.0.1:8120; }');
  expect(await sendFromDashboard(context, `http://mq.example:${port}`)).toContain('Stored in');
  expect(await sendFromDashboard(context, `http://unlisted.example:${port}`)).toContain(
    `add "unlisted.example:${port}" to httpHosts`,
  );

  const neighbour = await behindNginx(context, 'location / { return 200 "another application"; }');
  const page = await open(context, `http://mq.example:${neighbour}/`);
  const post = (url) => {
    const headers = { 'content-type': 'application/json', 'metaq-same-origin': '1' };
    return fetch(url, { method: 'POST', headers, body: '{"messages": [{"value": 1}]}' }).catch(
      ({ name }) => name,
    );
  };
  expect(await page.evaluate(post, `http://mq.example:${port}/v1/topics/forged/messages`)).toBe('TypeError');
  expect((await fetch(`http://127.0.0.1:${broker.httpPort}/v1/topics/forged`)).status).toBe(404);
});

test('an EventSource follows 512 partitions through a restart, directly and behind nginx', async (context) => {
  const ports = [broker.httpPort, await behindNginx(context, DOCUMENTED)];
  const pages = await Promise.all(ports.map((port) => open(context, `http://mq.example:${port}/healthz`)));
  const follow = () => {
    globalThis.seen = { values: [], failures: [], errors: 0 };
    const source = new EventSource('/v1/topics/wide/events?from=earliest');
    source.onmessage = ({ data }) => seen.values.push(JSON.parse(data).value);
    source.onerror = () => seen.errors++;
    source.addEventListener('failure', ({ data }) => seen.failures.push(JSON.parse(data).error.message));
  };
  for (const page of pages) await page.evaluate(follow);
  const expectSeen = (check) =>
    until(async () => {
      for (const page of pages) check(await page.evaluate(() => seen));
    });
  const values = Array.from({ length: 1024 }, (_, index) => index);
  const send = (some) =>
    producer.sendBatch(
      'wide',
      some.map((value) => ({ value, partition: `0-${value % 512}` })),
    );
  await send(values.slice(0, 512));
  await expectSeen((seen) => expect(seen.values).toHaveLength(512));

  await broker.stop();
  // The stream has ended, and a second attempt has found no broker.
  await expectSeen(({ errors }) => expect(errors).toBeGreaterThan(1));
  // Without ZooKeeper, the broker stays in the middle of its start.
  zookeeperProxy.refuse();
  const restarted = broker.restart();
  try {
    await expectSeen(({ failures }) => expect(failures).toContain('The broker is starting.'));
    const plain = await fetch(`http://127.0.0.1:${broker.httpPort}/v1/topics/wide/events`);
    expect(plain.status).toBe(503);
  } finally {
    zookeeperProxy.heal();
    await restarted;
  }
  await send(values.slice(512));
  await expectSeen((seen) => expect(seen.values.sort((a, b) => a - b)).toEqual(values));
});
