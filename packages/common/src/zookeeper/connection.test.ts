import { createHash } from 'node:crypto';
import { cp, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import bare from 'node-zookeeper-client';
import { expect, test } from 'vitest';
import { openRegistry, recordEvents, registryPair, until } from '../../../../test/support/registry.ts';
import { startScript } from '../../../../test/support/script.ts';
import { freshRoot, ownZooKeeper, proxyZooKeeper } from '../../../../test/support/zookeeper.ts';
import { Registry } from './index.ts';

const NEVER_SENT = { code: 'ZOOKEEPER_UNAVAILABLE', outcome: 'not-written' };

test('the lease is over straight after a blocked event loop, before any timer has run', async (context) => {
  const { registry, events } = await registryPair(context, { sessionTimeoutMs: 1000 });
  await until(() => expect(registry.session.alive).toBe(true));
  const { session } = registry;
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 700);
  expect(session.alive).toBe(false);
  // Whoever saw that is told when to go on, in this session or the next.
  await until(() => expect(events.join()).toMatch(/lapsed.*(renewed|session)/));
});

test.concurrent('a cut-off session lapses before its nodes go, and nothing of it lands in the next', async (context) => {
  const { registry, other, proxy, events } = await registryPair(context, { sessionTimeoutMs: 2000 });
  const { session } = registry;
  await session.create('/mine', '', { ephemeral: true });
  expect((await other.read('/mine')).owner).toBe(session.id);
  expect((await other.read('/')).owner).toBeUndefined();

  proxy.blackHole();
  const aliveWhenGone = await new Promise((resolve) => {
    other.watchNode('/mine', (node) => node ?? resolve(session.alive));
  });
  expect([aliveWhenGone, session.ended]).toEqual([false, false]);
  await until(() => expect(events.toSorted().slice(-2)).toEqual(['disconnected', 'lapsed']));

  const stale = expect(session.create('/stale')).rejects.toMatchObject(NEVER_SENT);
  proxy.cut();
  proxy.heal();
  await stale;
  await until(() => expect(events.slice(-3)).toEqual(['ended', 'session', 'connected']));
  expect(session.signal.aborted).toBe(true);
  expect(registry.session.id).not.toBe(session.id);
  await expect(session.create('/stale')).rejects.toMatchObject(NEVER_SENT);
  expect(await other.children('/')).toEqual([]);
});

test.concurrent('requests wait for the connection, and go in order behind the credentials', async (context) => {
  const { registry, other, proxy } = await registryPair(context, { zookeeperAuth: 'ann:se:cret' });
  const digest = createHash('sha1').update('ann:se:cret').digest('base64');
  const client = bare.createClient(other.address);
  client.connect();
  const acl = new bare.ACL(bare.Permission.ALL, new bare.Id('digest', `ann:${digest}`));
  await promisify(client.create.bind(client))('/guarded', [acl]);
  client.close();
  await expect(other.read('/guarded')).rejects.toMatchObject({ reason: 'no-auth' });

  proxy.refuse();
  await until(() => expect(registry.connected).toBe(false));
  const writes = [0, 1, 2].map((version) => registry.write('/guarded', 'x', version));
  proxy.heal();
  expect(await Promise.all(writes)).toEqual([1, 2, 3]);
});

test.concurrent('a request that waited in vain is never sent', async (context) => {
  const { registry, other, proxy } = await registryPair(context, { sessionTimeoutMs: 1000 });
  proxy.refuse();
  await until(() => expect(registry.connected).toBe(false));
  await expect(registry.create('/late')).rejects.toMatchObject(NEVER_SENT);
  proxy.heal();
  await until(() => registry.read('/'));
  expect(await other.children('/')).toEqual([]);
});

test.concurrent('a restarted server resumes the session; a restored or a wiped one starts a new one', async (context) => {
  const dataPath = await mkdtemp(join(tmpdir(), 'metaq-test-'));
  context.onTestFinished(() => rm(dataPath, { recursive: true }));
  const zookeeper = await ownZooKeeper({ dataPath });
  context.onTestFinished(() => zookeeper.close());
  const [data, backup] = [join(dataPath, 'data'), join(dataPath, 'backup')];
  const registry = await openRegistry(context, { zookeeper: zookeeper.address, sessionTimeoutMs: 3000 });
  const events = recordEvents(registry);
  const first = registry.session;
  await first.create('/mine', '', { ephemeral: true });

  await zookeeper.stop();
  await cp(data, backup, { recursive: true });
  await expect(registry.read('/')).rejects.toThrow();
  await expect(registry.read('/')).rejects.toMatchObject(NEVER_SENT);
  await zookeeper.start();
  await until(() => expect(first.alive).toBe(true));
  expect(events).toEqual(['disconnected', 'lapsed', 'renewed', 'connected']);
  expect((await first.read('/mine')).owner).toBe(first.id);

  const replaceData = async (copy) => {
    const { session } = registry;
    await Promise.all(Array.from({ length: 20 }, () => registry.write('/', 'later')));
    await zookeeper.stop();
    await rm(data, { recursive: true });
    if (copy) await cp(copy, data, { recursive: true });
    await zookeeper.start();
    await until(() => expect(session.ended && registry.connected).toBe(true));
    expect(await registry.read('/mine')).toBeUndefined();
  };
  await replaceData(backup);
  await replaceData();
});

test.concurrent('the first connection fails in time, with the address and the fix', async (context) => {
  const { proxy, zookeeper } = await proxyZooKeeper(freshRoot());
  context.onTestFinished(() => proxy.close());
  proxy.refuse();
  const error = await Registry.connect({ zookeeper, connectTimeoutMs: 200 }).catch((failure) => failure);
  expect(error.code).toBe('ZOOKEEPER_UNAVAILABLE');
  expect(error.message).toContain(zookeeper);
  expect(error.message).toContain('metaq dev');
  await expect(Registry.connect({ zookeeper, signal: AbortSignal.timeout(20) })).rejects.toMatchObject({
    code: 'ABORTED',
  });
});

test.concurrent('close finishes what was sent, and removes the ephemeral nodes', async (context) => {
  const { registry, other } = await registryPair(context);
  const { session } = registry;
  const sent = [session.create('/mine', '', { ephemeral: true }), session.create('/kept')];
  await Promise.all([...sent, registry.close(), registry.close()]);
  expect(await other.children('/')).toEqual(['kept']);
  expect([session.alive, session.ended, registry.connected]).toEqual([false, true, false]);
  await expect(registry.read('/')).rejects.toMatchObject({ code: 'CLOSED' });
});

test.concurrent('a process exits by itself after close, wherever that is called', async (context) => {
  const [silent, gone] = await Promise.all([proxyZooKeeper(freshRoot()), proxyZooKeeper(freshRoot())]);
  context.onTestFinished(() => Promise.all([silent.proxy.close(), gone.proxy.close()]));
  const { child, exited, nextLine } = await startScript(
    context,
    `import { once } from 'node:events';
    import { Registry } from '@metaq/common/zookeeper';
    const connect = (zookeeper, more) => Registry.connect({ zookeeper, sessionTimeoutMs: 600_000, ...more });
    const [silent, gone] = await Promise.all([connect('${silent.zookeeper}'), connect('${gone.zookeeper}')]);
    await gone.watchChildNodes('/', () => {}).refresh();
    gone.on('disconnected', () => {
      gone.read('/').catch((error) => console.log(error.code));
      gone.close();
    });
    console.log('connected');
    await once(process.stdin.resume(), 'end');
    await Promise.all([silent.close(), connect('${silent.zookeeper}', { connectTimeoutMs: 50 }).catch(() => {})]);`,
  );
  expect(await nextLine()).toBe('connected');
  silent.proxy.blackHole();
  gone.proxy.refuse();
  expect(await nextLine()).toBe('CLOSED');
  child.stdin.end();
  expect(await exited).toEqual([0, null]);
});
