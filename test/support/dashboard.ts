/** A real cluster and a real browser, for tests of the dashboard. */
import { createAdmin } from '@metaq/admin';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { type ClusterOptions, startCluster } from '@metaq/testing';
import { chromium } from 'playwright-core';
import { expect } from 'vitest';
import { CHROMIUM } from './chromium.ts';
import { QUIET } from './quiet.ts';

export type Dashboard = Awaited<ReturnType<typeof startDashboard>>;

const SESSION_MS = 20_000;

/**
 * Starts a cluster, a browser, a producer and an admin client. Start it once for a file, and `close` it afterwards.
 * Sessions last 20 s unless `settings.zookeeper` says otherwise.
 */
export async function startDashboard(clusterOptions: ClusterOptions = {}) {
  const zookeeper = { 'zk.zkSessionTimeoutMs': SESSION_MS, ...clusterOptions.settings?.zookeeper };
  const [browser, cluster] = await Promise.all([
    chromium.launch({ executablePath: CHROMIUM.path() }),
    startCluster({ ...clusterOptions, settings: { ...clusterOptions.settings, zookeeper } }),
  ]);
  const options = { ...cluster.clientOptions, logger: QUIET, sessionTimeoutMs: SESSION_MS };
  const [producer, admin] = await Promise.all([createProducer(options), createAdmin(options)]);
  const clients = [producer, admin];

  /**
   * Opens the page at `#/hash`, on the first broker unless `broker` is another, signed in as `admin` if there are users.
   * The other options are the browser's. The test fails if the page throws, breaks its own policy or asks anything of
   * another site.
   */
  async function visit({ onTestFinished }, hash = '', { broker = cluster.brokers[0], ...more } = {}) {
    const origin = `${clusterOptions.secure ? 'https' : 'http'}://127.0.0.1:${broker.httpPort}`;
    const { auth } = cluster.clientOptions;
    const page = await browser.newPage({
      ignoreHTTPSErrors: true,
      httpCredentials: auth && { username: auth.user, password: auth.password },
      ...more,
    });
    page.setDefaultTimeout(90_000);
    const faults = [];
    page.on('pageerror', (error) => faults.push(error));
    page.on(
      'console',
      (line) => line.text().startsWith('Failed to load resource') || faults.push(line.text()),
    );
    page.on('request', (request) => request.url().startsWith(origin) || faults.push(request.url()));
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    const response = await page.goto(`${origin}/#/${hash}`);
    return { page, response, origin, ...actionsOn(page) };
  }

  /** Starts a member of `group`, whose id is `${group}-1` unless `more` gives another. */
  async function member(group, topic, handler, subscription = undefined, more = {}) {
    const consumer = await createConsumer({ ...options, group, consumerId: `${group}-1`, ...more });
    clients.push(consumer);
    await consumer.subscribe(topic, handler, subscription);
    return consumer;
  }

  async function close() {
    await Promise.allSettled(clients.map((client) => client.close({ timeoutMs: 0 })));
    await Promise.all([browser.close(), cluster.close()]);
  }

  return { browser, cluster, options, producer, admin, visit, member, close };
}

function actionsOn(page) {
  return {
    /** Waits for an element that matches the selector and holds all the texts. */
    see: (selector, ...texts) =>
      texts
        .reduce((found, hasText) => found.filter({ hasText }), page.locator(selector))
        .first()
        .waitFor(),
    /** Follows a link of the navigation bar. */
    go: (name) => page.getByRole('navigation').getByRole('link', { name }).click(),
    press: (name) => page.getByRole('button', { name, exact: true }).click(),
  };
}
