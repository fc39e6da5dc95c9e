import { type Admin, createAdmin } from '@metaq/admin';
import { createConsumer } from '@metaq/consumer';
import { createProducer, type Producer } from '@metaq/producer';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { runCommand } from '../support/command.ts';
import { type HttpBroker, httpBroker } from '../support/http.ts';
import { outcomeOf } from '../support/producers.ts';
import { until } from '../support/registry.ts';

let site: HttpBroker;
let producer: Producer;
let admin: Admin;

beforeAll(async () => {
  site = await httpBroker({ system: { numPartitions: 1 } });
  producer = await createProducer({ ...site.options, encoding: 'json' });
  admin = await createAdmin(site.options);
});

afterAll(async () => {
  await Promise.all([producer?.close(), admin?.close()]);
  await site?.close();
});

async function read(topic, count, options?) {
  await using consumer = await createConsumer(site.options);
  const messages = [];
  for await (const message of consumer.messages(topic, options)) if (messages.push(message) === count) break;
  return messages;
}

const textsOf = (messages) => messages.map(({ bytes }) => bytes.toString());
const valuesOf = (messages) => messages.map(({ value }) => value);
const sendValues = (topic, values) =>
  producer.sendBatch(
    topic,
    values.map((value) => ({ value })),
  );
const metaq = (args, input?) => runCommand([...args, '--zookeeper', site.options.zookeeper], { input });

describe.concurrent("the encoding 'json'", () => {
  test('stores JSON text by every way of sending, which consumers decode without being told', async () => {
    const order = {
      id: 2n ** 60n,
      at: new Date(0),
      raw: Uint8Array.of(255),
      gone: undefined,
      list: [1, undefined],
    };
    await sendValues('sent', [order, 'text', null, Buffer.from('{"as": "it is"}')]);
    await producer.send('sent', 'text', { encoding: 'msgpack' });
    await producer.transaction((tx) => void tx.send('sent', [1]));
    await producer.send('sent', [2], { delayMs: 1 });
    const messages = await read('sent', 7);
    expect(textsOf(messages)).toEqual([
      '{"id":1152921504606846976,"at":"1970-01-01T00:00:00.000Z","raw":"/w==","list":[1,null]}',
      ...['"text"', 'null', '{"as": "it is"}', 'text', '[1]', '[2]'],
    ]);
    expect(valuesOf(messages)).toEqual([
      { id: 2n ** 60n, at: '1970-01-01T00:00:00.000Z', raw: '/w==', list: [1, null] },
      ...['text', null, Buffer.from('{"as": "it is"}'), 'text', [1], [2]],
    ]);
  });

  test('refuses a value that would lose data', async () => {
    expect(await outcomeOf(producer.send('refused', { tags: new Set() }))).toMatchObject({
      code: 'INVALID_VALUE',
      outcome: 'not-written',
      message: expect.stringContaining('value.tags'),
    });
  });

  test('on a subscription parses text and bytes, and still reads MessagePack and tombstones', async () => {
    const texts = ['\uFEFF{\n "n": 9007199254740993 }', '0.10000000000000001', '{"__proto__":1}'];
    await sendValues(
      'foreign',
      texts.map((text) => Buffer.from(text)),
    );
    await producer.send('foreign', '[1]', { encoding: 'msgpack' });
    await producer.send('foreign', new Date(5), { encoding: 'msgpack' });
    await producer.delete('foreign', 'k');
    expect(valuesOf(await read('foreign', 6, { encoding: 'json' }))).toEqual([
      ...[{ n: 9007199254740993n }, 0.1, JSON.parse('{"__proto__":1}')],
      ...[[1], new Date(5), null],
    ]);
  });

  test('makes a dead letter of what is not JSON at once, with its bytes, and a redrive is parsed too', async () => {
    const values = [
      Buffer.from('{"a": '),
      Buffer.from([34, 255, 34]),
      Buffer.alloc(0),
      Buffer.from('{ "late": 1 }'),
    ];
    await sendValues('mixed', values);
    await using consumer = await createConsumer({ ...site.options, group: 'strict' });
    const handled = [];
    const handle = ({ value }, { isRedriven }) => {
      if (!isRedriven) throw new Error('Later.');
      handled.push(value);
    };
    await consumer.subscribe('mixed', handle, { encoding: 'json', retry: { attempts: 2, backoffMs: 0 } });
    const letters = await read('strict.dead-letters', 4);
    expect(valuesOf(letters)).toEqual(values);
    expect(letters.map(({ headers }) => headers['metaq-attempts'])).toEqual(['1', '1', '1', '2']);
    expect(letters[0].headers['metaq-error']).toMatch(/offset 0 .* cannot be decoded. It is not JSON/);
    await admin.redriveGroup('strict', { execute: true });
    await until(() => expect(handled).toEqual([{ late: 1 }]));
  });

  test('over HTTP stores JSON text, and marks the values that it could parse', async () => {
    await site.publish('web', [
      { value: { a: 1 }, encoding: 'json' },
      { valueBase64: btoa('{"b": 2}') },
      { valueBase64: btoa('{') },
      { value: 'plain' },
    ]);
    expect(textsOf(await read('web', 1))).toEqual(['{"a":1}']);
    const shown = (messages) =>
      messages.map(({ encoding, value, valueBase64 }) => ({ encoding, value, valueBase64 }));
    const expected = [
      { encoding: 'json', value: { a: 1 } },
      { encoding: 'json', value: { b: 2 } },
      { valueBase64: btoa('{') },
      { value: 'plain' },
    ];
    const stream = await site.follow('/v1/topics/web/events?from=earliest&encoding=json');
    const [, ...events] = await stream.take(5);
    stream.close();
    expect(shown(events.map(({ data }) => data))).toEqual(expected);
    expect(shown(await site.take('web', 4, { topic: 'web', encoding: 'json' }))).toEqual(expected);
    expect(shown((await site.call('GET', '/v1/topics/web/messages?encoding=json')).body.messages)).toEqual(
      expected,
    );
  });

  test('on the command line takes a value from each line, and prints one on each', async () => {
    const produced = await metaq(
      ['produce', 'lines', '--encoding', 'json'],
      '{"n": 9007199254740993}\nnot JSON\n"a"\n',
    );
    expect(produced).toMatchObject({ status: 1, stderr: expect.stringContaining('line 2 was not sent') });
    await producer.send('lines', Buffer.from('[\n  1\n]'));
    await producer.delete('lines', Buffer.from([255]));
    const { stdout } = await metaq(['consume', 'lines', '--encoding', 'json', '--max', '4']);
    expect(stdout).toBe('{"n":9007199254740993}\n"a"\n[1]\nnull\n');
    const table = (await metaq(['topics', 'browse', 'lines'])).stdout;
    expect(table).toMatch(/\[.+1.+\]\n.*base64:\/w== +\(tombstone\)/);
  });
});

test('a tombstone in a transaction is stored with the commit, and one without a key fails the transaction', async () => {
  const key = Buffer.of(0, 255);
  const aborted = producer.transaction(async (tx) => {
    await tx.delete('deleted', 'aborted');
    await tx.delete('deleted', undefined).catch(() => {});
  });
  await expect(aborted).rejects.toThrow('key');
  await producer.transaction(async (tx) => {
    await tx.send('deleted', null, { key });
    await tx.delete('deleted', key, { headers: { by: 'ann' }, createdAt: 5 });
  });
  expect(await read('deleted', 2)).toMatchObject([
    { offset: 0, keyBytes: key, value: null, isTombstone: false },
    { offset: 1, keyBytes: key, value: null, isTombstone: true, headers: { by: 'ann' }, createdAt: 5 },
  ]);
});
