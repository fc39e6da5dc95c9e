import { codecs, paths, readNode } from '@metaq/common/zookeeper';
import { describe, expect, test } from 'vitest';
import { InitProducerId } from '../../packages/broker/src/protocols/kafka/apis/init-producer-id.ts';
import { Produce } from '../../packages/broker/src/protocols/kafka/apis/produce.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { replicaSet } from '../support/embedded-set.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { errorName, kafkaBatch, openPartition, partitionOn } from '../support/kafka-data.ts';
import { openRegistry, until } from '../support/registry.ts';
import { PASSWORD, securedBroker } from '../support/secured-broker.ts';
import { TestDisk } from '../support/test-disk.ts';

const numbered = (sequence, fields = {}) => kafkaBatch([`v${sequence}`], { id: 7, sequence, ...fields });

describe.concurrent('Produce', () => {
  test('stores every batch of a producer that is not idempotent, whatever its acks and version', async (context) => {
    const started = await (await brokerSite(context)).start();
    const partition = await openPartition(context, started);
    const batch = kafkaBatch(['a', 'b']);
    expect(await partition.produce(batch, { acks: 1, version: 3 })).toBe(0);
    expect(await partition.produce(batch, { version: 8 })).toBe(2);
    partition.client.send(Produce, partition.produceRequest(batch, 0));
    expect(await partition.listOffset(-1)).toBe(6);

    // These wait to be decompressed while their connection closes.
    const leaving = partitionOn(kafkaClient(context, started.broker.kafkaPort));
    const large = kafkaBatch(['x'.repeat(500_000)], { gzip: true });
    for (let count = 0; count < 20; count++) leaving.client.send(Produce, leaving.produceRequest(large, 0));
    leaving.client.socket.end();
    await until(async () => expect(await partition.listOffset(-1)).toBe(26));
  });

  test('refuses a bad batch by name, and stores the others of its request', async (context) => {
    const started = await (await brokerSite(context)).start({ system: { maxMessageSize: 2000 } });
    const partition = await openPartition(context, started);
    const good = kafkaBatch(['good']);
    const changed = (at, byte) => Buffer.from(good).fill(byte, at, at + 1);
    const cases = [
      [changed(good.length - 2, 0), 'CORRUPT_MESSAGE'],
      [changed(16, 1), 'INVALID_RECORD'],
      [null, 'INVALID_RECORD'],
      [Buffer.concat([good, good]), 'INVALID_RECORD'],
      [kafkaBatch(['a'], { id: 1, sequence: -1 }), 'INVALID_RECORD'],
      [kafkaBatch(['x'.repeat(2001)]), 'MESSAGE_TOO_LARGE'],
      [kafkaBatch(['x'.repeat(3_000_000)], { gzip: true }), 'MESSAGE_TOO_LARGE'],
      [kafkaBatch(Array(600).fill('x'.repeat(2000))), 'MESSAGE_TOO_LARGE'],
      [good, 'NONE'],
    ];
    const partitionData = [
      ...cases.map(([records]) => ({ index: 0, records })),
      { index: 99, records: good },
    ];
    const topicData = [
      { name: 't', partitionData },
      { name: 'absent', partitionData: [{ index: 0, records: good }] },
    ];
    const { responses } = await partition.client.request(Produce, { acks: -1, topicData });
    expect(
      responses.flatMap((topic) => topic.partitionResponses.map(({ errorCode }) => errorName(errorCode))),
    ).toEqual([...cases.map(([, name]) => name), 'UNKNOWN_TOPIC_OR_PARTITION', 'UNKNOWN_TOPIC_OR_PARTITION']);
    expect(await partition.produce(good, { acks: 2 })).toBe('INVALID_REQUIRED_ACKS');
    expect(await partition.produce(good, { version: 2 })).toBe('UNSUPPORTED_VERSION');
    expect(await partition.readAll()).toEqual(['good']);

    partition.client.send(Produce, partition.produceRequest(changed(16, 1), 0));
    await partition.client.closed;
  });

  test('recognizes the last five batches after a restart, and fences an old epoch', async (context) => {
    const site = await brokerSite(context);
    const started = await site.start();
    const first = await openPartition(context, started);
    const sent = await Promise.all(
      [0, 1, 2, 3, 4, 5].map((n) => first.produce(numbered(n, { gzip: n % 2 }))),
    );
    expect(sent).toEqual([0, 1, 2, 3, 4, 5]);
    await started.broker.close();

    const partition = await openPartition(context, await site.start());
    const repeated = await Promise.all([0, 1, 5, 7].map((n) => partition.produce(numbered(n))));
    expect(repeated).toEqual(['OUT_OF_ORDER_SEQUENCE_NUMBER', 1, 5, 'OUT_OF_ORDER_SEQUENCE_NUMBER']);
    expect(await partition.produce(numbered(6, { epoch: 1 }))).toBe('OUT_OF_ORDER_SEQUENCE_NUMBER');
    expect(await partition.produce(numbered(0, { epoch: 1 }))).toBe(6);
    expect(await partition.produce(numbered(6))).toBe('INVALID_PRODUCER_EPOCH');
  });

  test("lets no batch overtake a new producer's first one, which found the disk full", async (context) => {
    const disk = new TestDisk();
    const started = await (await brokerSite(context)).start({}, { disk });
    const partition = await openPartition(context, started);
    disk.capacity = disk.usedBytes;
    expect(await partition.produce(kafkaBatch(['x'.repeat(2_000_000)]))).toBe('REQUEST_TIMED_OUT');
    expect(await partition.produce(numbered(0))).toBe('KAFKA_STORAGE_ERROR');
    expect(await partition.produce(numbered(0), { version: 3 })).toBe('NOT_LEADER_OR_FOLLOWER');
    disk.capacity = Number.POSITIVE_INFINITY;
    await until(async () => expect(await partition.produce(kafkaBatch(['other']))).toBe(1));

    expect(await partition.produce(numbered(1))).toBe('OUT_OF_ORDER_SEQUENCE_NUMBER');
    expect(await Promise.all([0, 1].map((n) => partition.produce(numbered(n))))).toEqual([2, 3]);
    // A producer that the partition has forgotten may go on from any number.
    expect(await partition.produce(numbered(50, { id: 8 }))).toBe(4);
  });

  test('reports an unknown outcome as a timeout, and the next leader stores each retry once', async (context) => {
    const disks = [new TestDisk(), new TestDisk()];
    const set = await replicaSet(context, 2, { disks, system: { minInSync: 2 } });
    const first = await openPartition(context, set.replicas[0]);
    await until(async () => expect(await first.produce(numbered(0))).toBe(0));
    const second = partitionOn(kafkaClient(context, set.replicas[1].broker.kafkaPort));
    await until(async () => expect(await second.produce(numbered(1))).toBe('NOT_LEADER_OR_FOLLOWER'));

    let release = () => {};
    const held = new Promise((resolve) => (release = resolve));
    disks[1].onChange = () => held;
    const inFlight = await Promise.all([1, 2, 3].map((n) => first.produce(numbered(n))));
    expect(inFlight).toEqual(Array(3).fill('REQUEST_TIMED_OUT'));
    expect(await first.produce(numbered(4))).toBe('NOT_ENOUGH_REPLICAS');
    await set.stop(0);
    release();
    await until(async () => expect((await set.standing()).leader).toBe(1));
    await set.start(0);
    await until(async () =>
      expect(await Promise.all([1, 2, 3, 4].map((n) => second.produce(numbered(n))))).toEqual([1, 2, 3, 4]),
    );
    expect(await second.readAll()).toEqual(['v0', 'v1', 'v2', 'v3', 'v4']);
  });

  test('sends a producer elsewhere from a drained broker, and still serves what that broker holds', async (context) => {
    const site = await brokerSite(context);
    const started = await site.start();
    const partition = await openPartition(context, started);
    await topicOn(await (await site.start({ system: { brokerId: 1 } })).connect());
    await partition.produce(kafkaBatch(['a']));
    await (await started.connect()).request('setDrain', { brokerId: 0, isDraining: true });
    await until(async () =>
      expect(await partition.produce(kafkaBatch(['b']))).toBe('NOT_LEADER_OR_FOLLOWER'),
    );
    expect((await partition.readAll())[0]).toBe('a');
  });

  test.for([false, true])(
    'stops an elastic topic from growing at the first key (compressed: %s)',
    async (gzip, context) => {
      const site = await brokerSite(context);
      const partition = await openPartition(context, await site.start());
      const registry = await openRegistry(context, { zookeeper: site.zookeeper });
      const numbering = async () =>
        (await readNode(registry, paths.topic('t'), codecs.topic)).value.numbering;
      const before = await numbering();
      await partition.produce(kafkaBatch(['a'], { gzip }));
      expect(await numbering()).toEqual(before);
      await partition.produce(kafkaBatch(['b', { key: 'k', value: 'c' }], { gzip }));
      await until(async () => expect(await numbering()).not.toEqual(before));
    },
  );

  test('needs the rights that the native port needs, and tells nobody else whether a topic exists', async (context) => {
    const users = { writer: { publish: 't' }, reader: { subscribe: 't' }, root: { admin: true } };
    const site = await securedBroker(context, { users });
    site.settings.system.kafkaPort = 0;
    await site.restart();
    await topicOn(await site.connect('root'));
    const as = async (user, topic?) => {
      const client = kafkaClient(context, site.broker.kafkaPort);
      await client.logIn(user, PASSWORD);
      return partitionOn(client, topic);
    };
    const [writer, reader, root] = await Promise.all(['writer', 'reader', 'root'].map((user) => as(user)));
    await root.ready();
    const refused = 'TOPIC_AUTHORIZATION_FAILED';
    expect(await writer.produce(numbered(0))).toBe(0);
    expect(await reader.produce(numbered(0))).toBe(refused);
    expect(await (await as('writer', 'absent')).produce(numbered(0))).toBe(refused);
    expect((await reader.fetch(0)).values).toEqual(['v0']);
    expect([(await writer.fetch(0)).error, await writer.listOffset(-1)]).toEqual([refused, refused]);
    expect([await writer.deleteBefore(1), await reader.deleteBefore(1)]).toEqual([refused, refused]);
    expect(await root.deleteBefore(1)).toBe(1);
  });
});

test.concurrent('producer ids do not repeat across brokers, or after ZooKeeper has lost its counter', async (context) => {
  const site = await brokerSite(context);
  const idsFrom = async ({ broker }) => {
    const client = kafkaClient(context, broker.kafkaPort);
    const replies = await Promise.all(
      [0, 3, 5].map((version) => client.request(InitProducerId, {}, version)),
    );
    expect(replies).toMatchObject(Array(3).fill({ errorCode: 0, producerEpoch: 0 }));
    return replies.map(({ producerId }) => producerId);
  };
  const brokers = [await site.start(), await site.start({ system: { brokerId: 1 } })];
  const ids = (await Promise.all(brokers.map(idsFrom))).flat();
  const { errorCode } = await kafkaClient(context, brokers[0].broker.kafkaPort).request(InitProducerId, {
    transactionalId: 'x',
  });
  expect(errorName(errorCode)).toBe('UNSUPPORTED_VERSION');

  await brokers[0].broker.close();
  await (await openRegistry(context, { zookeeper: site.zookeeper })).remove(paths.producerIds);
  ids.push(...(await idsFrom(await site.start())));
  expect(new Set(ids).size).toBe(9);
});
