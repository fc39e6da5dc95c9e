import { expect, test, vi } from 'vitest';
import { openRegistry } from '../../../../test/support/registry.ts';
import { freshRoot } from '../../../../test/support/zookeeper.ts';
import { ZooKeeperWriteBatcher } from './write-batcher.ts';

const create = (path: string, data = '') => ({ type: 'create', path, data });

async function scene(context) {
  const registry = await openRegistry(context, { zookeeper: freshRoot() });
  await registry.ensure('/taken');
  const sent = vi.spyOn(registry, 'transact');
  const writes = new ZooKeeperWriteBatcher(registry);
  const all = (...transactions) =>
    Promise.all(
      transactions.map((each) => writes.transact(each).catch(({ reason, index }) => [reason, index])),
    );
  return { sent, all, names: async () => (await registry.children('/')).sort() };
}

test('the transactions of one turn share a request', async (context) => {
  const { sent, all, names } = await scene(context);
  await all([create('/a')], [create('/b'), create('/c')]);
  expect(sent).toHaveBeenCalledTimes(1);
  expect(await names()).toEqual(['a', 'b', 'c', 'taken']);
});

test('a transaction that is refused fails as it would alone, and takes no other with it', async (context) => {
  const { all, names } = await scene(context);
  const outcomes = await all([create('/a')], [create('/b'), create('/taken')], [create('/c')]);
  expect(outcomes).toEqual([undefined, ['node-exists', 1], undefined]);
  expect(await names()).toEqual(['a', 'c', 'taken']);
});

test('large transactions are sent in separate requests', async (context) => {
  const { sent, all } = await scene(context);
  const outcomes = await all(...['/a', '/b'].map((path) => [create(path, 'x'.repeat(600_000))]));
  expect(outcomes).toEqual([undefined, undefined]);
  expect(sent).toHaveBeenCalledTimes(2);
});
