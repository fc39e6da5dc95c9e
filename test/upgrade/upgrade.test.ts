/** Follows the runbook's upgrade with the real code of 0.1.0, which is built from this repository's history. */
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { codecs, paths, readNode } from '@metaq/common/zookeeper';
import type { LocalBroker } from '@metaq/testing';
import { expect, type TestContext, test } from 'vitest';
import { BrokerProcess } from '../../packages/testing/src/broker-process.ts';
import { untilInSync } from '../../packages/testing/src/local-broker.ts';
import { findFaults } from '../support/checker.ts';
import { CHECKOUT } from '../support/command.ts';
import { QUIET } from '../support/quiet.ts';
import { readBack } from '../support/read-back.ts';
import { openRegistry, until } from '../support/registry.ts';
import { buildRelease, canBuild, RELEASE_0_1_0 } from '../support/release.ts';
import { freshRoot } from '../support/zookeeper.ts';

const CURRENT = join(CHECKOUT, 'dist');

/** Runs the processes of client.js, and keeps what they report. */
function clientsOf({ onTestFinished }: TestContext, zookeeper: string) {
  const reports = [];
  const reported = (type: string) => reports.filter((report) => report.type === type);
  let started = 0;
  const start = (dist: string, role: 'shop' | 'billing' | 'archive') => {
    const name = `${role}-${started++}`;
    const child = fork(join(import.meta.dirname, 'client.js'), [dist, role, name, zookeeper], {
      execArgv: [],
    });
    onTestFinished(() => void child.kill('SIGKILL'));
    child.on('message', (report) => reports.push({ ...report, name }));
    const ended = Promise.all([once(child, 'exit'), once(child, 'disconnect')]);
    const stop = async () => {
      child.kill('SIGTERM');
      expect((await ended)[0], name).toEqual([0, null]);
    };
    return { name, role, stop };
  };
  return { reports, reported, start };
}

/** Stops a replica, and starts this version on its server.ini, its ports and its folder. */
async function upgradeReplica({ onTestFinished }: TestContext, replica: LocalBroker) {
  await replica.stop();
  const ports = [`--set=serverPort=${replica.port}`, `--set=dashboardHttpPort=${replica.httpPort}`];
  const upgraded = new BrokerProcess(['--config', replica.configFile, ...ports], () => {});
  onTestFinished(() => upgraded.kill());
  const { httpPort } = await upgraded.ready;
  await untilInSync({ brokerId: 0, replicaId: replica.replicaId, httpPort, pid: upgraded.pid });
}

test('a replica set and its clients are upgraded from 0.1.0 under load, one process at a time', async (context) => {
  context.skip(
    !canBuild(RELEASE_0_1_0),
    'This checkout lacks 0.1.0. In a shallow clone, run git fetch --unshallow.',
  );
  const old = await buildRelease(RELEASE_0_1_0);
  const zookeeper = freshRoot();
  const { startCluster } = await import(join(old, 'testing.js'));
  const cluster = await startCluster({ zookeeper, replicas: 3, settings: { system: { numPartitions: 2 } } });
  context.onTestFinished(() => cluster.close());
  const registry = await openRegistry(context, { zookeeper });
  const leaderId = async () => (await readNode(registry, paths.broker(0), codecs.broker))?.value.replicaId;

  const { reports, reported, start } = clientsOf(context, zookeeper);
  context.onTestFailed(() =>
    console.error(
      reported('log')
        .slice(-20)
        .map(({ name, text }) => `${name}: ${text}`)
        .join('\n'),
    ),
  );
  const clients = (['shop', 'billing', 'billing', 'archive'] as const).map((role) => start(old, role));

  /** Sends an order through a replica's own producer, which is of that replica's version. */
  const publish = async ({ httpPort }: LocalBroker) => {
    const id = `http:${reports.length}:${httpPort}`;
    const reply = await fetch(`http://127.0.0.1:${httpPort}/v1/topics/orders/messages`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', connection: 'close' },
      body: JSON.stringify({ messages: [{ value: { id }, tag: 'http', headers: { order: id } }] }),
    });
    const text = await reply.text();
    reports.push({ type: 'order', way: 'http', id, error: reply.status === 200 ? undefined : text });
  };

  /** Waits until every client has worked, and orders of every kind that were sent from now on have gone all the way. */
  const flows = async () => {
    const since = reports.length;
    await Promise.all(cluster.brokers.map(publish));
    await until(() => {
      const recent = reports.slice(since).filter(({ type }) => type !== 'log');
      const sent = new Set(recent.filter(({ type }) => type === 'order').map(({ id }) => id));
      const archived = recent.filter(({ type, id }) => type === 'archived' && sent.has(id));
      const seen = [...recent.map(({ name }) => name), ...archived.flatMap(({ tag, topic }) => [tag, topic])];
      const awaited = [...clients.map(({ name }) => name), 'plain', 'delayed', 'transactional', 'http'];
      expect([...awaited, 'billing.dead-letters'].filter((each) => !seen.includes(each))).toEqual([]);
    });
    expect(reported('order').filter(({ error }) => error)).toEqual([]);
  };
  await flows();

  // A new follower copies from an old leader, and then an old follower from a new leader.
  const [leader, first, last] = cluster.brokers;
  expect(await leaderId()).toBe(leader.replicaId);
  await upgradeReplica(context, first);
  await flows();
  await upgradeReplica(context, leader);
  if ((await leaderId()) === last.replicaId) {
    await last.restart();
    await last.inSync();
  }
  await flows();
  expect(await leaderId()).not.toBe(last.replicaId);
  // The old replica must also be able to open what the new leader gave it.
  await last.restart();
  await last.inSync();
  await upgradeReplica(context, last);
  await flows();

  // Each producer goes before its consumers, which is the hardest order: old clients read what new ones wrote.
  for (const [index, client] of clients.entries()) {
    await client.stop();
    clients[index] = start(CURRENT, client.role);
    await flows();
  }

  const [shop, ...consumers] = clients;
  await shop.stop();
  const orders = reported('order');
  const ids = orders.map(({ id }) => id).sort();
  expect(orders.filter(({ error }) => error)).toEqual([]);
  await until(() => expect(new Set(reported('archived').map(({ id }) => id)).size).toBe(ids.length));
  await Promise.all(consumers.map(({ stop }) => stop()));

  const byId = (a, b) => a.id.localeCompare(b.id);
  expect(reported('gap')).toEqual([]);
  expect(
    reported('archived')
      .map(({ id, key, tag, order }) => ({ id, key, tag, order }))
      .sort(byId),
  ).toEqual(orders.map(({ id, key, way }) => ({ id, key, tag: way, order: id })).sort(byId));

  const { stored, gaps } = await readBack({ zookeeper, logger: QUIET }, 'orders', ids);
  const sends = orders.map((order) => ({ ...order, outcome: 'acknowledged', mayReroute: false }));
  expect(stored.map(({ value }) => value.id).sort()).toEqual(ids);
  expect([...gaps, ...findFaults({ sends, stored })]).toEqual([]);
}, 480_000);
