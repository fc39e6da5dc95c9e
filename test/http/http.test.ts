import { setTimeout as sleep } from 'node:timers/promises';
import { MetaqError } from '@metaq/common/protocol';
import { unpackValue } from '@metaq/common/records';
import { createConsumer } from '@metaq/consumer';
import { createProducer, type Producer } from '@metaq/producer';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { HostedTopicSync } from '../../packages/broker/src/topics/hosted-topic-sync.ts';
import { numbered, valuesOf } from '../support/admin.ts';
import { type HttpBroker, httpBroker, receiptsOf, refusalOf } from '../support/http.ts';
import { until } from '../support/registry.ts';

let site: HttpBroker;
let producer: Producer;
beforeAll(async () => {
  const topics = { 'wide*': { numPartitions: 4 }, 't*': {}, closed: { acceptSubscribe: false } };
  site = await httpBroker({ topics, system: { maxMessageSize: 100_000 } });
  producer = await createProducer(site.options);
});
afterAll(async () => {
  await producer.close();
  await site.close();
  expect(site.errors).toEqual([]);
});

async function consume(context, topic, options) {
  const consumer = await createConsumer({ ...site.options, ...options });
  context.onTestFinished(() => consumer.close());
  const messages = [];
  await consumer.subscribe(topic, (message) => void messages.push({ ...message }));
  return messages;
}

describe.concurrent('publish', () => {
  test('a consumer gets each field and each number as it was written', async (context) => {
    const topic = 't/ü %?#';
    const { status, body } = await site.call(
      'POST',
      `/v1/topics/${encodeURIComponent(topic)}/messages`,
      `{"messages": [
        {"value": {"id": 9007199254740993, "zero": -0.0, "sum": 0.30000000000000004}, "key": "k", "tag": "a", "headers": {"h": "v"}, "id": "own"},
        {"valueBase64": "AP8=", "value": null, "key": null}, {"value": null, "valueBase64": null}, {"value": "text"},
        {"value": "later", "delayMs": 200}, {"value": "long due", "deliverAt": "2020-01-01T00:00Z"}]}`,
    );
    expect(status).toBe(200);
    expect(body.results.map(({ offset }) => offset === undefined)).toEqual([
      false,
      false,
      false,
      false,
      true,
      true,
    ]);
    const messages = await consume(context, topic);
    await until(() => expect(messages).toHaveLength(6));
    const placed = body.results.map((result) => messages.find(({ id }) => id === result.id));
    expect(placed[0]).toMatchObject({
      ...body.results[0],
      id: 'own',
      key: 'k',
      tag: 'a',
      headers: { h: 'v' },
    });
    expect(valuesOf(placed)).toEqual([
      { id: 9007199254740993n, zero: -0, sum: 0.1 + 0.2 },
      Buffer.from([0, 255]),
      ...[null, 'text', 'later', 'long due'],
    ]);
  });

  test('a byte-order mark before the body is passed over', async (context) => {
    await site.call('POST', '/v1/topics/t-marked/messages', '\uFEFF{"messages": [{"value": "\uFEFF"}]}');
    const messages = await consume(context, 't-marked');
    await until(() => expect(valuesOf(messages)).toEqual(['\uFEFF']));
  });

  test('each bad message gets its own error, and the good ones are stored', async () => {
    const bad = [
      [7, 'INVALID_VALUE'],
      [{}, 'INVALID_VALUE'],
      [{ value: 1, valueBase64: 'AA==' }, 'INVALID_VALUE'],
      [{ valueBase64: 'not base64!' }, 'INVALID_VALUE'],
      [{ valueBase64: 'AAAAA' }, 'INVALID_VALUE'],
      [{ value: 1, Key: 'k' }, 'INVALID_VALUE'],
      [{ value: JSON.parse('{"__proto__": 1}') }, 'INVALID_VALUE'],
      [{ value: 1, deliverAt: '2030-01-01T00:00' }, 'INVALID_VALUE'],
      [{ value: 1, key: [7] }, 'INVALID_OPTION'],
      [{ value: 1, delayMs: 'soon' }, 'INVALID_OPTION'],
      [{ value: 1, partition: '0-9' }, 'UNKNOWN_PARTITION'],
      [{ value: 'x'.repeat(100_001) }, 'MESSAGE_TOO_LARGE'],
    ];
    const { status, body } = await site.publish('t-mixed', [
      { value: 'a' },
      ...bad.map(([entry]) => entry),
      { value: 'z' },
    ]);
    expect(status).toBe(207);
    expect(body.results.map(({ error, offset }) => error?.code ?? offset)).toEqual([
      0,
      ...bad.map(([, code]) => code),
      1,
    ]);
    expect(body.results.slice(1, -1).every(({ error }) => error.outcome === 'not-written')).toBe(true);
    expect(valuesOf((await site.call('GET', '/v1/topics/t-mixed/messages')).body.messages)).toEqual([
      'a',
      'z',
    ]);
  });

  test('the status is a failure when nothing was stored', async () => {
    const reply = await site.publish('unlisted', numbered(2));
    expect(refusalOf(reply)).toBe('404 UNKNOWN_TOPIC');
    expect(reply.body.results).toHaveLength(2);
    expect(refusalOf(await site.publish('t'.repeat(250), numbered(1)))).toBe('400 INVALID_NAME');
    expect((await site.publish('t', [])).body).toEqual({ results: [] });
  });

  test('it needs no ZooKeeper, and what does says so', async ({ onTestFinished }) => {
    const alone = await httpBroker({ zookeeper: { 'zk.zkEnable': false } });
    onTestFinished(() => alone.close());
    expect((await alone.publish('t', numbered(1))).body.results).toMatchObject([{ offset: 0 }]);
    expect((await alone.call('GET', '/v1/topics')).body.error.message).toContain('zk.zkEnable=false');
    expect(refusalOf(await alone.group('g', 'receive', { topic: 't' }))).toBe('409 INVALID_CONFIG');
  });
});

describe.concurrent('receive', () => {
  test('what JSON has no kind for comes with its exact form', async () => {
    const rich = { big: 2n ** 64n + 1n, when: new Date(0), bytes: Buffer.from('hi'), none: Number.NaN };
    await producer.send('t-rich', [rich, 2 ** 63, -0]);
    const reply = await site.group('rich', 'receive', { topic: 't-rich', waitMs: 60_000 });
    expect(reply.text).toContain(
      '"value":[{"big":18446744073709551617,"when":"1970-01-01T00:00:00.000Z","bytes":"aGk=","none":"NaN"},9.223372036854776e+18,-0.0]',
    );
    expect(unpackValue(Buffer.from(reply.body.messages[0].valuePacked, 'base64'))).toEqual([
      rich,
      2 ** 63,
      -0,
    ]);
  });

  test('what was received can be published again exactly', async (context) => {
    const value = { small: 5n, when: new Date(0) };
    await producer.send('t-forward', value);
    const reply = await site.group('forward', 'receive', { topic: 't-forward', waitMs: 60_000 });
    const [{ value: likeness, valuePacked }] = reply.body.messages;
    await site.publish('t-forwarded', [{ value: likeness, valuePacked }, { valuePacked }]);
    const messages = await consume(context, 't-forwarded');
    await until(() => expect(valuesOf(messages)).toEqual([value, value]));
  });

  test('a waiting call gets a new message, and what is acknowledged is committed', async () => {
    const wish = { topic: 't-wait', waitMs: 0 };
    expect((await site.group('wait', 'receive', wish)).body).toEqual({ messages: [] });
    const waiting = site.group('wait', 'receive', { ...wish, waitMs: 60_000 });
    await site.publish('t-wait', [{ valueBase64: 'AP8=', key: 'k' }]);
    const { messages } = (await waiting).body;
    expect(messages).toMatchObject([{ valueBase64: 'AP8=', key: 'k', attempt: 1, offset: 0 }]);
    expect((await site.group('wait', 'ack', receiptsOf(messages))).body).toEqual({ results: [{ ok: true }] });
    expect(refusalOf(await site.group('wait', 'ack', receiptsOf(messages)))).toBe('409 LEASE_ENDED');
    expect((await site.group('wait', 'leave')).body).toEqual({ topics: ['t-wait'] });
    expect((await site.call('GET', '/v1/groups/wait')).body).toMatchObject({ lag: 0, memberCount: 0 });
  });

  test('a message comes again after its lease, and the next of its key waits for it', async () => {
    const wish = { topic: 't-lease' };
    await site.publish('t-lease', [
      { value: 1, key: 'a' },
      { value: 2, key: 'a' },
      { value: 3, key: 'b' },
    ]);
    const [first] = await site.take('lease', 1, { ...wish, leaseMs: 100 });
    const both = await site.take('lease', 2, { ...wish, leaseMs: 600_000 });
    expect(both.map(({ value, attempt }) => [value, attempt]).sort()).toEqual([
      [1, 2],
      [3, 1],
    ]);
    expect((await site.group('lease', 'receive', { ...wish, waitMs: 0 })).body.messages).toEqual([]);
    const { status, body } = await site.group('lease', 'ack', receiptsOf([first, ...both]));
    expect([status, ...body.results.map(({ ok, error }) => ok ?? error.code)]).toEqual([
      207,
      'LEASE_ENDED',
      true,
      true,
    ]);
    const next = await site.take('lease', 1, { ...wish, leaseMs: 600_000 });
    await site.group('lease', 'extend', { ...receiptsOf(next), leaseMs: 100 });
    expect(await site.take('lease', 1, wish)).toMatchObject([{ value: 2, attempt: 2 }]);
  });

  test('callers that share a group get each message once, and each key in order', async () => {
    await site.publish(
      'wide-shared',
      numbered(600, (value) => ({ key: `k${value % 40}` })),
    );
    const seen = [];
    const work = async () => {
      while (seen.length < 600) {
        const { messages } = (
          await site.group('shared', 'receive', { topic: 'wide-shared', waitMs: 100, maxMessages: 25 })
        ).body;
        seen.push(...valuesOf(messages));
        expect((await site.group('shared', 'ack', receiptsOf(messages))).status).toBe(200);
      }
    };
    await Promise.all([work(), work(), work()]);
    const byKey = (a, b) => (a % 40) - (b % 40);
    expect(seen.sort(byKey)).toEqual(valuesOf(numbered(600)).sort(byKey));
  });

  test('a dead letter is written at once, and a redrive brings it back', async () => {
    await site.publish('t-dead', numbered(1));
    await site.group('dead', 'nack', receiptsOf(await site.take('dead', 1, { topic: 't-dead' })));
    const again = await site.take('dead', 1, { topic: 't-dead' });
    await site.group('dead', 'nack', { ...receiptsOf(again), deadLetter: true, reason: 'No such customer' });
    await until(async () => {
      const { body } = await site.call('GET', '/v1/topics/dead.dead-letters/messages');
      expect(body.messages[0].headers).toMatchObject({
        'metaq-attempts': '2',
        'metaq-error': expect.stringContaining('No such customer'),
      });
    });
    expect((await site.group('dead', 'redrive')).body).toMatchObject({ executed: false, letters: 1 });
    expect((await site.group('dead', 'redrive', { execute: true })).body).toMatchObject({
      executed: true,
      letters: 1,
    });
    expect(await site.take('dead', 1, { topic: 't-dead' })).toMatchObject([{ value: 0, offset: 0 }]);
  });

  test('messages that nobody has asked for do not hold up a handover', async (context) => {
    await site.publish('wide-handover', numbered(40));
    await site.group(
      'handover',
      'ack',
      receiptsOf(await site.take('handover', 1, { topic: 'wide-handover' })),
    );
    const messages = await consume(context, 'wide-handover', { group: 'handover' });
    await until(() => expect(messages.length).toBeGreaterThanOrEqual(19));
    const { members } = (await site.call('GET', '/v1/groups/handover')).body;
    expect(members).toHaveLength(2);
  });

  test('leases stop at their limit of bytes, and go on after acknowledgements', async () => {
    await producer.sendBatch(
      't-full',
      numbered(100, () => ({ value: 'x'.repeat(100_000) })),
    );
    const held = await site.take('full', 84, { topic: 't-full', leaseMs: 600_000 });
    const { body } = await site.group('full', 'receive', { topic: 't-full', waitMs: 0 });
    expect(body).toEqual({ messages: [], problems: [expect.stringContaining('Acknowledge some')] });
    await site.group('full', 'ack', receiptsOf(held));
    expect((await site.take('full', 16, { topic: 't-full' })).at(-1).offset).toBe(99);
  });

  test('it filters by tags, and says why it has nothing', async () => {
    await site.publish(
      't-tags',
      numbered(4, (value) => ({ tag: value % 2 ? 'odd' : 'even' })),
    );
    expect(valuesOf(await site.take('tags', 2, { topic: 't-tags', tags: ['odd'] }))).toEqual([1, 3]);
    expect(refusalOf(await site.group('tags', 'receive', { topic: 't-tags' }))).toBe('409 GROUP_MISMATCH');
    expect(refusalOf(await site.group('tags', 'receive', { topic: 'closed' }))).toBe('403 SUBSCRIBE_REFUSED');
    const { body } = await site.group('tags', 'receive', { topic: 'unlisted', waitMs: 0 });
    expect(body.problems).toEqual([expect.stringContaining('does not exist')]);
  });

  test('a receipt is good only at its broker, in its group and before a restart', async ({
    onTestFinished,
  }) => {
    const other = await httpBroker({ system: { brokerId: 7 } });
    onTestFinished(() => other.close());
    await other.publish('t', numbered(2));
    const [done, leased] = await other.take('g', 2, { topic: 't' });
    const failureAt = async (where, group, body = receiptsOf([leased])) =>
      (await where.group(group, 'ack', body)).body.error;
    expect(await failureAt(site, 'g')).toMatchObject({
      code: 'UNKNOWN_RECEIPT',
      message: expect.stringContaining('broker 7'),
    });
    expect(await failureAt(other, 'h')).toMatchObject({ code: 'UNKNOWN_RECEIPT' });
    expect(await failureAt(other, 'g', { receipts: ['x'] })).toMatchObject({ code: 'UNKNOWN_RECEIPT' });
    await other.group('g', 'ack', receiptsOf([done]));
    await other.restart();
    expect(await failureAt(other, 'g')).toMatchObject({
      code: 'LEASE_ENDED',
      message: expect.stringContaining('restarted'),
    });
    expect(valuesOf(await other.take('g', 1, { topic: 't' }))).toEqual([leased.value]);
  });
});

describe.concurrent('follow', () => {
  const dataOf = (events) => events.map(({ data }) => data.value);
  const after = ({ id }) => ({ headers: { 'last-event-id': id } });

  test('it goes on from any event with nothing missed or repeated', async () => {
    const path = '/v1/topics/wide-follow/events';
    await site.publish('wide-follow', [{ value: 'old' }]);
    let stream = await site.follow(path);
    let last = await stream.next();
    expect(last.event).toBe('start');
    stream.close();
    await site.publish(
      'wide-follow',
      numbered(21, (value) => ({ value: `line\n\ndata: ${value}` })),
    );
    const seen = [];
    while (seen.length < 21) {
      stream = await site.follow(path, after(last));
      const [, ...events] = await stream.take(8);
      seen.push(...dataOf(events));
      last = events.at(-1);
      stream.close();
    }
    expect(seen.sort()).toEqual(
      valuesOf(numbered(21))
        .map((value) => `line\n\ndata: ${value}`)
        .sort(),
    );
    expect(refusalOf(await site.call('GET', '/v1/topics/t-other/events', undefined, after(last)))).toBe(
      '400 OFFSET_OUT_OF_RANGE',
    );
    expect(refusalOf(await site.call('GET', path, undefined, after({ id: '7' })))).toBe('400 INVALID_OPTION');
  });

  test('a broker that is slow or failing is not taken for a missing topic', async (context) => {
    const { open } = HostedTopicSync.prototype;
    const spy = vi.spyOn(HostedTopicSync.prototype, 'open').mockImplementation(async function (topic) {
      if (topic === 't-failing') throw new MetaqError('ZOOKEEPER_UNAVAILABLE', 'ZooKeeper is away.');
      if (topic.endsWith('-slow')) await sleep(4000);
      return open.call(this, topic);
    });
    context.onTestFinished(() => spy.mockRestore());
    const follow = async (topic) => {
      const response = await site.open('GET', `/v1/topics/${topic}/events`);
      response.destroy();
      return response.statusCode;
    };
    // The first follower makes the server log in, which has a longer time limit of its own.
    expect(await follow('t-prompt')).toBe(200);
    expect(await Promise.all(['t-slow', 'missing-slow', 't-failing'].map(follow))).toEqual([200, 404, 503]);
  });

  test('it takes tags and new partitions, and ends when its topic is deleted', async () => {
    await site.call('PUT', '/v1/topics/grown', { numPartitions: 1 });
    const stream = await site.follow('/v1/topics/grown/events?tag=a&tag=b');
    await site.call('PATCH', '/v1/topics/grown', { numPartitions: 2 });
    await site.publish(
      'grown',
      ['a', 'c', 'b'].map((tag) => ({ value: tag, tag, partition: '0-1' })),
    );
    expect(dataOf(await stream.take(3))).toEqual([undefined, 'a', 'b']);
    await site.call('DELETE', '/v1/topics/grown?execute=true');
    expect(await stream.take(2)).toMatchObject([
      { event: 'failure', data: { error: { code: 'UNKNOWN_TOPIC' } } },
      undefined,
    ]);
    expect(refusalOf(await site.call('GET', '/v1/topics/grown/events'))).toBe('404 UNKNOWN_TOPIC');
    expect(refusalOf(await site.call('GET', '/v1/topics/closed/events'))).toBe('403 SUBSCRIBE_REFUSED');
  });

  test('a reader that stalls is sent no more, holds up nobody, and misses nothing', async () => {
    const count = 300;
    await producer.sendBatch(
      't-stall',
      numbered(count, () => ({ value: 'x'.repeat(100_000) })),
    );
    const path = '/v1/topics/t-stall/events?from=earliest';
    const [slow, stuck, quick] = await Promise.all([site.follow(path), site.follow(path), site.follow(path)]);
    const offsetsOf = async (stream) =>
      (await stream.take(count + 1)).slice(1).map(({ data }) => data.offset);
    expect(await offsetsOf(quick)).toEqual(valuesOf(numbered(count)));
    expect(await offsetsOf(slow)).toEqual(valuesOf(numbered(count)));
    // Had the broker written it all into memory, the deletion could not cut it short.
    await site.call('DELETE', '/v1/topics/t-stall?execute=true');
    expect((await stuck.take(count)).some((event) => event?.event === 'failure')).toBe(true);
  });
});
