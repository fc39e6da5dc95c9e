import { AsyncLocalStorage } from 'node:async_hooks';
import { NonRetriableError } from '@metaq/consumer';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { handlerScene, QUICK } from '../support/handler-scene.ts';
import { openProducer } from '../support/producers.ts';
import { until } from '../support/registry.ts';

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ settings: { system: { numPartitions: 1 } } });
});
afterAll(() => cluster.close());

/** `enter` notes the store that a callback starts with, and then leaves another behind, as a careless one would. */
function tenants() {
  const storage = new AsyncLocalStorage();
  const found = [];
  const enter = (name = 'tenant') => {
    found.push(storage.getStore());
    storage.enterWith(`${name} ${found.length}`);
  };
  return { storage, found, enter };
}

describe.concurrent('each call starts with the async context of its subscription', () => {
  const failsOnce = ({ offset }, { attempt }) => {
    if (offset === 1 && attempt === 1) throw new Error('not yet');
  };

  test.for([
    ['a plain handler', 4, {}, () => {}],
    ['an async handler', 4, {}, async () => {}],
    ['concurrent handlers', 4, { concurrency: 4 }, async () => {}],
    ['a handler with a timeout', 4, { handlerTimeoutMs: 60_000 }, () => {}],
    ['a retried handler', 5, { retry: QUICK }, failsOnce],
  ])('%s', async ([, calls, options, work], context) => {
    const scene = await handlerScene(context, cluster.zookeeper);
    const { storage, found, enter } = tenants();
    await scene.send(4);
    const { consumer } = await scene.open();
    const handler = (message, call) => enter() ?? work(message, call);
    await storage.run('subscriber', () => consumer.subscribe(scene.topic, handler, options));
    await scene.committed(4);
    expect(found).toEqual(Array(calls).fill('subscriber'));
  });

  test('a batch handler and its maxMessages', async (context) => {
    const scene = await handlerScene(context, cluster.zookeeper);
    const { found, enter } = tenants();
    await scene.send(4);
    const { consumer } = await scene.open();
    await consumer.subscribeBatches(scene.topic, () => enter(), { maxMessages: () => enter() ?? 1 });
    await scene.committed(4);
    expect(found.length).toBeGreaterThanOrEqual(8);
    expect(new Set(found)).toEqual(new Set([undefined]));
  });

  test('a redriven handler', async (context) => {
    const scene = await handlerScene(context, cluster.zookeeper);
    const { found, enter } = tenants();
    await scene.send(3);
    await scene.join({}, (_, { isRedriven }) => {
      enter();
      if (!isRedriven) throw new NonRetriableError('not now');
    });
    await scene.committed(3);
    await scene.redrive();
    await until(() => expect(found).toHaveLength(6));
    expect(new Set(found)).toEqual(new Set([undefined]));
  });

  test('a handler that was resumed from another context', async (context) => {
    const scene = await handlerScene(context, cluster.zookeeper);
    const { storage, found, enter } = tenants();
    await scene.send(4);
    const { consumer } = await scene.open();
    await consumer.subscribe(scene.topic, () => enter() ?? consumer.pause());
    for (let count = 1; count <= 4; count++) {
      await until(() => expect(found).toHaveLength(count));
      storage.run('operator', () => consumer.resume());
    }
    expect(new Set(found)).toEqual(new Set([undefined]));
  });

  test('a handler keeps its own store, also in a query that runs when it is awaited', async (context) => {
    const scene = await handlerScene(context, cluster.zookeeper);
    const { storage, enter } = tenants();
    const kept = [];
    await scene.send(2);
    const { consumer } = await scene.open();
    // biome-ignore lint/suspicious/noThenProperty: query builders return such objects
    const query = { then: (resolve) => resolve(kept.push(storage.getStore())) };
    await consumer.subscribe(scene.topic, () => enter() ?? query);
    await scene.committed(2);
    expect(kept).toEqual(['tenant 1', 'tenant 2']);
  });
});

test('listeners, the logger, a strategy and an offset store start with the context of their consumer', async (context) => {
  const scene = await handlerScene(context, cluster.zookeeper);
  const { storage, found, enter } = tenants();
  const called = new Set();
  const callback = (name) => () => void called.add(enter(name) ?? name);
  const log = callback('logger');
  const options = {
    logger: { debug: log, info: log, warn: log, error: log },
    offsetStore: { claim: async () => callback('claim')(), commit: async () => callback('commit')() },
    strategy: {
      name: 'first',
      assign: ([{ consumerId }], places) =>
        callback('assign')() ?? places.map((place) => ({ ...place, consumerId })),
    },
  };
  await scene.send(2);
  const { consumer } = await storage.run('creator', () => scene.open(options));
  for (const name of ['assigned', 'retry', 'retry', 'deadLetter']) consumer.on(name, callback(name));
  const handler = () => {
    storage.enterWith('handler');
    throw new Error('no good');
  };
  await consumer.subscribe(scene.topic, handler, { retry: QUICK });
  await scene.committed(2);
  await until(() => expect(called.size).toBe(7));
  expect(new Set(found)).toEqual(new Set(['creator']));
});

test.for(['send', 'transaction'])(
  'a selector runs in the context of its %s, also when the topic had to be found first',
  async (way, context) => {
    const storage = new AsyncLocalStorage();
    const seen = new Set();
    const selector = (_, [partition], { value }) =>
      seen.add(`${value} as ${storage.getStore()}`) && partition;
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper, selector });
    const sendAll = (sender) =>
      Promise.all(['a', 'b'].map((tenant) => storage.run(tenant, () => sender.send(way, tenant))));
    await (way === 'send' ? sendAll(producer) : producer.transaction(sendAll));
    expect([...seen]).toEqual(['a as a', 'b as b']);
  },
);
