/** A real ZooKeeper is restored from a snapshot of its folder, by the steps of docs/runbook.md. */
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createAdmin } from '@metaq/admin';
import { paths, removeTree } from '@metaq/common/zookeeper';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import type { ClusterOptions } from '@metaq/testing';
import { describe, expect, type TestContext, test } from 'vitest';
import { adminSite, numbered, valuesOf } from '../support/admin.ts';
import { runCommand, scratchFolder } from '../support/command.ts';
import { ownCluster } from '../support/consumers.ts';
import { untilCounterRises } from '../support/counters.ts';
import { QUIET } from '../support/quiet.ts';
import { openRegistry, until } from '../support/registry.ts';
import { snapshotZooKeeper } from '../support/snapshots.ts';
import { installedZooKeeper } from '../support/zookeeper.ts';

async function site(context: TestContext, clusterOptions: ClusterOptions = {}) {
  const folder = scratchFolder();
  const server = await installedZooKeeper({ dataPath: join(folder, 'zookeeper') });
  context.onTestFinished(() => server.close());
  const cluster = await ownCluster(context, { zookeeper: server.address, ...clusterOptions });
  const options = { zookeeper: server.address, logger: QUIET, sessionTimeoutMs: 20_000 };
  return {
    server,
    cluster,
    snapshot: () => snapshotZooKeeper(server, join(folder, 'zookeeper'), join(folder, 'copy')),
    async clients() {
      const [admin, producer] = await Promise.all([createAdmin(options), createProducer(options)]);
      const close = () => Promise.allSettled([admin.close(), producer.close({ timeoutMs: 0 })]);
      context.onTestFinished(async () => void (await close()));
      const prepare = async (id: string) => {
        const transaction = await producer.begin({ id });
        await transaction.send('ledger', id, { partition: '0-0' });
        await transaction.prepare();
        return transaction;
      };
      return { admin, producer, prepare, close };
    },
    /** What a group gets until it has had all of `wanted`, and the epoch of the last call. */
    async read(topic: string, group: string, wanted: unknown[], from = 'earliest') {
      const consumer = await createConsumer({ ...options, group, from });
      const read = { values: [], epoch: 0 };
      await consumer.subscribe(topic, ({ value }, { epoch }) => {
        read.values.push(value);
        read.epoch = epoch;
      });
      await until(() => expect(read.values).toEqual(expect.arrayContaining(wanted))).finally(() =>
        consumer.close(),
      );
      return read;
    },
  };
}

describe.concurrent('a ZooKeeper that is restored', () => {
  test('under stopped brokers skips nothing, and the log names what was lost', async (context) => {
    const { server, cluster, snapshot, clients, read } = await site(context, { brokers: 2 });
    const before = await clients();
    const old = numbered(10, (n) => ({ value: `old ${n}` }));
    for (const topic of ['remade', 'deleted', 'kept']) await before.producer.sendBatch(topic, old);
    await read('remade', 'g', valuesOf(old));
    const keyed = numbered(40, (n) => ({ key: `key ${n}` }));
    await before.producer.sendBatch('keyed', keyed);
    const aborted = await before.prepare('aborted');
    await before.prepare('survivor');
    const shared = await before.producer.begin({ id: 'shared' });
    for (const partition of ['0-0', '1-0']) await shared.send('ledger', 'shared', { partition });
    await shared.prepare();
    const restore = await snapshot();

    await Promise.all([aborted.abort(), shared.abort()]);
    for (const topic of ['remade', 'deleted']) await before.admin.deleteTopic(topic, { execute: true });
    for (const topic of ['remade', 'made']) await before.admin.createTopic(topic);
    await before.admin.alterTopic('kept', { retentionBytes: 2 ** 40 });
    const time = new Date().toISOString();
    const fresh = numbered(16, (n) => ({ partition: `${n % 2}-0` }));
    const writer = await clients();
    for (const topic of ['remade', 'made']) await writer.producer.sendBatch(topic, fresh);
    await read('made', 'late', valuesOf(fresh));
    const { epoch } = await read('kept', 'g', valuesOf(old));
    await before.admin.alterTopic('keyed', { numPartitions: 2 });
    await until(async () =>
      expect((await before.producer.sendBatch('keyed', keyed)).map(({ partition }) => partition)).toContain(
        '0-1',
      ),
    );
    await before.admin.drainBroker(1, { wait: false });
    await until(() => expect(cluster.brokers[1].log).toContain('is being drained'));
    await before.prepare('vanished');

    const open = await before.producer.begin();
    await open.send('ledger', 'open', { partition: '0-0' });
    await before.producer.flush();

    // The producer goes last, so that it cannot tell the broker to abort its open transaction.
    await Promise.all(cluster.brokers.map((broker) => broker.stop()));
    await Promise.all([before.close(), writer.close()]);
    await restore();
    await Promise.all(cluster.brokers.map((broker) => broker.restart()));
    const reset = ['groups', 'reset', 'late', '--topic', 'made', '--to', time, '--execute'];
    expect(await runCommand([...reset, '-z', server.address])).toMatchObject({ status: 0 });

    const after = await clients();
    await expect(after.admin.commitTransaction('aborted')).rejects.toMatchObject({
      code: expect.stringMatching(/^(TRANSACTION_ENDED|UNKNOWN_TRANSACTION)$/),
    });
    await expect(after.admin.commitTransaction('shared')).rejects.toMatchObject({
      code: 'TRANSACTION_ENDED',
    });
    for (const id of ['survivor', 'vanished']) await after.admin.commitTransaction(id);
    expect((await read('ledger', 'g', ['vanished'])).values).toEqual(['survivor', 'vanished']);

    expect((await read('remade', 'g', valuesOf(fresh))).values).toHaveLength(fresh.length);
    await read('made', 'late', valuesOf(fresh), 'latest');
    expect((await read('kept', 'g', valuesOf(old))).epoch).toBeGreaterThan(epoch);
    const later = keyed.map(({ key }) => ({ key, value: key }));
    await after.producer.sendBatch('keyed', later);
    await read('keyed', 'g', valuesOf([...keyed, ...later]));
    expect((await after.admin.topics()).map(({ topic }) => topic)).toEqual([
      'kept',
      'keyed',
      'ledger',
      'made',
      'remade',
    ]);
    expect(JSON.stringify(await after.admin.describeTopic('kept'))).toContain('retentionBytes');

    const messages = () =>
      cluster.brokers.flatMap(({ log }) => log.trim().split('\n')).map((line) => JSON.parse(line).msg);
    for (const text of [
      'ZooKeeper has been restored to about',
      'Topic "remade" had been deleted',
      'Topic "deleted" had been deleted',
      'lost topic "made"',
      'lost group "late"',
      'key layout of topic "keyed"',
      'lost the drain of broker 1',
      '"vanished" was missing',
      '"aborted" had already ended',
      'no record of an unfinished transaction',
    ])
      await until(() => expect(messages()).toContainEqual(expect.stringContaining(text)));
  });

  test('keeps a prepared transaction whichever replicas start first', async (context) => {
    const settings = { zookeeper: { 'zk.zkSessionTimeoutMs': 3000 } };
    const { cluster, snapshot, clients, read } = await site(context, { replicas: 3, settings });
    const leader = await cluster.leader();
    const [stale, follower] = cluster.brokers.filter((replica) => replica !== leader);
    const before = await clients();
    await before.producer.send('ledger', 'first', { partition: '0-0' });
    const restore = await snapshot();
    const transactions = [];
    for (const id of ['committed', 'aborted']) {
      transactions.push(await before.producer.begin({ id }));
      await transactions.at(-1).send('ledger', id, { partition: '0-0' });
    }
    await stale.stop();
    for (const transaction of transactions) await transaction.prepare();
    await before.close();
    for (const replica of [follower, leader]) await replica.stop();
    await restore();

    // It holds the batches, and never saw them prepared. It gets several sweeps alone.
    await stale.restart();
    await cluster.leader();
    await sleep(2000);
    await follower.restart();
    await follower.inSync();
    const { admin } = await clients();
    await admin.commitTransaction('committed');
    await admin.abortTransaction('aborted');
    expect((await read('ledger', 'g', ['committed'])).values).toEqual(['first', 'committed']);

    // The former leader still remembers both as prepared.
    await leader.restart();
    await until(async () => expect(await admin.transactions()).toEqual([]));
  });

  test("from the broker's last second is known by a deleted topic", async (context) => {
    const { start, admin, producer, read, options } = await adminSite(context);
    const registry = await openRegistry(context, options);
    const { broker } = await start();
    await producer.sendBatch('t', numbered(3));
    await read('t', 3, { group: 'g' });
    const topicNode = (await registry.read(paths.topic('t'))).data;
    await admin.deleteTopic('t', { execute: true });
    await admin.createTopic('t');
    await producer.sendBatch('t', numbered(5));
    await broker.close();

    // All goes back but the counter's node, as if the counter had not risen since the snapshot.
    await removeTree(registry, paths.deletedTopics);
    await registry.write(paths.topic('t'), topicNode);
    await registry.ensure(paths.offsets('g', 't'));
    await registry.create(paths.offset('g', 't', '0-0'), '3');
    await start();
    expect(valuesOf(await read('t', 5, { group: 'g' }))).toEqual([0, 1, 2, 3, 4]);
  });

  test('under running replicas stops them with the reason, and an outage does not', async (context) => {
    const { server, cluster, snapshot, clients, read } = await site(context, { replicas: 2 });
    const [first, second] = cluster.brokers;
    const { admin, producer, prepare } = await clients();
    await producer.send('t', 'before');

    await server.stop();
    await producer.send('t', 'during the outage');
    await second.kill();
    await server.start();
    await second.restart();
    await second.inSync();
    await read('t', 'g', ['during the outage']);
    expect(first.log + second.log).not.toContain('restored');

    const aborted = await prepare('aborted');
    const registry = await openRegistry(context, { zookeeper: server.address });
    const restore = await snapshot();
    await aborted.abort();
    await admin.deleteTopic('t', { execute: true });
    await admin.createTopic('t');
    await (await clients()).producer.sendBatch('t', numbered(5));
    await read('t', 'g', [4]);
    await Promise.all(
      cluster.brokers.map((replica) => untilCounterRises(registry, replica, () => producer.send('other', 0))),
    );

    await restore();
    expect(await Promise.all([first.exited, second.exited])).toEqual([1, 1]);
    for (const { log } of [first, second]) expect(log).toContain('has been restored from an older copy');
    await Promise.all([first.restart(), second.restart()]);
    expect((await read('t', 'g', [4])).values).toEqual([0, 1, 2, 3, 4]);
    await until(async () => expect(await admin.transactions()).toEqual([]));
  });
});
