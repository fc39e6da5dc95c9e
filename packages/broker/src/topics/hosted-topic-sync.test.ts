import { describe, expect, test } from 'vitest';
import { batchOf, valuesIn } from '../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../test/support/embedded-broker.ts';
import { openRegistry, until } from '../../../../test/support/registry.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

describe.concurrent('topics in ZooKeeper', () => {
  test('a broker and its topics are registered until it stops, and its id node appears no sooner than the others', async (context) => {
    const { start, zookeeper } = await brokerSite(context);
    const { broker } = await start(
      { system: { brokerId: 3 }, topics: { orders: { numPartitions: 4 } } },
      { httpPort: 81 },
    );
    const registry = await openRegistry(context, { zookeeper });
    const [id, topic] = await Promise.all(
      ['/brokers/ids/3', '/brokers/topics/orders/3'].map((path) => registry.read(path)),
    );
    expect(JSON.parse(id.data)).toMatchObject({
      host: '127.0.0.1',
      port: broker.port,
      httpPort: 81,
      replicaId: 0,
    });
    expect(topic).toMatchObject({ data: '4', owner: id.owner });
    expect(id.createdZxid).toBeGreaterThanOrEqual(topic.createdZxid);

    await broker.close();
    expect([
      await registry.children('/brokers/ids'),
      await registry.children('/brokers/topics/orders'),
    ]).toEqual([[], []]);
  });

  test('a topic made on first use spreads to the brokers that allow it, running or started later', async (context) => {
    const { start, zookeeper } = await brokerSite(context);
    const topics = { 'log-*': {} };
    const { connect } = await start({ topics });
    await start({ system: { brokerId: 1 }, topics });
    await start({ system: { brokerId: 2 }, topics: { other: {} } });
    await expect(topicOn(await connect(), 'audit')).rejects.toMatchObject({ code: 'UNKNOWN_TOPIC' });
    await topicOn(await connect(), 'log-a');
    await start({ system: { brokerId: 3 }, topics });
    const registry = await openRegistry(context, { zookeeper });
    await until(async () =>
      expect(await registry.children('/brokers/topics/log-a')).toEqual(['0', '1', '3']),
    );
  });

  test('names that differ in case, or look like paths, are separate topics', async (context) => {
    const connection = await (await (await brokerSite(context)).start()).connect();
    for (const name of ['orders', 'Orders', '..', '../a/b', '📦']) {
      expect(await (await topicOn(connection, name)).produce(batchOf([name]))).toBe(0);
    }
  });

  test('keys are pinned once, on the brokers that are up', async (context) => {
    const { start } = await brokerSite(context);
    const topics = { t: { numPartitions: 2 } };
    const connection = await (await start({ system: { brokerId: 10 }, topics })).connect();
    await start({ system: { brokerId: 2 }, topics });
    await (await start({ system: { brokerId: 5 }, topics })).broker.close();
    const pin = async () => (await connection.request('pinKeys', { topic: 't' })).reply.keys.generations[0];
    expect(await pin()).toEqual({ partitions: ['2-0', '2-1', '10-0', '10-1'] });
    await start({ system: { brokerId: 5 }, topics });
    expect(await pin()).toEqual({ partitions: ['2-0', '2-1', '10-0', '10-1'] });
  });

  test('a topic that leaves the file keeps its messages and its retention, and takes no more', async (context) => {
    const { start, logged } = await brokerSite(context);
    const first = await start({
      topics: { t: { deletePolicy: 'delete,365d' }, brief: {} },
      system: { deletePolicy: 'delete,1s' },
    });
    for (const name of ['t', 'brief'])
      await (await topicOn(await first.connect(), name)).produce(batchOf(['kept']));
    await first.broker.close();

    const { connect } = await start({
      topics: { brief: {} },
      system: { deletePolicy: 'delete,1s', deleteWhen: '* * * * * ?' },
    });
    await until(() => expect(logged.join()).toContain('end of their retention'));
    const topic = await topicOn(await connect());
    expect(topic).toMatchObject({ readable: 1, writable: 0 });
    expect(valuesIn((await topic.fetch([0])).body).get(0)).toBe('kept');
    expect(await topic.produce(batchOf(['more'], { sequence: 1 }))).toMatchObject({
      code: 'PUBLISH_REFUSED',
    });
    expect(await topic.produce(batchOf(['kept']))).toBe(0);
  });
});

test('topics that are first used together are made together, and one that cannot be fails alone', async (context) => {
  const disk = new TestDisk();
  const { start } = await brokerSite(context);
  const { connect } = await start({ topics: { '*': {}, 'wide*': { numPartitions: 10_000 } } }, { disk });
  const connection = await connect();
  let stampWrites = 0;
  disk.onChange = (kind, path) => kind === 'write' && path.endsWith('stamp.0') && stampWrites++;
  await Promise.all(Array.from({ length: 200 }, (_, index) => topicOn(connection, `t${index}`)));
  expect(stampWrites).toBeLessThan(20);

  const opened = await Promise.allSettled(['a', 'wide', 'b'].map((topic) => topicOn(connection, topic)));
  expect(opened).toMatchObject([
    { status: 'fulfilled' },
    { reason: { code: 'LIMIT_EXCEEDED' } },
    { status: 'fulfilled' },
  ]);
});
