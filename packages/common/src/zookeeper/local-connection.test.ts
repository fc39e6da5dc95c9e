import fc from 'fast-check';
import { expect, test } from 'vitest';
import { openRegistry, until } from '../../../../test/support/registry.ts';
import { freshRoot } from '../../../../test/support/zookeeper.ts';
import { Registry } from './index.ts';

const PATHS = ['/a', '/a/x', '/b'];

test('the local registry answers any transactions as ZooKeeper does', async (context) => {
  const real = await openRegistry(context, { zookeeper: freshRoot() });
  await real.ensure('/');
  const local = Registry.local();
  const operation = fc.record({
    type: fc.constantFrom('create', 'create', 'write', 'remove', 'check'),
    path: fc.constantFrom(...PATHS),
    data: fc.constantFrom('1', '2'),
    version: fc.constantFrom(undefined, undefined, 0, 1),
  });
  const after = async (registry, operations) => ({
    result: await registry.transact(operations).catch(({ reason, index }) => ({ reason, index })),
    nodes: await Promise.all(
      PATHS.map(async (path) => {
        const node = await registry.read(path);
        return node && [node.data, node.version, await registry.children(path)];
      }),
    ),
  });
  for (const operations of fc.sample(fc.array(operation, { maxLength: 3 }), { seed: 7, numRuns: 200 })) {
    expect(await after(local, operations), JSON.stringify(operations)).toEqual(await after(real, operations));
  }
});

test('the local registry keeps watched values up to date', async () => {
  const local = Registry.local();
  let seen: string[][] = [];
  local.watchChildNodes('/a', (nodes) => {
    seen = [...nodes].map(([name, { data }]) => [name, data]);
  });
  await local.ensure('/a/x');
  await until(() => expect(seen).toEqual([['x', '']]));
  await local.write('/a/x', 'new');
  await until(() => expect(seen).toEqual([['x', 'new']]));
  await local.remove('/a/x');
  await until(() => expect(seen).toEqual([]));
});
