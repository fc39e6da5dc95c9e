import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { adminSite, numbered, valuesOf } from '../support/admin.ts';
import { openRegistry, until } from '../support/registry.ts';

const NO_TOPICS = { topics: { other: {} } };
const replica = (replicaId, more = {}) => ({
  system: { replicaId },
  zookeeper: { 'zk.zkSessionTimeoutMs': 4000 },
  ...more,
});
const copies = (admin, count) =>
  until(async () => expect((await admin.brokers())[0].copiesInSync).toBe(count));
const topicFolders = (dataPath, name) => readdir(join(dataPath, name, 'topics'));

describe.concurrent('topics', () => {
  test('one that is created reaches every broker, also one that was down or comes later', async (context) => {
    const { start, admin, producer, read } = await adminSite(context);
    await start(NO_TOPICS);
    await (await start({ ...NO_TOPICS, system: { brokerId: 1 } })).broker.close();
    expect(await admin.createTopic('a/b', { numPartitions: 2 })).toMatchObject({
      partitionCount: 2,
      settings: { numPartitions: '2' },
      pending: [{ brokerId: 1 }],
    });
    await expect(admin.createTopic('a/b')).rejects.toMatchObject({ code: 'TOPIC_EXISTS' });
    await producer.send('a/b', 'first');
    expect(await admin.alterTopic('a/b', { numPartitions: 3 })).toMatchObject({
      writableCount: 3,
      messages: 1,
    });

    for (const brokerId of [1, 2]) await start({ ...NO_TOPICS, system: { brokerId } });
    const topics = await admin.topics();
    expect(topics[0]).toMatchObject({ topic: 'a/b', brokers: [0, 1, 2], writableCount: 9 });
    expect(JSON.parse(JSON.stringify(topics))).toStrictEqual(topics);
    expect(valuesOf(await read('a/b', 1))).toEqual(['first']);
  });

  test('its settings go before server.ini key by key, until they are unset; wrong ones change nothing', async (context) => {
    const { start, admin, producer } = await adminSite(context);
    const file = { topics: { t: { numPartitions: 2, deleteWhen: '* * * * * ?' } } };
    const { broker } = await start(file);
    await admin.alterTopic('t', { numPartitions: 4 });
    for (const [settings, text] of [
      [{ numPartitions: 5, deletePolicy: 'never' }, 'deletePolicy must be'],
      [{ dataPath: '/tmp' }, 'not a setting'],
      [{ 'retention.ms': '1000' }, 'corresponds to deletePolicy'],
      [{ numPartitions: 0 }, 'from 1 to 10000'],
      [{}, 'No setting'],
    ]) {
      await expect(admin.alterTopic('t', settings)).rejects.toThrow(text);
    }
    await expect(admin.createTopic('wide', { numPartitions: 9999 })).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
    });
    await expect(admin.alterTopic('tt', { numPartitions: 1 })).rejects.toThrow('The nearest is "t"');
    await broker.close();

    await start(file);
    await until(async () =>
      expect(await admin.describeTopic('t')).toMatchObject({ writableCount: 4, messages: 0 }),
    );
    expect(await admin.alterTopic('t', { numPartitions: null })).toMatchObject({
      partitionCount: 4,
      writableCount: 2,
    });
    await producer.send('t', 'brief');
    await admin.alterTopic('t', { deletePolicy: 'delete,1s', acceptPublish: false });
    await expect(producer.send('t', 'late')).rejects.toMatchObject({ code: 'PUBLISH_REFUSED' });
    await until(async () => expect(await admin.describeTopic('t')).toMatchObject({ messages: 0, bytes: 0 }));
  });

  test('a deleted one goes from every replica, also one that was down, and its successor inherits nothing', async (context) => {
    const { start, admin, producer, read, subscribe, dataPath } = await adminSite(context);
    const replicas = [];
    for (const id of [0, 1, 2]) replicas.push(await start(replica(id, NO_TOPICS)));
    await copies(admin, 3);
    await admin.createTopic('t', { retentionBytes: '1MB' });
    await producer.sendBatch(
      't',
      numbered(10, () => ({ key: 'k' })),
    );
    await read('t', 10, { group: 'g' });
    const { consumer } = await subscribe('t', { group: 'g' });
    await expect(admin.deleteTopic('t', { execute: true })).rejects.toMatchObject({ code: 'GROUP_ACTIVE' });
    await consumer.close();
    await replicas[2].broker.close();

    expect(await admin.deleteTopic('t')).toMatchObject({ executed: false, messages: 10, groups: ['g'] });
    expect(await topicFolders(dataPath, 'broker-0')).toHaveLength(2);
    await admin.deleteTopic('t', { execute: true });
    const others = await topicFolders(dataPath, 'broker-0');
    expect(others).toHaveLength(1);
    await until(async () => expect(await topicFolders(dataPath, 'broker-0-1')).toEqual(others));
    expect(await admin.groups()).toMatchObject([{ group: 'g', topics: [] }]);

    expect(await admin.createTopic('t')).toMatchObject({ messages: 0, settings: {} });
    expect(await producer.send('t', 'new', { key: 'k' })).toMatchObject({ offset: 0 });
    await start(replica(2, NO_TOPICS));
    await copies(admin, 3);
    expect(await topicFolders(dataPath, 'broker-0-2')).toEqual(await topicFolders(dataPath, 'broker-0'));
    await replicas[0].broker.close();
    expect(valuesOf(await read('t', 1, { group: 'g' }))).toEqual(['new']);
    await producer.send('t', 'after the failover');
  });

  test("a running consumer reads a deleted one's successor from its start", async (context) => {
    const { start, admin, producer, subscribe } = await adminSite(context);
    await start();
    await producer.sendBatch('t', numbered(10));
    const { messages } = await subscribe('t', { from: 'latest' });
    await admin.deleteTopic('t', { execute: true });
    await admin.createTopic('t');
    await until(() => producer.sendBatch('t', numbered(15)));
    await until(() => expect(valuesOf(messages).at(-1)).toBe(14));
    expect(valuesOf(messages)).toEqual(valuesOf(numbered(15)));
  });

  test('deleting and creating under load holds up no other topic', async (context) => {
    const { start, admin, producer, read } = await adminSite(context);
    for (const id of [0, 1]) await start(replica(id, NO_TOPICS));
    await copies(admin, 2);
    let sent = 0;
    let isOver = false;
    const steady = (async () => {
      while (!isOver) {
        producer.send('doomed', Buffer.alloc(20_000)).catch(() => {});
        await producer.send('other', sent++);
      }
    })();
    for (let round = 0; round < 3; round++) {
      await admin.createTopic('doomed', { numPartitions: 3 });
      await until(async () => expect((await admin.describeTopic('doomed')).messages).toBeGreaterThan(3));
      expect(await admin.deleteTopic('doomed', { execute: true })).toMatchObject({ pending: [] });
    }
    isOver = true;
    await steady;
    expect(valuesOf(await read('other', sent))).toEqual(valuesOf(numbered(sent)));
    expect((await admin.topics()).map(({ topic }) => topic)).toEqual(['other']);
    await copies(admin, 2);
  });

  test('a pattern brings a deleted topic back when it is used, and not for an idle producer', async (context) => {
    const { start, admin, producer } = await adminSite(context);
    await start();
    for (const [round, options] of [{}, { key: 'k' }, { key: 'k' }, { partition: '0-0' }].entries()) {
      expect(await producer.send('t', 'first', options)).toMatchObject({ offset: 0 });
      await admin.deleteTopic('t', { execute: true });
      // By its answer, the producer has heard of the deletion.
      await producer.send(`other ${round}`, 'x');
      await expect(admin.describeTopic('t')).rejects.toMatchObject({ code: 'UNKNOWN_TOPIC' });
    }
  });

  test('a node that is removed by hand costs no message and no setting', async (context) => {
    const { start, admin, producer, read, zookeeper } = await adminSite(context);
    const { broker } = await start(NO_TOPICS);
    await admin.createTopic('t', { deletePolicy: 'delete,365d' });
    await producer.send('t', 'kept');
    const registry = await openRegistry(context, { zookeeper });
    await registry.remove('/topics/t');
    await broker.close();
    await start(NO_TOPICS);
    expect(await admin.describeTopic('t')).toMatchObject({ settings: { deletePolicy: 'delete,365d' } });

    await registry.remove('/topics/t');
    await until(async () => expect(await admin.createTopic('t')).toMatchObject({ messages: 1 }));
    expect(valuesOf(await read('t', 1))).toEqual(['kept']);
  });

  test('browsing finds messages by offset, time and key, as plain JSON', async (context) => {
    const { start, admin, producer } = await adminSite(context);
    await start({ topics: { t: { numPartitions: 2 }, kinds: {} } });
    await producer.sendBatch(
      't',
      numbered(30, (n) => ({ partition: '0-1', key: `k${n % 10}` })),
    );
    await sleep(5);
    const from = new Date();
    await producer.send('t', 'last', { partition: '0-0', key: 'k3' });
    const values = async (options) => valuesOf((await admin.browse('t', options)).messages);

    expect(await values({ limit: 2 })).toEqual([0, 1]);
    expect(await values({ partition: '0-1', from: 28 })).toEqual([28, 29]);
    expect(await values({ from })).toEqual(['last']);
    expect(await values({ from: 'latest', limit: 3 })).toEqual([28, 29, 'last']);
    expect(await values({ key: 'k3' })).toEqual([3, 13, 23, 'last']);
    expect(await values({ key: 'k3', from: 'latest', limit: 2 })).toEqual([23, 'last']);
    await expect(values({ partition: '0-2' })).rejects.toMatchObject({ code: 'UNKNOWN_PARTITION' });
    await expect(values({ partition: '1' })).rejects.toThrow('with their numbers in Kafka');

    await producer.sendBatch('kinds', [{ value: Buffer.from('hi') }, { value: { big: 2n ** 60n } }]);
    expect((await admin.browse('kinds')).messages).toMatchObject([
      { offset: 0, valueBase64: 'aGk=' },
      { value: { big: '1152921504606846976' }, valuePacked: expect.any(String) },
    ]);
  });
});
