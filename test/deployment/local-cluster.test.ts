import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import { expect, test, vi } from 'vitest';
import { CHECKOUT, scratchFolder } from '../support/command.ts';

const isReady = (broker) =>
  fetch(`http://127.0.0.1:${broker.httpPort}/readyz`).then(
    (reply) => reply.ok,
    () => false,
  );

test.concurrent('a cluster takes any topic, grows, and leaves nothing behind', async ({ expect }) => {
  await using cluster = await startCluster({ brokers: 2, settings: { system: { numPartitions: 2 } } });
  await using producer = await createProducer({ zookeeper: cluster.zookeeper });
  await producer.send('anything', 'one');
  await cluster.addBroker({ system: { brokerId: 1_000_000, numPartitions: 1 } });
  await expect
    .poll(() => producer.partitions('anything'), { timeout: 30_000 })
    .toEqual(['0-0', '0-1', '1-0', '1-1', '1000000-0']);
  // Kafka's protocol has no node id for the last broker.
  expect(cluster.brokers.map(({ kafkaPort }) => kafkaPort > 0)).toEqual([true, true, false]);
  await producer.close();

  const [first] = cluster.brokers;
  expect(existsSync(first.dataFolder)).toBe(true);
  await cluster.close();
  expect(cluster.brokers.map((broker) => broker.pid)).toEqual([undefined, undefined, undefined]);
  expect(existsSync(first.dataFolder)).toBe(false);
  await expect(first.restart()).rejects.toMatchObject({ code: 'CLOSED' });
});

test.concurrent('a broker comes back on its ports, with its data and any new settings', async () => {
  await using cluster = await startCluster();
  const [broker] = cluster.brokers;
  const { port, httpPort } = broker;
  await using producer = await createProducer({ zookeeper: cluster.zookeeper });
  await producer.send('kept', 'one');

  await broker.kill();
  expect(await isReady(broker)).toBe(false);
  await broker.restart({ topics: { '*': null, kept: {} } });
  expect(broker).toMatchObject({ port, httpPort });
  expect(await producer.send('kept', 'two')).toMatchObject({ offset: 1 });
  await expect(producer.send('other', 'x')).rejects.toMatchObject({ code: 'UNKNOWN_TOPIC' });

  await broker.stop();
  expect(await broker.exited).toBe(0);
  expect(broker.log.match(/The broker has started/g)).toHaveLength(2);
});

test.concurrent('a broker that cannot start says why', async () => {
  await expect(startCluster({ settings: { system: { numPartition: 2 } } })).rejects.toThrow('numPartitions?');
  await expect(startCluster({ settings: { system: { replicas: 2, minInSync: 3 } } })).rejects.toThrow(
    'minInSync is 3, which is more than the 2 of replicas',
  );
});

test.concurrent('a replicated cluster starts in sync, names its leader and takes another replica', async () => {
  await using cluster = await startCluster({ replicas: 2 });
  const [first, second] = cluster.brokers;
  expect(await Promise.all(cluster.brokers.map(isReady))).toEqual([true, true]);
  expect(await cluster.leader()).toBe(first);
  await first.kill();
  expect(await cluster.leader()).toBe(second);

  const third = await cluster.addReplica(0);
  expect(third).toMatchObject({ brokerId: 0, replicaId: 2 });
  expect(existsSync(third.dataFolder)).toBe(true);
  await expect(cluster.addReplica(0, { system: { replicaId: 1 } })).rejects.toThrow('a replica 1 already');
  await expect(cluster.leader(7)).rejects.toThrow('no broker 7');
  await expect(first.inSync()).rejects.toThrow('is not running');
});

test.concurrent('brokers end when their parent is killed', async () => {
  const script = `
    import { startCluster } from 'metaq/testing';
    const { brokers } = await startCluster({ dataPath: process.argv[1] });
    console.log(brokers[0].httpPort);`;
  const parent = spawn(process.execPath, ['--input-type=module', '-e', script, scratchFolder()], {
    cwd: CHECKOUT,
  });
  const [httpPort] = await once(createInterface(parent.stdout), 'line');
  expect(await isReady({ httpPort })).toBe(true);
  parent.kill('SIGKILL');
  await vi.waitFor(async () => expect(await isReady({ httpPort })).toBe(false), { timeout: 30_000 });
});
