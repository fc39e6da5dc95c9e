import { expect, test } from 'vitest';
import { batchOf } from '../support/batches.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { readTopic } from '../support/producers.ts';
import { openRegistry } from '../support/registry.ts';

const OFF = { zookeeper: { 'zk.zkEnable': false } };

async function store(site, settings, values, options = {}) {
  const { broker, connect } = await site.start(settings, options);
  const topic = await topicOn(await connect());
  const offset = await topic.produce(batchOf(values, { producerId: values[0].charCodeAt(0) }));
  expect(broker.readiness()).toEqual({ ready: true });
  await broker.close();
  return offset;
}

test.concurrent.for(['an empty registry', 'a cluster that has the topic'])(
  'what a broker stored without ZooKeeper is consumed once it joins %s',
  async (joins, context) => {
    const site = await brokerSite(context);
    if (joins !== 'an empty registry') await store(site, { system: { brokerId: 1 } }, ['x']);
    expect(await store(site, OFF, ['a', 'b'])).toBe(0);
    expect(await store(site, OFF, ['c'])).toBe(2);
    const registry = await openRegistry(context, { zookeeper: site.zookeeper });
    expect(await registry.read('/brokers/replicas/0')).toBeUndefined();
    await site.start();
    const stored = await readTopic(site.zookeeper, 't', ['0-0']);
    expect(stored.map(({ value }) => value)).toEqual(['a', 'b', 'c']);
  },
);

test.concurrent('a folder leaves its cluster only when told to, and can return', async (context) => {
  const site = await brokerSite(context);
  await store(site, {}, ['a']);
  await expect(site.start(OFF)).rejects.toThrow(/zk\.zkEnable.*--adopt-registry/);
  expect(await store(site, OFF, ['b'], { adoptRegistry: true })).toBe(1);
  await site.start();
  expect((await readTopic(site.zookeeper, 't', ['0-0'])).map(({ value }) => value)).toEqual(['a', 'b']);
});

test.concurrent('its messages are not given up to a replica set with its id', async (context) => {
  const site = await brokerSite(context);
  await store(site, OFF, ['a']);
  await site.start({ system: { replicaId: 1 } });
  await expect(site.start()).rejects.toThrow(/stored without ZooKeeper.*other replicas/);
});

test.concurrent.for([{ replicaId: 1 }, { replicas: 2 }, { minInSync: 2 }])(
  '%o is refused by name',
  async (system, context) => {
    const site = await brokerSite(context);
    const [key] = Object.keys(system);
    await expect(site.start({ ...OFF, system })).rejects.toThrow(new RegExp(`${key}=.*zk.zkEnable=false`));
  },
);
