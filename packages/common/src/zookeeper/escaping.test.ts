import fc from 'fast-check';
import { expect, test } from 'vitest';
import { registryPair } from '../../../../test/support/registry.ts';
import { escapeName, paths, unescapeName } from './index.ts';

const awkward = fc.constantFrom(
  '/',
  '.',
  '..',
  '%',
  '%2F',
  '25',
  '\ue000',
  '\uf8ff',
  '\uf900',
  '\ufff0',
  '\uffff',
  '😀',
);
const anyName = fc.string({
  unit: fc.oneof(awkward, fc.string({ unit: 'binary', minLength: 1, maxLength: 1 })),
  minLength: 1,
  maxLength: 5,
});

test.each(['orders.created', '订单', 'a#1&b', 'host:1b9d-6bcd', '...', 'a b'])(
  '%s stays as it is',
  (name) => {
    expect(escapeName(name)).toBe(name);
  },
);

test('what ZooKeeper forbids is percent-encoded', () => {
  expect(['a/b', '..', '50%', '😀'].map(escapeName)).toEqual(['a%2Fb', '%2E%2E', '50%25', '%F0%9F%98%80']);
  expect(unescapeName('50%')).toBe('50%');
});

test('escaping can be undone', () => {
  fc.assert(
    fc.property(anyName, (name) => unescapeName(escapeName(name)) === name),
    { seed: 1, numRuns: 2000 },
  );
});

test('ZooKeeper takes any name, and lists it as it was given', async (context) => {
  const { registry } = await registryPair(context);
  const names = [
    ...new Set(['.', '..', '__proto__', ...fc.sample(anyName, { seed: 1, numRuns: 500 })]),
  ].sort();
  await registry.ensure(paths.topics);
  await Promise.all(names.map((name) => registry.create(paths.topic(name), name)));
  expect(await registry.children(paths.topics)).toEqual(names);
  const nodes = await registry.watchChildNodes(paths.topics, () => {}).refresh();
  expect(names.map((name) => nodes.get(name).data)).toEqual(names);
});
