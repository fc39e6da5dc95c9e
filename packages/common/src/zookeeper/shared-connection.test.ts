import { expect, test } from 'vitest';
import { openRegistry, recordEvents, registryPair, until } from '../../../../test/support/registry.ts';
import { freshRoot } from '../../../../test/support/zookeeper.ts';

/** Two clients on one connection behind a fault proxy, and `other` on a sound one of its own. */
async function sharingPair(context, options = {}) {
  const { registry: staying, ...rest } = await registryPair(context, { scope: null, ...options });
  const open = (scope) => openRegistry(context, { zookeeper: staying.address, scope, ...options });
  const leaving = await open(['g']);
  expect(leaving.session.id).toBe(staying.session.id);
  return { staying, leaving, open, ...rest };
}

test.concurrent('clients share a session unless they could compete for a node, or differ in a setting', async (context) => {
  const zookeeper = freshRoot();
  const open = (scope, more = {}) => openRegistry(context, { zookeeper, scope, ...more });
  const clients = await Promise.all([
    ...[null, ['a'], ['b', 'x'], ['b', 'y'], ['b', 'x'], ['a', 'x'], ['b'], null].map((scope) => open(scope)),
    open(null, { zookeeperAuth: 'ann:secret' }),
    open(null, { sessionTimeoutMs: 21_000 }),
    open(undefined),
  ]);
  const ids = clients.map(({ session }) => session.id);
  expect(ids.map((id) => ids.indexOf(id))).toEqual([0, 0, 0, 0, 4, 4, 6, 0, 8, 9, 10]);
});

test.concurrent('a client that closes takes its own nodes along, and sends no more', async (context) => {
  const { staying, leaving, other, events } = await sharingPair(context);
  await other.create('/theirs', '', { ephemeral: true });
  await staying.session.create('/stays', '', { ephemeral: true });
  const { session } = leaving;
  const sent = ['/goes', '/theirs'].map((path) => session.create(path, '', { ephemeral: true }));
  await Promise.allSettled([...sent, session.create('/kept'), leaving.close()]);

  await until(async () => expect(await other.children('/')).toEqual(['kept', 'stays', 'theirs']));
  expect([session.alive, session.ended, leaving.connected]).toEqual([false, true, false]);
  await expect(session.create('/late')).rejects.toMatchObject({ code: 'CLOSED' });
  expect([staying.session.alive, events]).toEqual([true, []]);
  await staying.close();
  await until(async () => expect(await other.children('/')).toEqual(['kept', 'theirs']));
});

test.concurrent('after a close during an outage, the nodes still go, and no successor shares the session till then', async (context) => {
  const { staying, leaving, other, proxy, open } = await sharingPair(context);
  await leaving.session.create('/goes', '', { ephemeral: true });
  proxy.refuse();
  await until(() => expect(leaving.connected).toBe(false));
  const waiting = expect(leaving.session.create('/late')).rejects.toMatchObject({ outcome: 'not-written' });
  await leaving.close();
  await waiting;

  const successor = open(['g']);
  proxy.heal();
  expect((await successor).session.id).not.toBe(staying.session.id);
  await until(async () => expect(await other.children('/')).toEqual([]));
});

test.concurrent('a watch outlasts the watched values of other clients on its path', async (context) => {
  const { staying, leaving, other, open } = await sharingPair(context);
  const views = [staying, leaving, await open(null)].map((client) => client.watchNode('/node', () => {}));
  await Promise.all(views.map((view) => view.refresh()));
  views[2].close();
  await leaving.close();
  await other.create('/node', 'new');
  await until(() => expect(views[0].value?.data).toBe('new'));
});

test.concurrent('when the session expires, every client is told, and gets the next', async (context) => {
  const { staying, leaving, other, proxy, events } = await sharingPair(context, { sessionTimeoutMs: 2000 });
  const told = [events, recordEvents(leaving)];
  const sessions = [staying.session, leaving.session];
  await leaving.session.create('/mine', '', { ephemeral: true });
  proxy.refuse();
  await until(async () => expect(await other.read('/mine')).toBeUndefined());
  expect(sessions.map(({ alive }) => alive)).toEqual([false, false]);
  proxy.heal();
  for (const each of told)
    await until(() => expect(each.slice(-3)).toEqual(['ended', 'session', 'connected']));
  expect(sessions.map(({ ended }) => ended)).toEqual([true, true]);
  await expect(sessions[1].create('/stale')).rejects.toMatchObject({ outcome: 'not-written' });
  expect(leaving.session.id).toBe(staying.session.id);
});

test.concurrent('a node whose creation waited for the next session is removed when its client closes', async (context) => {
  const { staying, leaving, other, proxy } = await sharingPair(context, { sessionTimeoutMs: 2000 });
  await leaving.session.create('/old', '', { ephemeral: true });
  const creating = new Promise((resolve) =>
    leaving.on('ended', () => resolve(leaving.create('/new', '', { ephemeral: true }))),
  );
  proxy.refuse();
  await until(async () => expect(await other.read('/old')).toBeUndefined());
  proxy.heal();
  await creating;
  const { session } = staying;
  await leaving.close();
  await until(async () => expect(await other.children('/')).toEqual([]));
  expect(session.ended).toBe(false);
});
