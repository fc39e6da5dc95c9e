import { createAdmin } from '@metaq/admin';
import { KeyOwnershipHistory } from '@metaq/common/protocol';
import { codecs, paths, readNode } from '@metaq/common/zookeeper';
import { createConsumer } from '@metaq/consumer';
import { expect, test } from 'vitest';
import { adminSite } from '../support/admin.ts';
import { findFaults } from '../support/checker.ts';
import { runCommand } from '../support/command.ts';
import { ownCluster, topicScene } from '../support/consumers.ts';
import { openRegistry, until } from '../support/registry.ts';
import { freshRoot } from '../support/zookeeper.ts';

const SETTINGS = { system: { numPartitions: 2 } };

async function keyedScene(context, options = {}) {
  const cluster = await ownCluster(context, { zookeeper: freshRoot(), settings: SETTINGS, ...options });
  const scene = await topicScene(context, cluster.zookeeper, 't');
  const { history, registry } = scene;
  await scene.send(500);
  const layout = async () =>
    KeyOwnershipHistory.of((await readNode(registry, paths.topic('t'), codecs.topic)).value.keys);
  const lastPartitions = () =>
    [...new Set(history.sends.slice(-97).map(({ place }) => place?.partition))].sort();
  const handled = (name) =>
    until(() => {
      const ids = history.handlings.filter(({ group }) => group === name).map(({ id }) => id);
      expect(new Set(ids).size, name).toBe(history.sends.length);
    });

  return {
    ...scene,
    cluster,
    layout,
    /** Runs `change` while keyed sends overlap each other, and goes on until they reach exactly `partitions`. */
    async underLoad(change, partitions) {
      const failures = [];
      const pending = new Set();
      const load = setInterval(() => {
        if (pending.size > 40) return;
        const sent = scene.send(20).catch((error) => failures.push(error));
        pending.add(sent);
        void sent.then(() => pending.delete(sent));
      }, 20);
      try {
        await change();
        await until(async () => {
          const { unsealed, latest } = await layout();
          expect([unsealed.size, [...new Set(latest.runs.map(([owner]) => owner))].sort()]).toEqual([
            0,
            partitions,
          ]);
        });
      } finally {
        clearInterval(load);
      }
      await Promise.all(pending);
      expect(failures).toEqual([]);
      await until(async () => {
        await scene.send(97);
        expect(lastPartitions()).toEqual(partitions);
      });
    },
    /** A reader of its own name that is slow in the partitions of broker 0, so that the others would overtake. */
    async read(name, options, subscribeOptions?) {
      const { consumer } = await scene.open(options);
      const work = ({ partition, offset }) =>
        partition.startsWith('0-') && offset % 100 === 0
          ? new Promise((done) => setTimeout(done, 30))
          : undefined;
      await consumer.subscribe('t', history.handler(work, name), subscribeOptions);
      return consumer;
    },
    handled,
    async judge(...names) {
      for (const name of names) await handled(name);
      await until(() => expect(findFaults(history)).toEqual([]));
    },
  };
}

test.concurrent('added brokers take their share under load, and every kind of reader keeps each key in order', async (context) => {
  const scene = await keyedScene(context);
  const { cluster, history } = scene;
  await scene.underLoad(() => cluster.addBroker(), ['0-0', '0-1', '1-0', '1-1']);
  const all = ['0-0', '0-1', '1-0', '1-1', '2-0', '2-1'];
  await scene.underLoad(() => cluster.addBroker(), all);

  // The second member owns no partition of broker 0, and has only the group's commits to go by.
  const first = await scene.open({ group: 'pair', consumerId: 'a' });
  first.consumer.pause();
  await first.consumer.subscribe('t', history.handler(undefined, 'pair'));
  const second = await scene.read('pair', { group: 'pair', consumerId: 'b' }, { concurrency: 8 });
  await until(() => expect(second.assignment().map(({ partition }) => partition)).toEqual(all.slice(3)));
  await scene.read('alone', { group: undefined, maxBufferBytes: 65_536 });
  await scene.read('broadcast', { group: 'all', consumerId: 'one', broadcast: true });
  await scene.handled('alone');
  expect(history.handlings.filter(({ group }) => group === 'pair')).toEqual([]);
  first.consumer.resume();
  await scene.judge('pair', 'alone', 'broadcast');

  const late = [];
  const { consumer } = await scene.open({ group: 'late', from: 'latest' });
  await consumer.subscribe('t', ({ key }) => void late.push(key));
  await scene.send(97);
  await until(() => expect(new Set(late).size).toBe(97));
});

test.concurrent('keys follow a partition count up and down, and an outage moves none', async (context) => {
  const scene = await keyedScene(context, { brokers: 2 });
  const [broker, other] = scene.cluster.brokers;
  const restartWith = (numPartitions) => () => broker.restart({ system: { numPartitions } });
  await scene.underLoad(restartWith(3), ['0-0', '0-1', '0-2', '1-0', '1-1']);
  await scene.underLoad(restartWith(1), ['0-0', '1-0', '1-1']);
  const { generation } = (await scene.layout()).latest;
  await other.kill();
  await scene.underLoad(() => other.restart(), ['0-0', '1-0', '1-1']);
  expect((await scene.layout()).latest.generation).toBe(generation);
  await scene.read('t', {});
  await scene.judge('t');
});

test.concurrent('a drain waits for every group, and then nobody waits for the broker', async (context) => {
  const scene = await keyedScene(context, { brokers: 2 });
  const { cluster, producer } = scene;
  const { zookeeper } = cluster;
  await using admin = await createAdmin({ zookeeper });
  await scene.underLoad(async () => {}, ['0-0', '0-1', '1-0', '1-1']);
  const consumer = await scene.read('t', {});
  consumer.pause('t', '0-1');
  await scene.send(97);

  const progress = [];
  const drained = admin.drainBroker(0, { onProgress: ({ waitingFor }) => progress.push(...waitingFor) });
  await scene.underLoad(async () => {}, ['1-0', '1-1']);
  await until(() => expect(progress.at(-1)).toMatch(/^Topic "t": Group "t" is \d+ behind\.$/));
  await expect(admin.drainBroker(1)).rejects.toThrow('Only broker 1 takes messages for the topic "t"');
  await expect(admin.drainBroker(7)).rejects.toThrow('There is no broker 7. The brokers are 0, 1.');
  expect(await producer.partitions('t')).toEqual(['1-0', '1-1']);
  consumer.resume('t', '0-1');
  const leaving = { messages: expect.any(Number), unread: 0, topics: [] };
  expect(await drained).toEqual({ brokerId: 0, state: 'drained', waitingFor: [], leaving });
  await scene.judge('t');

  await cluster.brokers[0].stop();
  const seen = [];
  const fresh = await scene.open({ group: 'fresh' });
  await fresh.consumer.subscribe('t', ({ id }) => void seen.push(id));
  const remaining = scene.history.sends.filter(({ place }) => place.partition.startsWith('1-'));
  await until(() => expect(seen).toHaveLength(remaining.length));
  await until(() => expect([consumer.health().problems, fresh.partitions()]).toEqual([[], ['1-0', '1-1']]));
  await until(async () => expect((await admin.describeGroup('t')).lag).toBe(0));

  await cluster.brokers[0].restart();
  const command = (...args) => runCommand(['brokers', 'drain', '0', '--zookeeper', zookeeper, ...args]);
  expect(await command()).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(
      /No group is waiting for them\.\n\nBroker 0 is drained, and can be stopped\.\n$/,
    ),
  });
  await scene.underLoad(
    async () => expect(await command('--cancel')).toMatchObject({ stdout: 'Broker 0 is serving.\n' }),
    ['0-0', '0-1', '1-0', '1-1'],
  );
  await scene.judge('t');
});

test.concurrent('a drain waits for dead letters that nobody has read', async (context) => {
  const scene = await keyedScene(context, { brokers: 2 });
  await using admin = await createAdmin({ zookeeper: scene.cluster.zookeeper });
  await scene.producer.send('billing.dead-letters', 'unhandled', { partition: '0-0' });
  await scene.read('t', {});

  const progress = [];
  const drained = admin.drainBroker(0, { onProgress: ({ waitingFor }) => progress.push(...waitingFor) });
  await until(() =>
    expect(progress.at(-1)).toMatch(/^Topic "billing.dead-letters": It has dead letters here/),
  );
  const { consumer } = await scene.open({ group: 'archive' });
  await consumer.subscribe('billing.dead-letters', () => {});
  expect(await drained).toMatchObject({ state: 'drained' });
});

test.concurrent('keys stay in order when the giver changes its leader as the cluster grows', async (context) => {
  const scene = await keyedScene(context, { replicas: 2 });
  const { cluster } = scene;
  const leader = await cluster.leader(0);
  await scene.underLoad(async () => {
    let killed: Promise<void> | undefined;
    const view = scene.registry.watchNode(paths.topic('t'), ({ data }) => {
      if (JSON.parse(data).keys.generations.length > 1) killed ??= leader.kill();
    });
    await cluster.addBroker();
    await until(() => expect(killed).toBeDefined());
    view.close();
    await killed;
  }, ['0-0', '0-1', '1-0', '1-1']);
  expect(await cluster.leader(0)).not.toBe(leader);
  await scene.read('t', {});
  await scene.judge('t');
});

test.concurrent.for([
  ['a group', { group: 'late' }, undefined],
  ['a consumer with no group', {}, undefined],
  ['a group that filters by tag', { group: 'late' }, ['wanted']],
])('%s gets through keys that moved to and fro while nobody read', async ([_, options, tags], context) => {
  const site = await adminSite(context);
  await site.start({ system: { numPartitions: 2 } });
  const registry = await openRegistry(context, { zookeeper: site.zookeeper });
  const keys = Array.from({ length: 20 }, (_, key) => `k${key}`);
  const send = (value, tag) =>
    site.producer.sendBatch(
      't',
      keys.map((key) => ({ value, key, tag })),
    );
  await send(0, 'wanted');
  // Partition 0-1 seals twice with nothing between but what a filter passes over.
  for (const [change, numPartitions] of [1, 2, 1, 2].entries()) {
    await site.admin.alterTopic('t', { numPartitions });
    await until(async () => {
      const layout = KeyOwnershipHistory.of(
        (await readNode(registry, paths.topic('t'), codecs.topic)).value.keys,
      );
      expect([layout.latest.generation, layout.unsealed.size]).toEqual([change + 2, 0]);
    });
    if (change >= 2) await send(change - 1, 'wanted');
    else if (tags) await send('other', 'unwanted');
  }

  const consumer = site.closing(await createConsumer({ ...site.options, ...options }));
  const seen = Object.fromEntries(keys.map((key) => [key, []]));
  await consumer.subscribe('t', ({ key, value }) => void seen[key].push(value), { tags });
  await until(() => expect(Object.values(seen)).toEqual(keys.map(() => [0, 1, 2])));
});
