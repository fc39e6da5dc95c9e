import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { registryPair, until } from '../../../../test/support/registry.ts';

const dataOf = (nodes) => Object.fromEntries(Array.from(nodes, ([name, { data }]) => [name, data]));

test.concurrent('a node is followed through its absence, life and removal', async (context) => {
  const { registry, other } = await registryPair(context);
  const seen = [];
  const view = registry.watchNode('/node', (node) => seen.push(node?.data));
  expect(view.loaded).toBe(false);
  const steps = [
    () => {},
    () => other.create('/node', 'a'),
    () => other.write('/node', 'b'),
    () => other.remove('/node'),
    () => other.create('/node', 'c'),
  ];
  for (const [i, step] of steps.entries()) {
    await step();
    await until(() => expect(seen).toHaveLength(i + 1));
  }
  expect(seen).toEqual([undefined, 'a', 'b', undefined, 'c']);
});

test.concurrent('a watched value keeps its value through an outage, and rereads in the next session', async (context) => {
  const { registry, other, proxy } = await registryPair(context, { sessionTimeoutMs: 2000 });
  await other.ensure('/folder');
  await registry.create('/folder/mine', '', { ephemeral: true });
  const view = registry.watchChildren('/folder', () => {});
  expect(await view.refresh()).toEqual(['mine']);
  const currentAtNewSession = new Promise((resolve) => registry.on('session', () => resolve(view.current)));

  proxy.refuse();
  await until(async () => expect(await other.children('/folder')).toEqual([]));
  await other.create('/folder/theirs');
  expect([view.value, view.current]).toEqual([['mine'], false]);
  proxy.heal();
  expect(await currentAtNewSession).toBe(false);
  await until(() => expect([view.value, view.current]).toEqual([['theirs'], true]));
});

test.concurrent('over 1 MB of watched paths survive a reconnect, and one change costs one read', async (context) => {
  const { registry, other, proxy, events } = await registryPair(context, { sessionTimeoutMs: 60_000 });
  const names = Array.from({ length: 600 }, (_, i) => `${i}`.padEnd(2000, 'x'));
  await Promise.all(names.map((name) => other.create(`/${name}`)));
  const view = registry.watchChildNodes('/', () => {});
  expect((await view.refresh()).size).toBe(600);

  proxy.cut();
  await until(() => expect([events, view.current]).toEqual([['disconnected', 'connected'], true]));
  const before = proxy.passed.requests;
  await other.write(`/${names[7]}`, 'changed');
  await until(() => expect(view.value.get(names[7]).data).toBe('changed'));
  expect(proxy.passed.requests - before).toBeLessThan(4000);
});

test.concurrent('a burst of events shares its rereads', async (context) => {
  const { registry, other, proxy } = await registryPair(context);
  const names = Array.from({ length: 200 }, (_, i) => `/${i}`);
  await Promise.all(names.map((path) => other.create(path)));
  const onChange = vi.fn();
  const view = registry.watchChildNodes('/', onChange);
  await view.refresh();

  proxy.blackHole();
  await other.transact(names.map((path) => ({ type: 'write', path, data: 'new' })));
  proxy.heal();
  await until(() => expect(new Set(Object.values(dataOf(view.value)))).toEqual(new Set(['new'])));
  expect(onChange.mock.calls.length).toBeLessThan(10);
});

test.concurrent('a closed watched value is silent and asks for nothing, and a listener that throws stops nobody', async (context) => {
  const logger = { debug() {}, info() {}, warn() {}, error: vi.fn() };
  const { registry, other, proxy } = await registryPair(context, { logger, sessionTimeoutMs: 600_000 });
  const onChange = vi.fn();
  const closed = registry.watchChildNodes('/', onChange);
  const throwing = registry.watchNode('/a', () => expect.unreachable());
  await Promise.all([closed.refresh(), throwing.refresh()]);
  closed.close();
  await other.create('/a', 'x');
  await until(() => expect(logger.error).toHaveBeenCalledTimes(2));
  throwing.close();

  await other.create('/b');
  proxy.cut();
  await until(() => registry.sync());
  const before = proxy.passed.requests;
  await other.remove('/a');
  await registry.sync();
  await registry.sync();
  const syncBytes = 17;
  expect(proxy.passed.requests - before).toBe(2 * syncBytes);
  expect(onChange).toHaveBeenCalledOnce();
});

test.concurrent('watched values settle on the truth after any writes and cuts', async (context) => {
  const { registry, other, proxy } = await registryPair(context);
  const step = fc.tuple(
    fc.constantFrom('create', 'write', 'remove', 'remove', 'cut'),
    fc.constantFrom('', '/a', '/b'),
  );
  const node = registry.watchNode('/p/a', () => {});
  const names = registry.watchChildren('/p', () => {});
  const nodes = registry.watchChildNodes('/p', () => {});
  let serial = 0;

  await fc.assert(
    fc.asyncProperty(fc.array(step, { maxLength: 30, size: 'max' }), async (steps) => {
      for (const [type, child] of steps) {
        if (type !== 'cut')
          await other.transact([{ type, path: `/p${child}`, data: `${serial++}` }]).catch(() => {});
        else if (child === '') proxy.cut();
      }
      const children = await other.children('/p');
      const truth = new Map(
        await Promise.all(children.map(async (name) => [name, await other.read(`/p/${name}`)])),
      );
      await until(() =>
        expect([node.value, names.value, nodes.value]).toEqual([truth.get('a'), children, truth]),
      );
    }),
    { seed: 1, numRuns: 30, endOnFailure: true },
  );
});
