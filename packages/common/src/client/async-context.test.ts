import { AsyncLocalStorage } from 'node:async_hooks';
import { expect, test } from 'vitest';
import { AsyncContextSnapshot } from './async-context.ts';

test.for([
  ['bind', undefined],
  ['bind', 'origin'],
  ['bindFrequent', undefined],
  ['bindFrequent', 'origin'],
])('each call through %s starts with the store %s', ([method, store], { onTestFinished }) => {
  const storage = new AsyncLocalStorage();
  onTestFinished(() => storage.disable());
  const create = () => new AsyncContextSnapshot();
  const call = (store ? storage.run(store, create) : create())[method]((tenant) => {
    const found = storage.getStore();
    if (tenant) storage.enterWith(tenant);
    return found;
  });
  expect([call(), call('a'), call('b'), storage.run('caller', call), call()]).toEqual(Array(5).fill(store));
  expect(storage.getStore()).toBeUndefined();
});
