import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { KIB, MIB } from '@metaq/common/protocol';
import { codecs, ensureCluster, paths, readClusterId } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { reservePort } from '../../packages/testing/src/ports.ts';
import { findFaults } from '../support/checker.ts';
import { CHECKOUT } from '../support/command.ts';
import { ownCluster } from '../support/consumers.ts';
import { History } from '../support/history.ts';
import { openProducer, outcomeOf, readTopic } from '../support/producers.ts';
import { startProxy } from '../support/proxy.ts';
import { openRegistry, until } from '../support/registry.ts';
import { startScript } from '../support/script.ts';
import { freshRoot, proxyZooKeeper } from '../support/zookeeper.ts';

const TWO_PARTITIONS = { system: { numPartitions: 2 } };

/** Sends without awaiting until it is stopped. Every other message has a key. */
function startLoad(producer, topic, details = {}) {
  const history = new History();
  let isRunning = true;
  const running = (async () => {
    for (let n = 0; isRunning; n++) {
      const key = n % 2 ? `key-${n % 31}` : undefined;
      history.send((probe) => producer.send(topic, probe, { key }), { topic, key, ...details });
      if (n % 10 === 0) await sleep(2);
    }
  })();
  return {
    sends: history.sends,
    /** Waits until a message sent from now on has been acknowledged in a partition that starts with `prefix`. */
    reaches(prefix = '') {
      const start = history.sends.length;
      return until(() =>
        expect(history.sends.slice(start).some(({ place }) => place?.partition.startsWith(prefix))).toBe(
          true,
        ),
      );
    },
    async stop() {
      isRunning = false;
      await running;
      await outcomeOf(producer.flush());
      expect(history.sends.filter(({ outcome }) => outcome !== 'acknowledged')).toEqual([]);
    },
  };
}

/** A copy of the registry in which broker 0 stands behind a proxy. */
async function behindProxy(context, cluster, topic) {
  const proxy = await startProxy(cluster.brokers[0].port);
  context.onTestFinished(() => proxy.close());
  const zookeeper = freshRoot();
  const real = await openRegistry(context, { zookeeper: cluster.zookeeper });
  const copy = await openRegistry(context, { zookeeper });
  await ensureCluster(copy, await readClusterId(real));
  const broker = JSON.parse((await real.read(paths.broker(0))).data);
  await copy.transact([
    { type: 'create', path: paths.broker(0), data: codecs.broker.encode({ ...broker, port: proxy.port }) },
    { type: 'create', path: paths.topic(topic), data: (await real.read(paths.topic(topic))).data },
  ]);
  return { proxy, zookeeper };
}

test.concurrent('through lost replies, cut links and restarts, messages are stored once and in order', async (context) => {
  const cluster = await ownCluster(context, { settings: TWO_PARTITIONS });
  const direct = await openProducer(context, { zookeeper: cluster.zookeeper });
  const partitions = await direct.producer.partitions('t');
  const { proxy, zookeeper } = await behindProxy(context, cluster, 't');
  const { producer } = await openProducer(context, { zookeeper, deliveryTimeoutMs: 50_000 });
  const load = startLoad(producer, 't', { mayReroute: false });

  const loseReplies = async () => {
    const before = proxy.dropped.replies;
    proxy.drop('replies');
    await until(() => expect(proxy.dropped.replies).toBeGreaterThan(before));
  };
  const [broker] = cluster.brokers;
  const mishaps = [
    loseReplies,
    () => proxy.cutAfter('requests', 777),
    () => proxy.cutAfter('replies', 5),
    () =>
      loseReplies()
        .then(() => broker.kill())
        .then(() => broker.restart()),
    () => loseReplies().then(() => broker.restart()),
    () => proxy.cut(),
  ];
  for (const mishap of mishaps) {
    await load.reaches();
    await mishap();
    proxy.heal();
  }
  await load.reaches();
  await load.stop();

  expect(proxy.connections).toBeGreaterThan(mishaps.length);
  const stored = await readTopic(cluster.zookeeper, 't', partitions);
  expect(stored).toHaveLength(load.sends.length);
  expect(findFaults({ sends: load.sends, stored })).toEqual([]);
});

test.concurrent('a burst at a frozen broker takes bounded memory, and every send settles', async (context) => {
  const cluster = await ownCluster(context, {});
  const { pid } = cluster.brokers[0];
  const { nextLine, exited } = await startScript(
    context,
    `import { setFlagsFromString } from 'node:v8';
    import { runInNewContext } from 'node:vm';
    import { createProducer } from '${CHECKOUT}/packages/producer/src/index.ts';
    setFlagsFromString('--expose-gc');
    setFlagsFromString('--no-concurrent-array-buffer-sweeping');
    const used = () => {
      runInNewContext('gc')();
      return process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers;
    };
    const logger = { debug() {}, info() {}, warn() {}, error() {} };
    const options = { zookeeper: '${cluster.zookeeper}', sessionTimeoutMs: 20000, logger };
    const producer = await createProducer({ ...options, maxBufferBytes: ${32 * MIB}, deliveryTimeoutMs: 4000 });
    while (!(await producer.send('t', '').catch(() => false)));
    process.kill(${pid}, 'SIGSTOP');

    const before = used();
    const outcomes = {};
    const count = ({ code, outcome }) => { outcomes[code + ' ' + outcome] = (outcomes[code + ' ' + outcome] ?? 0) + 1; };
    const value = Buffer.alloc(1024);
    for (let n = 0; n < 100000; n++) {
      producer.send('t', value).then(count, count);
      if (n % 1000 === 999) await null;
    }
    const grownBytes = used() - before;
    await producer.flush().catch(() => {});
    await producer.close();
    console.log(JSON.stringify({ grownBytes, outcomes }));`,
  );
  const { grownBytes, outcomes } = JSON.parse(await nextLine());
  expect(Object.keys(outcomes).sort()).toEqual([
    'BUFFER_FULL not-written',
    'TIMEOUT not-written',
    'TIMEOUT unknown',
  ]);
  expect(Object.values(outcomes).reduce((sum, count) => sum + count)).toBe(100_000);
  expect(grownBytes).toBeGreaterThan(24 * MIB);
  expect(grownBytes).toBeLessThan(40 * MIB);
  // The broker is still frozen, and nothing keeps the process open.
  expect(await exited).toEqual([0, null]);
});

test.concurrent('a large message is delivered, one over the limit is refused alone, a huge batch is split', async (context) => {
  const { zookeeper } = await ownCluster(context, {
    settings: { system: { maxTransferSize: 64 * KIB, maxMessageSize: 2 * MIB } },
  });
  const { producer } = await openProducer(context, { zookeeper });
  const tooLarge = {
    code: 'MESSAGE_TOO_LARGE',
    outcome: 'not-written',
    message: expect.stringContaining(`${2 * MIB}.`),
  };
  // The first round is sent before the producer knows the limit.
  for (const offset of [0, 3]) {
    const values = [1, 2 * MIB, 2 * MIB + 1, 1].map((bytes) => Buffer.alloc(bytes, 7));
    const outcomes = await Promise.all(values.map((value) => outcomeOf(producer.send('t', value))));
    expect(outcomes).toMatchObject([{ offset }, { offset: offset + 1 }, tooLarge, { offset: offset + 2 }]);
  }
  const many = Array.from({ length: 100_000 }, (_, n) => ({ value: `${n}`.padEnd(100) }));
  const results = await producer.sendBatch('t', many);
  expect(results.findIndex(({ offset }, n) => offset !== 6 + n)).toBe(-1);

  const stored = await readTopic(zookeeper, 't', ['0-0']);
  expect(stored).toHaveLength(100_006);
  expect(stored[1].value.equals(Buffer.alloc(2 * MIB, 7))).toBe(true);
  expect(
    many.findIndex(({ value }, n) => stored[6 + n].value !== value || stored[6 + n].id !== results[n].id),
  ).toBe(-1);
});

test.concurrent('when one of two brokers is killed, no send fails and no key moves', async (context) => {
  const cluster = await ownCluster(context, { brokers: 2, settings: TWO_PARTITIONS });
  const { producer } = await openProducer(context, {
    zookeeper: cluster.zookeeper,
    deliveryTimeoutMs: 50_000,
  });
  const partitions = await producer.partitions('t');
  const load = startLoad(producer, 't');
  await load.reaches('1-');
  // Frozen first, so that it dies with requests unanswered.
  process.kill(cluster.brokers[1].pid, 'SIGSTOP');
  await load.reaches('0-');
  await cluster.brokers[1].kill();
  await load.reaches('0-');
  const soFar = load.sends.filter(({ key }) => key === undefined);
  await until(() => expect(soFar.filter(({ outcome }) => outcome !== 'acknowledged').length).toBe(0));
  expect(await producer.partitions('t')).toEqual(['0-0', '0-1']);
  const reason = expect.stringContaining('Broker 1 at');
  expect(producer.health().problems).toEqual(
    ['1-0', '1-1'].map((partition) => ({ topic: 't', partition, reason })),
  );

  await cluster.brokers[1].restart();
  await load.reaches('1-');
  await load.stop();
  await until(async () => expect(await producer.partitions('t')).toEqual(partitions));
  expect(producer.health()).toEqual({ ok: true, problems: [] });

  const stored = await readTopic(cluster.zookeeper, 't', partitions);
  expect(findFaults({ sends: load.sends, stored })).toEqual([]);
  const keyed = stored.filter(({ key }) => key !== undefined);
  expect(new Set(keyed.map(({ key, partition }) => `${key} ${partition}`)).size).toBe(31);
  expect(new Set(keyed.map(({ partition }) => partition)).size).toBe(4);
});

test.concurrent('a producer waits for the first broker, takes in a new one, and follows one to another port', async (context) => {
  const cluster = await ownCluster(context, { brokers: 0 });
  const { producer } = await openProducer(context, {
    zookeeper: cluster.zookeeper,
    deliveryTimeoutMs: 50_000,
  });
  const load = startLoad(producer, 't');
  await until(() =>
    expect(producer.health().problems).toEqual([
      { topic: 't', reason: expect.stringContaining('No broker is registered') },
    ]),
  );
  const first = await cluster.addBroker();
  await load.reaches('0-');
  await cluster.addBroker();
  await load.reaches('1-');

  await first.restart({ system: { serverPort: await reservePort() } });
  await load.reaches('0-');
  await load.stop();
  expect(
    findFaults({ sends: load.sends, stored: await readTopic(cluster.zookeeper, 't', ['0-0', '1-0']) }),
  ).toEqual([]);
});

test.concurrent('without ZooKeeper, known topics go on and a new one waits', async (context) => {
  const cluster = await ownCluster(context, {});
  const { proxy, zookeeper } = await proxyZooKeeper(cluster.zookeeper);
  context.onTestFinished(() => proxy.close());
  const { producer } = await openProducer(context, { zookeeper });
  await producer.send('known', 1);
  proxy.refuse();
  await until(() =>
    expect(producer.health().problems).toEqual([{ reason: expect.stringContaining('ZooKeeper at') }]),
  );
  const waiting = producer.send('new', 1);
  expect(await producer.send('known', 2)).toMatchObject({ offset: 1 });
  expect(await producer.send('known', 3, { key: 'k' })).toMatchObject({ offset: 2 });
  expect(await Promise.race([waiting, nextTurn('waiting')])).toBe('waiting');
  proxy.heal();
  expect(await waiting).toMatchObject({ offset: 0 });
});
