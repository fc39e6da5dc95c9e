import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { describe, expect, test } from 'vitest';
import { Fetch } from '../../packages/broker/src/protocols/kafka/apis/fetch.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { CLIENTS, type Unsupported } from './clients.ts';
import { type DriverSettings, until } from './driver.ts';
import { KEYS, PARTITIONS, Scene } from './scene.ts';
import { useCluster } from './target.ts';

/** These are in the order of their numbers in a batch's attributes. */
const CODECS = ['none', 'gzip', 'snappy', 'lz4', 'zstd'];

/** How a driver asks for each feature that is not offered, and what its client's error must say. */
const REFUSALS: Record<Unsupported, [string, DriverSettings, RegExp]> = {
  transactions: [
    'transact',
    {},
    /metaq does not support Kafka's transactions|UnsupportedVersionError|version of API is not supported/,
  ],
  'KIP-848 groups': [
    'consume',
    { GROUP_PROTOCOL: 'consumer' },
    /does not support CONSUMER_GROUP_HEARTBEAT|Unsupported API ConsumerGroupHeartbeat|API version not supported/,
  ],
  'share groups': [
    'share',
    {},
    /does not support the share group protocol|broker is too old|API version not supported/,
  ],
};

const open = useCluster({ brokers: 2, replicas: 2 });
const secured = useCluster({ brokers: 2, secure: true });

/** A client that misreads the broker's versions stops compressing without a word, so the batches themselves are read. */
async function storedCodecs(context, topic: string) {
  const partitions = PARTITIONS.map((partition) => ({
    partition,
    fetchOffset: 0,
    partitionMaxBytes: 2 ** 20,
  }));
  const request = { maxWaitMs: 0, minBytes: 0, topics: [{ topic, partitions }] };
  const codecs = [];
  for (const { kafkaPort } of open.cluster.brokers) {
    const { responses } = await kafkaClient(context, kafkaPort).request(Fetch, request, 12);
    for (const { records } of responses[0].partitions) {
      for (let at = 0; at < records?.length; at += 12 + records.readInt32BE(at + 8))
        codecs.push(CODECS[records.readInt16BE(at + 21) & 7]);
    }
  }
  return codecs;
}

async function sendNatively(scene: Scene, compression: 'none' | 'gzip' | 'lz4') {
  await using producer = await createProducer({ ...open.cluster.clientOptions, compression });
  const fields = scene.nextMessages().map((message) => message.split(','));
  await Promise.all(
    fields.map(([key, value, trace]) => producer.send(scene.topic, value, { key, headers: { trace } })),
  );
}

async function shareAndResume(scene: Scene) {
  const producer = scene.start('produce');
  const deliver = async (...members: Driver[]) => {
    await producer.send(scene.nextMessages());
    await scene.received(...members);
  };
  const first = scene.join();
  await deliver(first);

  const second = scene.join();
  await scene.shared(first, second);
  await deliver(first, second);
  expect(second.received.length).toBeGreaterThan(0);
  expect(first.received.length).toBeGreaterThan(KEYS.length);

  await first.finish();
  await scene.shared(second);
  await deliver(second);
  await second.finish();

  await producer.send(scene.nextMessages());
  await producer.finish();
  const resumed = scene.join();
  await scene.received(resumed);
  await resumed.finish();
  expect(resumed.received).toHaveLength(KEYS.length);
}

describe.for(CLIENTS)('$name', { concurrent: true }, (client) => {
  test('produces, shares a group through a rebalance, commits and resumes', async (context) => {
    await shareAndResume(await Scene.create(client, open.connection, context));
  });

  test('does the same with TLS and a login', async (context) => {
    await shareAndResume(await Scene.create(client, secured.connection, context));
  });

  test('gives up only the partitions that move, as a cooperative member', async (context) => {
    const scene = await Scene.create(client, open.connection, context);
    const producer = scene.start('produce');
    const first = scene.join({ COOPERATIVE: 'yes' });
    await producer.send(scene.nextMessages());
    await scene.received(first);
    const second = scene.join({ COOPERATIVE: 'yes' });
    await scene.shared(first, second);
    await producer.send(scene.nextMessages());
    await scene.received(first, second);
    expect(first.revoked.toSorted()).toEqual([...second.partitions].sort());
  });

  test('restarts without a rebalance, as a static member', async (context) => {
    const scene = await Scene.create(client, open.connection, context);
    const producer = scene.start('produce');
    const staying = scene.join({ INSTANCE_ID: 'staying' });
    await scene.shared(staying);
    const leaving = scene.join({ INSTANCE_ID: 'restarting' });
    await scene.shared(staying, leaving);
    const revoked = [...staying.revoked];
    await producer.send(scene.nextMessages());
    await scene.received(staying, leaving);
    await leaving.finish();

    const restarted = scene.join({ INSTANCE_ID: 'restarting' });
    await producer.send(scene.nextMessages());
    await scene.received(staying, restarted);
    await scene.shared(staying, restarted);
    expect(staying.revoked).toEqual(revoked);
  });

  test("writes each codec, and shares a topic with metaq's own clients", async (context) => {
    const scene = await Scene.create(client, open.connection, context);
    for (const CODEC of CODECS.slice(1)) {
      const producer = scene.start('produce', { CODEC });
      await producer.send(scene.nextMessages());
      await producer.finish();
    }
    expect(await storedCodecs(context, scene.topic)).toEqual(expect.arrayContaining(CODECS.slice(1)));
    for (const compression of ['none', 'gzip', 'lz4'] as const) await sendNatively(scene, compression);
    await scene.received(scene.join());

    const received = [];
    await using consumer = await createConsumer(open.cluster.clientOptions);
    await consumer.subscribe(scene.topic, ({ key, value, headers }) => {
      received.push([key, value, headers.trace].join());
    });
    await until([], () => expect(received.toSorted()).toEqual(scene.sent.toSorted()));
  });

  // A client that retried instead would end with a timeout, or not at all.
  test.for(client.asksFor)('is refused %s at once', async (feature, context) => {
    const [command, settings, error] = REFUSALS[feature];
    const driver = (await Scene.create(client, open.connection, context)).start(command, settings);
    expect(await driver.ended).toBe(1);
    expect(driver.stderr).toMatch(error);
    expect(driver.stderr).not.toMatch(/timed.out|Timeout(Exception|Error)/i);
  });
});

test("metaq's producer and Java's give a key the same partition", async (context) => {
  const scene = await Scene.create(CLIENTS[0], open.connection, context);
  await scene.start('produce').send(scene.nextMessages());
  await sendNatively(scene, 'none');
  const member = scene.join();
  await scene.received(member);
  const placements = member.received.map(({ partition, message }) => `${message.split(',')[0]} ${partition}`);
  expect(new Set(placements).size).toBe(KEYS.length);
});
