/** Seeded messages of every kind go through each thing that copies or shows a message, and must come out unchanged. */
import { type Admin, createAdmin, startMirror } from '@metaq/admin';
import { createConsumer, NonRetriableError } from '@metaq/consumer';
import { createProducer, type Producer } from '@metaq/producer';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { runCommand } from '../support/command.ts';
import { type HttpBroker, httpBroker } from '../support/http.ts';
import { until } from '../support/registry.ts';

const SEED = 16;
const COUNT = 120;

const bytes = fc.uint8Array({ maxLength: 40 }).map((array) => Buffer.from(array));
const text = fc.oneof(fc.string({ unit: 'grapheme' }), fc.constantFrom('', '\uFFFD', '\uFEFFa', 'a\nb'));
const json = fc.oneof(
  text,
  fc.constantFrom(null, true, 1.5, 2n ** 62n, -(2n ** 70n)),
  fc.record(
    { name: text, lines: fc.array(fc.integer()), id: fc.constant(2n ** 60n) },
    { noNullPrototype: true, requiredKeys: [] },
  ),
);
const content = fc.oneof(
  fc.record({ value: fc.oneof(bytes, json, fc.constant({ at: new Date(5), raw: Buffer.from([255]) })) }),
  fc.record({ value: json, encoding: fc.constant('json') }),
  fc.constant({ value: null, isTombstone: true }),
);
const headerName = fc.constantFrom('a', 'b', '', '10', '2', '__proto__', '名');
const fields = fc.record(
  {
    key: fc.oneof(text, bytes),
    tag: fc.constantFrom('red', '蓝'),
    headers: fc.oneof(
      fc.array(fc.tuple(headerName, fc.oneof(text, bytes, fc.constant(null))), { maxLength: 5 }),
      fc.dictionary(headerName, fc.oneof(text, bytes)),
    ),
    createdAt: fc.integer({ min: 0, max: 2 ** 42 }),
  },
  { requiredKeys: ['createdAt'] },
);
const MESSAGES = fc
  .sample(fc.tuple(content, fields), { seed: SEED, numRuns: COUNT })
  .map(([content, fields], index) => ({ id: `m${String(index).padStart(3, '0')}`, ...content, ...fields }));

/** What a consumer must see, worked out from what was sent alone. */
const EXPECTED = MESSAGES.map(({ id, value, key, tag, headers = [], createdAt, isTombstone = false }) => {
  const list = Array.isArray(headers) ? headers : Object.entries(headers);
  return {
    ...{ id, value, tag, createdAt, isTombstone },
    key: key?.toString(),
    keyBytes: key === undefined ? undefined : Buffer.from(key),
    headers: Object.fromEntries(list.map(([name, value]) => [name, value?.toString() ?? ''])),
    headerList: list.map(([name, value]) => [name, value === null ? null : Buffer.from(value)]),
  };
});

const contentOf = ({ topic, partition, offset, timestamp, ...content }) => content;
const sorted = (messages) => messages.map(contentOf).sort((a, b) => a.id.localeCompare(b.id));

let site: HttpBroker;
let producer: Producer;
let admin: Admin;
/** The messages as a consumer of the topic `source` gets them, with their stored bytes. */
let originals: object[];

async function read(topic, { options } = site) {
  await using consumer = await createConsumer(options);
  const messages = [];
  for await (const message of consumer.messages(topic)) if (messages.push(message) === COUNT) break;
  return sorted(messages);
}

/** Publishes messages as HTTP gave them, which must store what was stored before. */
async function expectPublishedWhole(topic, given) {
  const messages = given.map(({ receipt, attempt, ...message }) => contentOf(message));
  expect((await site.publish(topic, messages)).status).toBe(200);
  expect(await read(topic)).toEqual(originals);
}

beforeAll(async () => {
  site = await httpBroker({ system: { numPartitions: 2 } });
  [producer, admin] = await Promise.all([createProducer(site.options), createAdmin(site.options)]);
  await producer.sendBatch('source', MESSAGES);
  originals = await read('source');
});

afterAll(async () => {
  await Promise.all([producer?.close(), admin?.close()]);
  await site?.close();
});

describe.concurrent(`the messages of seed ${SEED} come unchanged through`, () => {
  test('a send', () => {
    expect(originals.map(({ bytes, ...content }) => content)).toEqual(EXPECTED);
  });

  test.for(['lz4', 'gzip'])('%s', async (compression) => {
    await using packer = await createProducer({ ...site.options, compression });
    await packer.sendBatch(compression, MESSAGES);
    expect(await read(compression)).toEqual(originals);
  });

  test('a selector, which sees keys and headers as text', async () => {
    const seen = [];
    const selector = (_, partitions, { id, key, headers = {} }) => {
      seen.push({ id, key, headers });
      return partitions[0];
    };
    await using chooser = await createProducer({ ...site.options, selector });
    await chooser.sendBatch('selected', MESSAGES);
    expect(await read('selected')).toEqual(originals);
    expect(seen).toEqual(EXPECTED.map(({ id, key, headers }) => ({ id, key, headers })));
  });

  test('a transaction', async () => {
    await producer.transaction((tx) => {
      for (const { value, ...options } of MESSAGES) tx.send('committed', value, options);
    });
    expect(await read('committed')).toEqual(originals);
  });

  test('a delay', async () => {
    await producer.sendBatch(
      'delayed',
      MESSAGES.map((message, index) => ({ ...message, delayMs: 50 + index })),
    );
    expect(await read('delayed')).toEqual(originals);
  });

  test('retries, dead letters and a redrive', async () => {
    await using consumer = await createConsumer({ ...site.options, group: 'failing' });
    const [retried, redriven] = [[], []];
    const handle = (message, { attempt, isRedriven }) => {
      if (isRedriven) return void redriven.push(message);
      if (attempt === 1) throw new Error('Not yet.');
      retried.push(message);
      throw new NonRetriableError('Never.');
    };
    await consumer.subscribe('source', handle, {
      concurrency: 50,
      retry: { backoffMs: 0 },
      circuitBreaker: false,
    });
    const isOwn = ([name]) => !name.startsWith('metaq-');
    const letters = (await read('failing.dead-letters')).map((letter) => ({
      ...letter,
      headers: Object.fromEntries(Object.entries(letter.headers).filter(isOwn)),
      headerList: letter.headerList.filter(isOwn),
    }));
    expect(letters).toEqual(originals);
    expect(sorted(retried)).toEqual(originals);
    await admin.redriveGroup('failing', { execute: true });
    await until(() => expect(redriven).toHaveLength(COUNT));
    expect(sorted(redriven)).toEqual(originals);
  });

  test('a mirror', async ({ onTestFinished }) => {
    const target = await httpBroker();
    onTestFinished(() => target.close());
    await using _mirror = await startMirror({
      source: site.options,
      target: target.options,
      topics: ['source'],
    });
    expect(await read('source', target)).toEqual(originals);
  });

  test('receiving and publishing over HTTP', async () => {
    const received = [];
    while (received.length < COUNT) {
      const { body } = await site.group('http', 'receive', { topic: 'source', maxMessages: COUNT });
      await site.group('http', 'ack', { receipts: body.messages.map(({ receipt }) => receipt) });
      received.push(...body.messages);
    }
    // JSON.parse has rounded the large integers in `value`, so those are sent as `valuePacked` alone.
    await expectPublishedWhole('received', received.map(exactly));
  });

  test('following over HTTP', async () => {
    const stream = await site.follow('/v1/topics/source/events?from=earliest');
    const [, ...events] = await stream.take(1 + COUNT);
    stream.close();
    await expectPublishedWhole(
      'followed',
      events.map(({ data }) => exactly(data)),
    );
  });

  test('browsing', async () => {
    const { body } = await site.call('GET', `/v1/topics/source/messages?limit=${COUNT}`);
    expect(body.messages).toEqual((await admin.browse('source', { limit: COUNT })).messages);
    await expectPublishedWhole('browsed', body.messages);
  });

  test('consume --json and produce --json', async () => {
    const flags = ['--json', '--zookeeper', site.options.zookeeper];
    const { stdout } = await runCommand(['consume', 'source', '--max', String(COUNT), ...flags]);
    expect(await runCommand(['produce', 'piped', ...flags], { input: stdout })).toMatchObject({ status: 0 });
    expect(await read('piped')).toEqual(originals);
  });
});

function exactly(message) {
  return message.valuePacked === undefined ? message : { ...message, value: undefined };
}
