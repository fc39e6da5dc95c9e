import { expect, test } from 'vitest';
import { openRegistry } from '../../../../test/support/registry.ts';
import { ownZooKeeper } from '../../../../test/support/zookeeper.ts';
import { deferred } from '../async/index.ts';
import { EphemeralNodeTracker } from './ephemerals.ts';
import { unavailable } from './failures.ts';

test('a node that is created while its removal is in flight stays tracked, also if the reply is lost', async () => {
  const ephemerals = new EphemeralNodeTracker();
  const create = [{ type: 'create', path: '/p', ephemeral: true }];
  const remove = () => ephemerals.admit([{ type: 'remove', path: '/p' }], async () => {});
  await ephemerals.admit(create, async () => {});
  const reply = deferred();
  const [removing, creating] = [remove(), ephemerals.admit(create, () => reply.promise)];
  await removing;
  expect(ephemerals.paths).toEqual(['/p']);
  reply.reject(unavailable('The reply was lost.', 'unknown'));
  await expect(creating).rejects.toThrow('lost');
  expect(ephemerals.paths).toEqual(['/p']);
  await remove();
  expect(ephemerals.paths).toEqual([]);
});

test('a session never gets more ephemeral nodes than ZooKeeper can restart after', async (context) => {
  const zookeeper = await ownZooKeeper();
  context.onTestFinished(() => zookeeper.close());
  const registry = await openRegistry(context, { zookeeper: zookeeper.address });
  // 100,000 bytes each.
  const pathOf = (n: number) => `/${n}`.padEnd(99_996, 'x');
  const create = (n: number) => registry.create(pathOf(n), '', { ephemeral: true });

  const orphan = registry.create(`/missing${pathOf(0)}`, '', { ephemeral: true });
  await expect(orphan).rejects.toMatchObject({ reason: 'no-node' });
  const results = await Promise.allSettled(Array.from({ length: 22 }, (_, n) => create(n)));
  expect(results.slice(19)).toMatchObject([
    { status: 'fulfilled' },
    { reason: { code: 'LIMIT_EXCEEDED' } },
    { reason: { code: 'LIMIT_EXCEEDED' } },
  ]);
  await registry.remove(pathOf(0));
  await create(20);
  await registry.close();

  await zookeeper.stop();
  await zookeeper.start();
  const after = await openRegistry(context, { zookeeper: zookeeper.address });
  expect(await after.children('/')).toEqual(['zookeeper']);
});
