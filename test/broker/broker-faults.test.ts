import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdir, readFile, rm, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { BrokerConnection } from '@metaq/common/client';
import { startBroker } from '@metaq/server';
import { describe, expect, test } from 'vitest';
import { findFaults } from '../support/checker.ts';
import { ownCluster, topicScene } from '../support/consumers.ts';
import { openProducer } from '../support/producers.ts';
import { openRegistry, until } from '../support/registry.ts';
import { smallDisk } from '../support/small-disk.ts';
import { ownZooKeeper } from '../support/zookeeper.ts';

const SESSION_MS = 2000;
const BRIEF_SESSION = { zookeeper: { 'zk.zkSessionTimeoutMs': SESSION_MS } };

async function sceneOn(context, options = {}) {
  const cluster = await ownCluster(context, options);
  return { cluster, broker: cluster.brokers[0], ...(await topicScene(context, cluster.zookeeper, 't')) };
}

describe.concurrent('a broker', () => {
  test('stays registered after a kill, an expiry and a duplicate, which alone is refused', async (context) => {
    const {
      broker,
      registry,
      send,
      join: joinGroup,
      judge,
    } = await sceneOn(context, { settings: BRIEF_SESSION });
    const nodes = () =>
      Promise.all(['/brokers/ids/0', '/brokers/topics/t/0'].map((path) => registry.read(path)));
    const expectRegistered = async () => {
      await until(async () => expect(await nodes()).toEqual([expect.anything(), expect.anything()]));
      // Long enough for any former session to expire, and take with it the nodes that it still owned.
      await sleep(2 * SESSION_MS);
      const [id, topic] = await nodes();
      expect([JSON.parse(id.data).port, topic.owner]).toEqual([broker.port, id.owner]);
      await send(10);
    };
    await send(10);
    await broker.kill();
    await broker.restart();
    await expectRegistered();

    process.kill(broker.pid, 'SIGSTOP');
    await until(async () => expect(await nodes()).toEqual([undefined, undefined]));
    process.kill(broker.pid, 'SIGCONT');
    await expectRegistered();

    const overrides = { dataPath: `${broker.dataFolder}-elsewhere` };
    await expect(startBroker(broker.configFile, { overrides })).rejects.toThrow(
      'Broker 0 is already running',
    );
    await expectRegistered();
    await joinGroup();
    await judge();
  });

  test('on a full disk it refuses, serves reads through a restart, and resumes', async (context) => {
    const dataPath = await smallDisk(context, '12m');
    await writeFile(join(dataPath, 'ballast'), Buffer.alloc(8 << 20));
    const scene = await sceneOn(context, { settings: { system: { dataPath } } });
    const { history, broker } = scene;
    const { producer } = await openProducer(context, {
      zookeeper: scene.cluster.zookeeper,
      deliveryTimeoutMs: 3000,
    });
    const padding = 'x'.repeat(50_000);
    const send = () =>
      history.send((probe) => producer.send('t', { ...probe, padding }, { key: 'k' }), {
        topic: 't',
        key: 'k',
      });

    await until(async () => expect((await send()).outcome).toBe('acknowledged'));
    while ((await send()).outcome === 'acknowledged');
    expect(history.sends.at(-1).error).toBe('DISK_FULL');
    await broker.kill();
    await broker.restart();
    while ((await send()).outcome === 'acknowledged');
    expect(history.sends.at(-1).error).toBe('DISK_FULL');

    const faults = () => findFaults({ sends: history.sends, handlings: history.handlings });
    await scene.join();
    await until(() => expect([history.handlings.length > 20, faults()]).toEqual([true, []]));
    await rm(join(dataPath, 'ballast'));
    await until(async () => expect((await send()).outcome).toBe('acknowledged'));
    await until(() => expect(faults()).toEqual([]));
  });

  test('starts on damaged files, reports the damage, and serves all that is whole', async (context) => {
    const scene = await sceneOn(context);
    const { broker, producer } = scene;
    for (let n = 0; n < 10; n++) await producer.send('t', `message ${n}`.padEnd(40_000));
    await broker.stop();

    const paths = (await readdir(broker.dataFolder, { recursive: true })).map((name) =>
      join(broker.dataFolder, name),
    );
    const segment = paths.find((path) => path.endsWith('.log'));
    const bytes = await readFile(segment);
    bytes[bytes.indexOf('message 4')] ^= 1;
    await writeFile(segment, Buffer.concat([bytes, bytes.subarray(0, 100), Buffer.alloc(4096)]));
    await rm(paths.find((path) => path.endsWith('.index')));
    for (const name of ['checkpoint.0', 'stamp.1', 'ends']) await truncate(join(broker.dataFolder, name));

    await broker.restart();
    expect(await producer.send('t', 'message 10')).toMatchObject({ offset: 10 });
    const { consumer, events } = await scene.open();
    const seen = [];
    await consumer.subscribe('t', ({ value }) => seen.push(value.trim()));
    await until(() => expect(seen).toEqual([0, 1, 2, 3, 5, 6, 7, 8, 9, 10].map((n) => `message ${n}`)));
    expect(events.gap).toEqual([
      { topic: 't', partition: '0-0', fromOffset: 4, toOffset: 5, reason: 'damage' },
    ]);
    expect(broker.log).toMatch(/"fromOffset":4,"toOffset":5.*damaged/);

    // Whether a handler may start is decided after a gap's listeners have run, also if the next message is at hand.
    const { consumer: hasty } = await scene.open({ group: 'hasty' });
    const offsets = [];
    hasty.on('gap', () => hasty.seek('t', '0-0', 10));
    await hasty.subscribe('t', ({ offset }) => offsets.push(offset) && sleep(20));
    await until(() => expect(offsets).toContain(10));
    expect(offsets).toEqual([0, 1, 2, 3, 10]);
  });

  test.for([
    ['stopped for a minute', 60_000],
    ['restarted', 0],
  ])(
    'with ZooKeeper %s, sends go on and the group picks up',
    { timeout: 150_000 },
    async ([, outageMs], context) => {
      const server = await ownZooKeeper();
      context.onTestFinished(() => server.close());
      const scene = await sceneOn(context, { brokers: 2, zookeeper: server.address });
      await scene.send(200);
      await scene.join({ sessionTimeoutMs: 6000 });
      await scene.judge();

      await server.stop();
      const endMs = performance.now() + outageMs;
      do await Promise.all([scene.send(5), scene.send(5, {}), sleep(500)]);
      while (performance.now() < endMs);
      await server.start();

      await scene.send(200);
      await scene.judge();
      expect(scene.history.handlings).toHaveLength(scene.history.sends.length);
      await until(async () => expect(await scene.registry.children('/brokers/ids')).toEqual(['0', '1']));
    },
  );

  test('what is stored can be consumed after numPartitions falls, and after the topic leaves the file', async (context) => {
    const scene = await sceneOn(context, { settings: { topics: { '*': null, t: { numPartitions: 4 } } } });
    await scene.send(100, {});
    await scene.broker.restart({ topics: { t: { numPartitions: 1 } } });
    await until(async () => expect(await scene.producer.partitions('t')).toEqual(['0-0']));
    await scene.send(20, {});
    await scene.broker.restart({ topics: { t: null } });
    await expect(scene.producer.send('t', 'late')).rejects.toMatchObject({ code: 'PUBLISH_REFUSED' });

    await scene.join();
    await scene.judge();
    await until(async () =>
      expect(await scene.offsets()).toEqual({ '0-0': '45', '0-1': '25', '0-2': '25', '0-3': '25' }),
    );
  });

  test('stays within a low limit on open files, and tells the connections past it', async (context) => {
    const {
      cluster,
      broker,
      send,
      join: joinGroup,
      judge,
    } = await sceneOn(context, { settings: { system: { numPartitions: 400 } } });
    await broker.stop();
    const limited = spawn(
      'sh',
      [
        '-c',
        'ulimit -n 200 && exec "$@"',
        'sh',
        process.execPath,
        'dist/cli.js',
        'broker',
        '-c',
        broker.configFile,
      ],
      { stdio: 'ignore' },
    );
    const exited = once(limited, 'exit');
    context.onTestFinished(() => void limited.kill('SIGKILL'));
    const registry = await openRegistry(context, { zookeeper: cluster.zookeeper });
    const { host, port } = await until(async () => JSON.parse((await registry.read('/brokers/ids/0')).data));
    await send(800, {});
    await joinGroup();
    await judge();

    const connections = [];
    const connectAll = async () => {
      while (connections.length < 200)
        await connections[connections.push(new BrokerConnection({ host, port })) - 1].greeting;
    };
    await expect(connectAll()).rejects.toMatchObject({ code: 'TOO_MANY_CONNECTIONS' });
    await send(800, {});
    await judge();
    limited.kill('SIGTERM');
    expect(await exited).toEqual([0, null]);
    expect(
      (await readdir(broker.dataFolder, { recursive: true })).filter((name) => name.endsWith('.log')),
    ).toHaveLength(400);
  });
});
