import { createAdmin } from '@metaq/admin';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { openConsumer } from '../support/consumers.ts';
import { openProducer, outcomeOf } from '../support/producers.ts';
import { until } from '../support/registry.ts';
import { watchTopics } from '../support/staging.ts';

let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster({ settings: { system: { numPartitions: 8 } } });
});
afterAll(() => cluster.close());

class OrderDto {
  constructor(id) {
    this.id = id;
  }
}

class Options {
  constructor(fields) {
    Object.assign(this, fields);
  }
}

const HALF = 'ok 🎉'.slice(0, 4);
const OBJECT_ID = { toJSON: () => '507f1f77' };
const NO_FIELDS = { key: undefined, tag: undefined, headers: {} };

/** A value, its options, and what a consumer gets. */
const MESSAGES = [
  [new OrderDto(7), undefined, { value: { id: 7 } }],
  [{ link: new URL('https://example.com/') }, null, { value: { link: 'https://example.com/' } }],
  [{ text: HALF }, {}, { value: { text: 'ok \ufffd' } }],
  [{ csv: `\ufeff${'a,b\n'.repeat(50)}` }, {}, {}],
  [
    HALF,
    { key: HALF, id: HALF, headers: { [HALF]: HALF } },
    { value: 'ok \ufffd', key: 'ok \ufffd', id: 'ok \ufffd', headers: { 'ok \ufffd': 'ok \ufffd' } },
  ],
  [1, { headers: { requestId: undefined, user: null, empty: '' } }, { headers: { empty: '' } }],
  [
    1,
    { headers: { n: 0, big: 1n, is: false, at: new Date(0), bytes: Buffer.from('é') } },
    { headers: { n: '0', big: '1', is: 'false', at: '1970-01-01T00:00:00.000Z', bytes: 'é' } },
  ],
  [1, { key: 42, tag: 0, id: 7n }, { key: '42', tag: '0', id: '7' }],
  [1, { key: OBJECT_ID }, { key: '507f1f77' }],
  [1, { key: Buffer.from('k') }, { key: 'k' }],
  [1, { key: null, tag: null, id: null, headers: null, partition: null, signal: null, deliverAt: null }, {}],
  [1, { key: '', tag: '', id: '', partition: '', deliverAt: '' }, { key: '' }],
  [1, new Options({ key: 1, headers: new Options({ a: 2 }) }), { key: '1', headers: { a: '2' } }],
];

const WAYS = {
  send: (producer, topic, value, options) => producer.send(topic, value, options),
  sendBatch: (producer, topic, value, options) =>
    producer.sendBatch(topic, [new Options({ ...options, value })]).then(
      ([result]) => result,
      ({ results }) => Promise.reject(results[0]),
    ),
  transaction: (producer, topic, value, options) =>
    producer.transaction((tx) => tx.send(topic, value, options)),
  delay: (producer, topic, value, options) => producer.send(topic, value, { ...options, delayMs: 1 }),
};

describe.concurrent.each(Object.entries(WAYS))('by %s', (topic, send) => {
  test('values and options arrive as they were meant', async (context) => {
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
    const watch = await watchTopics(context, cluster.zookeeper, topic);
    // The first round is held until the topic is found, and the second is routed at once.
    for (const round of [1, 2]) {
      const sent = await Promise.all(
        MESSAGES.map(([value, options]) => send(producer, topic, value, options)),
      );
      await watch.reaches(round * MESSAGES.length);
      for (const [index, [value, , expected]] of MESSAGES.entries()) {
        const { id, partition } = sent[index];
        const seen = watch.seen.find((message) => message.id === id);
        const fields = { id, partition, value, ...NO_FIELDS, ...expected };
        expect(Object.fromEntries(Object.keys(fields).map((name) => [name, seen?.[name]]))).toEqual(fields);
      }
    }
  });

  test('a key goes where its text goes', async (context) => {
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
    const partitionOf = async (key) => (await send(producer, 'keys', 1, { key })).partition;
    for (const key of [0, 42, 2n ** 64n, HALF, `a${HALF}`, `b${HALF}`])
      expect(await partitionOf(key)).toBe(await partitionOf(String(key).toWellFormed()));
  });

  test.for([
    [new OrderDto(new Map()), {}, 'value.id is an instance of Map. Send Object.fromEntries(map)'],
    [1, { key: Number.NaN }, 'The key must be a string or a finite number, not NaN.'],
    [1, { key: { id: 1 } }, 'The key must be a string or a number, not an object. Pass JSON.stringify'],
    [1, { id: Buffer.of(0xff) }, "need toString('hex')"],
    [1, { headers: [['a']] }, 'must be [name, value]'],
    [1, { createdAt: -1 }, 'createdAt must be a whole number of milliseconds since 1970'],
    [1, { encoding: 'avro' }, "'msgpack' or 'json'"],
    [1, { isTombstone: true }, 'A tombstone has no value.'],
    [1, { headers: new Headers() }, 'Pass Object.fromEntries(headers).'],
    [1, { headers: { cookies: ['a'] } }, 'The header "cookies" must be a string or a number'],
  ])('what has no obvious meaning is refused, case %#', async ([value, options, text], context) => {
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
    expect(await outcomeOf(send(producer, 'refused', value, options))).toMatchObject({
      outcome: 'not-written',
      message: expect.stringContaining(text),
    });
  });
});

test('a selector sees the options as they were read', async (context) => {
  const seen = [];
  const selector = (_, [first], message) => seen.push(message) && first;
  const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper, selector });
  await producer.send('selected', 1, { key: 42, partition: null, headers: { a: 1, b: undefined } });
  expect(seen).toStrictEqual([{ key: '42', headers: { a: '1' }, value: 1 }]);
});

test('a computed delay is taken, and an empty one is none', async (context) => {
  const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
  const watch = await watchTopics(context, cluster.zookeeper, 'computed');
  const inAnHour = new Date(Date.now() + 3_600_000);
  const later = [
    { delayMs: '3600000' },
    { delayMs: 3_600_000n },
    { deliverAt: inAnHour.toISOString() },
    { deliverAt: String(+inAnHour) },
    { deliverAt: { toJSON: () => inAnHour.toISOString() }, delayMs: null },
  ];
  const soon = [{ delayMs: -250 }, { delayMs: 0.5 }, { delayMs: '5' }, { deliverAt: 0 }];
  for (const options of [...later, ...soon])
    await producer.send('computed', soon.includes(options), { ...options, key: 'k' });
  await watch.reaches(soon.length);
  expect(await watch.settled(producer)).toEqual(soon.map(() => true));
  for (const delayMs of [null, ''])
    expect(await producer.send('computed', 1, { delayMs })).toHaveProperty('offset');
});

test('a pattern is refused and makes no topic, unless a topic has that very name', async (context) => {
  const { consumer } = await openConsumer(context, { zookeeper: cluster.zookeeper });
  const refusal = { code: 'INVALID_NAME', message: expect.stringContaining('Subscribe to a list of names') };
  for (const pattern of ['shop.*', '*', 'shop.#', 'shop.>', 'shop/+/orders', '^shop', /shop/]) {
    await expect(consumer.subscribe(pattern, () => {})).rejects.toMatchObject(refusal);
    await expect(async () => consumer.messages(pattern).next()).rejects.toMatchObject(refusal);
  }
  await using admin = await createAdmin({ zookeeper: cluster.zookeeper });
  expect(JSON.stringify(await admin.topics())).not.toContain('shop');

  const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
  await producer.send('5*', 1);
  await consumer.subscribe(new Set(['5*', 'c#', 'c++']), () => {});
});

test('every client takes options from the environment, and empty ones', async (context) => {
  const shared = {
    zookeeper: cluster.zookeeper,
    sessionTimeoutMs: '20000',
    auth: null,
    tls: 'false',
    logger: null,
  };
  const { producer } = await openProducer(context, {
    ...shared,
    deliveryTimeoutMs: '60000',
    compression: '',
    brokers: '',
  });
  const partition = '0-0';
  await producer.transaction((tx) => tx.send('loose', 'a', { partition, key: 7, tag: 1 }), {
    id: 42,
    timeoutMs: 100_000 / 3,
  });
  const direct = await openProducer(context, {
    brokers: `127.0.0.1:${cluster.brokers[0].port}`,
    zookeeper: '',
  });
  await direct.producer.sendBatch('loose', [
    { value: 'b', partition, tag: 2 },
    { value: 'c', partition, tag: 1 },
  ]);

  const { consumer } = await openConsumer(context, {
    ...shared,
    group: 'loose',
    consumerId: 3,
    from: null,
    broadcast: 'false',
    strategy: '',
  });
  const seen = [];
  await consumer.subscribeBatches('loose', (batch) => void seen.push(batch.map(({ value }) => value)), {
    maxMessages: '1',
    concurrency: 0.5,
    retry: { attempts: Number.POSITIVE_INFINITY, backoffMs: null },
    deadLetter: '',
    handlerTimeoutMs: null,
    tags: new Set([1]),
  });
  await until(() => expect(seen).toEqual([['a'], ['c']]));
  await consumer.seek('loose', partition, '2');
  await until(() => expect(seen).toEqual([['a'], ['c'], ['c']]));
  await consumer.close({ timeoutMs: null });

  await using admin = await createAdmin(shared);
  const { messages } = await admin.browse('loose', { key: 7, limit: '5', cursor: '', partition: null });
  expect(messages.map(({ value }) => value)).toEqual(['a']);
  expect(
    await admin.resetGroup('loose', { to: 0n, topic: 'loose', partition, execute: 'false' }),
  ).toMatchObject({ executed: false, moves: [{ to: 0 }] });
  expect(await admin.deleteTopic('loose', { execute: 'false' })).toMatchObject({ executed: false });
  for (const topic of ['', null])
    await expect(admin.resetGroup('loose', { to: 'latest', topic })).rejects.toThrow('option topic');
});
