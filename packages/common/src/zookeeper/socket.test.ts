// What goes wrong on the socket when node-zookeeper-client is used bare.
import { once } from 'node:events';
import { createServer } from 'node:net';
import ConnectionManager from 'node-zookeeper-client/lib/ConnectionManager.js';
import { expect, test, vi } from 'vitest';
import { openRegistry, recordEvents, registryPair, until } from '../../../../test/support/registry.ts';
import { freshRoot, ownZooKeeper, proxyZooKeeper } from '../../../../test/support/zookeeper.ts';
import { Registry } from './index.ts';

test('the request counter wraps', async (context) => {
  const connect = vi.spyOn(ConnectionManager.prototype, 'connect');
  const registry = await openRegistry(context, { zookeeper: freshRoot() });
  const events = recordEvents(registry);
  const client = connect.mock.contexts.at(-1);
  connect.mockRestore();

  client.xid = 2 ** 31 - 3;
  await Promise.all(Array.from({ length: 10 }, () => registry.read('/')));
  expect(client.xid).toBeLessThan(20);
  expect(events).toEqual([]);
});

test('a request that an overloaded server has dropped is not taken for refused', async (context) => {
  const connect = vi.spyOn(ConnectionManager.prototype, 'connect');
  const registry = await openRegistry(context, { zookeeper: freshRoot() });
  const { socket } = connect.mock.contexts.at(-1);
  connect.mockRestore();

  socket.prependOnceListener('data', (reply) => reply.writeInt32BE(-127, 16));
  await expect(registry.read('/')).rejects.toMatchObject({ code: 'ZOOKEEPER_UNAVAILABLE', retriable: true });
  await registry.ensure('/');
});

test.concurrent('a cut at any byte of a reply or of a handshake costs only that request', async (context) => {
  const { registry, proxy, events } = await registryPair(context, { sessionTimeoutMs: 60_000 });
  await registry.create('/node', 'text');
  const replyBytes = 96;
  const handshakeBytes = 40;
  for (let bytes = 0; bytes < replyBytes; bytes++) {
    void proxy.cutAfter('replies', bytes);
    await expect(registry.read('/node')).rejects.toMatchObject({ outcome: 'unknown' });
    if (bytes < handshakeBytes) await proxy.cutAfter('replies', bytes);
    expect(await registry.read('/node')).toMatchObject({ data: 'text' });
  }
  expect(events).not.toContain('ended');
});

test.concurrent.for(['black hole', 'lost replies', 'lost requests'])(
  'silence fails the requests in flight: %s',
  async (fault, context) => {
    const { registry, proxy } = await registryPair(context, { sessionTimeoutMs: 2000 });
    if (fault === 'black hole') proxy.blackHole();
    else proxy.drop(fault === 'lost replies' ? 'replies' : 'requests');

    await expect(registry.create('/node')).rejects.toMatchObject({
      code: 'ZOOKEEPER_UNAVAILABLE',
      outcome: 'unknown',
    });
    expect(registry.connected).toBe(false);
    proxy.heal();
    await until(() => registry.read('/'));
  },
);

test.concurrent('a frozen server is given up for the next', async (context) => {
  const root = freshRoot();
  const [frozen, sound] = await Promise.all([proxyZooKeeper(root), proxyZooKeeper(root)]);
  context.onTestFinished(() => Promise.all([frozen.proxy.close(), sound.proxy.close()]));
  frozen.proxy.blackHole();
  sound.proxy.refuse();
  const connecting = openRegistry(context, {
    zookeeper: `${frozen.proxy.address} , ${sound.zookeeper}`,
    sessionTimeoutMs: 3000,
  });
  await until(() => expect(frozen.proxy.connections).toBeGreaterThan(0));
  sound.proxy.heal();
  expect((await connecting).connected).toBe(true);
});

test.concurrent('a steady stream of watch events does not starve the heartbeat', async (context) => {
  const { registry, other, events } = await registryPair(context, { sessionTimeoutMs: 2000 });
  const nodes = Array.from({ length: 40 }, (_, i) => `/n${i}`);
  await Promise.all(nodes.map((path) => other.create(path)));
  // A closed view leaves its watch on the server and does not answer the event with a read.
  const views = nodes.map((path) => registry.watchNode(path, () => {}));
  await Promise.all(views.map((view) => view.refresh()));
  for (const view of views) view.close();
  await registry.create('/mine', '', { ephemeral: true });

  for (const path of nodes) {
    await other.write(path, 'x');
    await new Promise((resolve) => setTimeout(resolve, 80));
  }
  expect(await other.read('/mine')).toBeDefined();
  expect(events).not.toContain('ended');
});

test.concurrent('an error code that the library lacks is a refusal like any other', async (context) => {
  const zookeeper = await ownZooKeeper({ settings: { enforceQuota: true } });
  context.onTestFinished(() => zookeeper.close());
  const registry = await openRegistry(context, { zookeeper: zookeeper.address });
  const events = recordEvents(registry);
  await registry.create('/limited');
  await registry.ensure('/zookeeper/quota/limited');
  await registry.create('/zookeeper/quota/limited/zookeeper_limits', 'count=-1,bytes=-1=;countHardLimit=1');
  await registry.create('/zookeeper/quota/limited/zookeeper_stats', 'count=1,bytes=0');

  await expect(registry.create('/limited/more')).rejects.toMatchObject({ reason: 'quota' });
  expect(await registry.children('/limited')).toEqual([]);
  expect(events).toEqual([]);
});

test.concurrent('a server of another kind is named as such', async (context) => {
  const server = createServer((socket) =>
    socket
      .on('error', () => {})
      .resume()
      .end('HTTP/1.1 400 Bad Request\r\n\r\n'),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  context.onTestFinished(() => void server.close());
  await expect(
    Registry.connect({ zookeeper: `127.0.0.1:${server.address().port}`, connectTimeoutMs: 2000 }),
  ).rejects.toThrow('does not speak the ZooKeeper protocol');
});
