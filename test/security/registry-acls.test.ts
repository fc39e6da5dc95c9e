import { createAdmin } from '@metaq/admin';
import { paths, type Registry } from '@metaq/common/zookeeper';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { expect, type TestContext, test } from 'vitest';
import { QUIET } from '../support/quiet.ts';
import { openRegistry, until } from '../support/registry.ts';
import { securedBroker } from '../support/secured-broker.ts';
import { installedZooKeeper, ownZooKeeper } from '../support/zookeeper.ts';

const [BROKER, BILLING, SHIPPING] = ['broker:b-secret', 'billing:c-secret', 'shipping:d-secret'];
const ACLS = { 'zk.zkAuth': BROKER, 'zk.zkClientAuth': [BILLING, SHIPPING] };

async function nodesOf(registry: Registry, path = ''): Promise<string[]> {
  const children = await registry.children(path || '/');
  const below = await Promise.all(children.map((name) => nodesOf(registry, paths.child(path, name))));
  return [path || '/', ...below.flat()];
}

/** The nodes that these credentials may write or give a child. No attempt changes anything. */
async function writableWith(context: TestContext, zookeeper: string, zookeeperAuth?: string) {
  const registry = await openRegistry(context, { zookeeper, zookeeperAuth });
  const isAllowed = (operation) =>
    registry
      .transact([operation, { type: 'remove', path: '/' }])
      .catch(({ reason, index }) => index > 0 || reason !== 'no-auth');
  const nodes = await nodesOf(registry);
  const allowed = await Promise.all(
    nodes.map(
      async (path) =>
        (await isAllowed({ type: 'write', path, data: '' })) ||
        isAllowed({ type: 'create', path: paths.child(path === '/' ? '' : path, 'x') }),
    ),
  );
  return { nodes, writable: nodes.filter((_, index) => allowed[index]) };
}

async function expectSecured(context: TestContext, zookeeper: string, broker = BROKER) {
  const { nodes, writable } = await writableWith(context, zookeeper, broker);
  expect(nodes).toContain('/consumers/g/offsets/t/0-0');
  expect(writable).toEqual(nodes);
  for (const client of [BILLING, SHIPPING]) {
    const own = nodes.filter((path) => /^\/(consumers|transactions|past-redrives|stored-offsets)/.test(path));
    expect((await writableWith(context, zookeeper, client)).writable).toEqual(own);
  }
  for (const stranger of [undefined, 'billing:guess'])
    expect((await writableWith(context, zookeeper, stranger)).writable).toEqual([]);
}

async function sendAndCommit(zookeeper: string, zookeeperAuth: string | undefined, value: string) {
  const options = { zookeeper, zookeeperAuth, logger: QUIET };
  const producer = await createProducer(options);
  const consumer = await createConsumer({ ...options, group: 'g' });
  try {
    await producer.transaction((tx) => void tx.send('t', value));
    const seen = [];
    await consumer.subscribe('t', (message) => void seen.push(message.value));
    await until(() => expect(seen).toEqual([value]));
  } finally {
    await Promise.all([producer.close(), consumer.close()]);
  }
}

test.concurrent('brokers write all nodes, known clients theirs, and nobody else any', async (context) => {
  const { zookeeper, logged } = await securedBroker(context, { zookeeper: ACLS });
  for (const auth of [BILLING, SHIPPING, BROKER]) await sendAndCommit(zookeeper, auth, auth.slice(0, 3));

  const admin = await createAdmin({ zookeeper, zookeeperAuth: BILLING, logger: QUIET });
  context.onTestFinished(() => admin.close());
  await admin.createTopic('other');
  await admin.deleteTopic('other', { execute: true });
  await admin.resetGroup('g', { to: 'earliest', execute: true });
  await expectSecured(context, zookeeper);

  await using producer = await createProducer({ zookeeper, logger: QUIET });
  await producer.send('t', 'a plain send only reads');
  await using stranger = await createConsumer({ zookeeper, group: 'g', logger: QUIET });
  await expect(stranger.subscribe('t', () => {})).rejects.toMatchObject({
    code: 'ZOOKEEPER_REFUSED',
    message: expect.stringContaining('Check zookeeperAuth'),
  });

  const registry = await openRegistry(context, { zookeeper });
  const contents = await Promise.all((await nodesOf(registry)).map((path) => registry.read(path)));
  expect(contents.map((node) => node?.data).join() + logged.join()).not.toContain('secret');
});

test.concurrent('a cluster that exists is secured, its credentials can be changed, and it is opened again', async (context) => {
  const site = await securedBroker(context);
  const { zookeeper, settings } = site;
  await sendAndCommit(zookeeper, undefined, 'before');
  const running = await openRegistry(context, { zookeeper, zookeeperAuth: BILLING });

  Object.assign(settings.zookeeper, ACLS, { 'zk.zkClientAuth': BILLING });
  await site.restart();
  expect((await writableWith(context, zookeeper, SHIPPING)).writable).toEqual([]);
  Object.assign(settings.zookeeper, ACLS);
  expect(await site.reload()).toEqual({ changes: ['zk.zkClientAuth'], needsRestart: [] });
  await running.ensure(paths.group('made by a client that was running'));
  await expectSecured(context, zookeeper);

  settings.zookeeper['zk.zkAuth'] = undefined;
  settings.zookeeper['zk.zkClientAuth'] = undefined;
  await expect(site.restart()).rejects.toThrow(/zk.zkAuth on a broker/);
  Object.assign(settings.zookeeper, ACLS, { 'zk.zkAuth': 'broker:another' });
  await expect(site.restart()).rejects.toThrow(/All brokers need the same zk.zkAuth/);
  settings.zookeeper['zk.zkFormerAuth'] = BROKER;
  await site.restart();
  await expectSecured(context, zookeeper, 'broker:another');
  expect((await writableWith(context, zookeeper, BROKER)).writable).toEqual([]);
  await sendAndCommit(zookeeper, SHIPPING, 'after');

  Object.assign(settings.zookeeper, { 'zk.zkAuth': undefined, 'zk.zkClientAuth': undefined });
  await expect(site.restart()).rejects.toThrow(/zk.zkAuth on a broker/);
  settings.zookeeper['zk.zkFormerAuth'] = 'broker:another';
  await site.restart();
  await running.ensure(paths.group('made by a client that still runs'));
  const { nodes, writable } = await writableWith(context, zookeeper);
  expect(writable).toEqual(nodes);
  settings.zookeeper['zk.zkFormerAuth'] = undefined;
  await site.restart();
  await sendAndCommit(zookeeper, undefined, 'open');

  Object.assign(settings.zookeeper, ACLS);
  await site.restart();
  await expectSecured(context, zookeeper);
});

test.concurrent('the top of an ensemble is closed only if no other system uses it', async (context) => {
  const server = await ownZooKeeper();
  context.onTestFinished(() => server.close());
  const other = await openRegistry(context, { zookeeper: server.address });
  await other.create('/other');
  const site = await securedBroker(context, { zookeeper: { ...ACLS, 'zk.zkConnect': server.address } });
  expect(site.logged.join()).toContain('{"paths":["/"]}These ZooKeeper nodes keep their ACLs');
  await other.create('/other/child');
  await expect(other.write(paths.cluster, '')).rejects.toMatchObject({ reason: 'no-auth' });

  await other.remove('/other/child');
  await other.remove('/other');
  site.settings.zookeeper['zk.zkClientAuth'] = BILLING;
  await site.reload();
  await expect(other.remove(paths.cluster)).rejects.toMatchObject({ reason: 'no-auth' });
});

// Before version 18, Java decodes a password in the charset of its locale, which is ASCII in many containers.
test.concurrent.for([
  { digestAlg: 'SHA-256', charset: 'UTF-8', isWeakened: false },
  { digestAlg: 'SHA1', charset: 'US-ASCII', isWeakened: true },
])('any password works with the digest $digestAlg and the charset $charset', async (row, context) => {
  const server = await installedZooKeeper({
    settings: { 'DigestAuthenticationProvider.digestAlg': row.digestAlg, forceSync: 'no' },
    env: { JAVA_TOOL_OPTIONS: `-Dfile.encoding=${row.charset}` },
  });
  context.onTestFinished(() => server.close());
  const zookeeper = `${server.address}/metaq`;
  const [broker, client] = ['broker:пароль-1', 'büro:密码-🔑'];
  const acls = { 'zk.zkAuth': broker, 'zk.zkClientAuth': [BILLING, SHIPPING, client] };
  const site = await securedBroker(context, { zookeeper: { ...acls, 'zk.zkConnect': zookeeper } });
  await site.restart();
  await sendAndCommit(zookeeper, client, 'sent');
  await expectSecured(context, zookeeper, broker);
  expect(site.logged.join().includes('weakens the password of "broker"')).toBe(row.isWeakened);
  expect(await nodesOf(await openRegistry(context, { zookeeper: server.address }))).not.toContainEqual(
    expect.stringContaining('probe'),
  );

  site.settings.zookeeper['zk.zkClientAuth'] = 'broker:секрет-1';
  const reloaded = expect(site.reload());
  await (row.isWeakened
    ? reloaded.rejects.toThrow('cannot tell the password')
    : reloaded.resolves.toBeDefined());
});
