import { once } from 'node:events';
import { connect } from 'node:net';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { numbered } from '../support/admin.ts';
import { type HttpBroker, httpBroker, receiptsOf, refusalOf } from '../support/http.ts';
import { until } from '../support/registry.ts';

vi.mock('../../packages/server/src/http/limits.ts', async (original) => ({
  ...(await original()),
  ...{
    MAX_CONNECTIONS: 32,
    MEMBER_IDLE_MS: 500,
    MAX_MEMBERS: 2,
    MAX_EVENT_STREAMS: 2,
    MAX_WAITING_RECEIVES: 2,
    BODY_BUDGET_BYTES: 200_000,
  },
}));

const PUBLISH = '/v1/topics/t/messages';
const HEAD = `POST ${PUBLISH} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n`;

let site: HttpBroker;
beforeAll(async () => {
  site = await httpBroker({ system: { hostName: 'localhost', httpHosts: 'mq.example, *.svc.example' } });
});
afterAll(async () => {
  await site.close();
  expect(site.errors).toEqual([]);
});

/** Sends text on a connection of its own. `answer` is all that came before the broker ended it. */
function sendRaw(text, { httpPort } = site.broker) {
  const socket = connect(httpPort, '127.0.0.1').on('error', () => {});
  let heard = '';
  socket.on('data', (chunk) => (heard += chunk)).write(text);
  return { socket, answer: new Promise((resolve) => socket.on('close', () => resolve(heard))) };
}

async function ownBroker({ onTestFinished }) {
  const own = await httpBroker();
  onTestFinished(() => own.close());
  return own;
}

describe.concurrent('limits', () => {
  test.for([
    ['its headers', HEAD, 'x'],
    ['its body', `${HEAD}Content-Length: 5000\r\n\r\n`, ' '],
  ])('a request that trickles %s is ended', async ([, start, drop]) => {
    const { socket, answer } = sendRaw(start);
    const dripping = setInterval(() => socket.write(drop), 700);
    expect(await answer.finally(() => clearInterval(dripping))).toMatch(/^HTTP\/1.1 408 .*"code":"TIMEOUT"/s);
  });

  test('a body that is too long is refused before it is sent', async () => {
    expect(await sendRaw(`${HEAD}Content-Length: 9000000000\r\n\r\n`).answer).toMatch(
      /^HTTP\/1.1 413 .*8388608/s,
    );
  });

  test('a body of unknown length is refused when it passes the limit', async (context) => {
    const start = `${HEAD.replace(PUBLISH, '/v1/groups/g/ack')}Transfer-Encoding: chunked\r\n\r\n200000\r\n`;
    const { answer } = sendRaw(start + ' '.repeat(2 ** 20 + 1), (await ownBroker(context)).broker);
    expect(await answer).toMatch(/^HTTP\/1.1 413 .*LIMIT_EXCEEDED/s);
  });

  test('a caller who sends it all before reading still gets the refusal', async () => {
    const body = ' '.repeat(20_000_000);
    const { socket, answer } = sendRaw(`${HEAD}Connection: close\r\nContent-Length: ${body.length}\r\n\r\n`);
    socket.pause().write(body, () => socket.resume());
    expect(await answer).toMatch(/^HTTP\/1.1 413 /);
  });

  test('pipelined requests and browses are limited', async (context) => {
    const own = await ownBroker(context);
    const statusesOf = async (path, count) => {
      const request = `GET ${path} HTTP/1.1\r\nHost: localhost\r\n`;
      const { answer } = sendRaw(
        `${`${request}\r\n`.repeat(count - 1)}${request}Connection: close\r\n\r\n`,
        own.broker,
      );
      return (await answer).match(/(?<=HTTP\/1.1 )\d+/g).join();
    };
    await own.publish('t', numbered(1));
    expect(await statusesOf('/v1/brokers', 130)).toBe(`${'200,'.repeat(129)}503`);
    expect(await statusesOf(PUBLISH, 5)).toBe('200,200,200,200,503');
    await until(async () => expect(await statusesOf(PUBLISH, 4)).toBe('200,200,200,200'));
  });

  test('large bodies share a budget that small ones pass, and a caller who leaves frees it', async (context) => {
    const own = await ownBroker(context);
    const large = [{ value: 'x'.repeat(20_000) }];
    await own.publish('t', large);
    const hog = () =>
      sendRaw(`${HEAD}Content-Length: 8000000\r\n\r\n${' '.repeat(190_000)}`, own.broker).socket;
    let socket = hog();
    await until(async () => {
      // Whichever of the two is read second is refused.
      if (socket.destroyed) socket = hog();
      expect(refusalOf(await own.publish('t', large))).toBe('503 BUFFER_FULL');
    });
    expect((await own.publish('t', numbered(1))).status).toBe(200);
    socket.destroy();
    await until(async () => expect((await own.publish('t', large)).status).toBe(200));
  });

  test('followers and waiting receives are limited, and those who leave make room', async (context) => {
    const own = await ownBroker(context);
    const path = '/v1/topics/t/events';
    const streams = [await own.follow(path), await own.follow(path)];
    expect(refusalOf(await own.call('GET', path))).toBe('503 TOO_MANY_CONNECTIONS');
    streams[0].close();
    await until(() => own.follow(path));

    const leaving = new AbortController();
    const wait = () =>
      own.call('POST', '/v1/groups/g/receive', { topic: 't', waitMs: 60_000 }, { signal: leaving.signal });
    expect(refusalOf(await Promise.race([wait(), wait(), wait()]))).toBe('503 TOO_MANY_CONNECTIONS');
    leaving.abort();
    await until(async () =>
      expect((await own.group('g', 'receive', { topic: 't', waitMs: 0 })).status).toBe(200),
    );
    await own.publish('t', numbered(1));
    expect(await own.take('g', 1, { topic: 't' })).toMatchObject([{ attempt: 1 }]);

    await own.broker.close();
    expect((await streams[1].take(3)).at(-1).data.error.message).toBe('The broker is stopping.');
  });

  test('members are limited, and an idle one commits and leaves', async () => {
    await site.publish('idle', numbered(1));
    const wish = { topic: 'idle', leaseMs: 600_000 };
    const [held] = await Promise.all([site.take('a', 1, wish), site.take('b', 1, wish)]);
    expect(refusalOf(await site.group('c', 'receive', wish))).toBe('503 TOO_MANY_CONNECTIONS');
    await site.group('a', 'ack', receiptsOf(held));
    await until(async () =>
      expect((await site.call('GET', '/v1/groups/a')).body).toMatchObject({ memberCount: 0, lag: 0 }),
    );
    expect((await site.call('GET', '/v1/groups/b')).body.memberCount).toBe(1);
    expect(await site.take('c', 1, wish)).toHaveLength(1);
  });

  test('connections are limited', async (context) => {
    const { broker } = await ownBroker(context);
    const probe = 'GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n';
    const held = Array.from({ length: 32 }, () => sendRaw(probe, broker).socket);
    await Promise.all(held.map((socket) => once(socket, 'data')));
    expect(await sendRaw(probe, broker).answer).toBe('');
  });

  test.for([
    ['400 INVALID_VALUE', 'not JSON', '{"messages": ['],
    ['400 INVALID_VALUE', 'not UTF-8', Buffer.from('{"messages": [{"value": "\xff"}]}', 'latin1')],
    ['400 INVALID_VALUE', 'rounded', '{"messages": [{"value": 0.12345678901234567890}]}'],
    ['400 LIMIT_EXCEEDED', 'nested', '['.repeat(10_000)],
    ['400 LIMIT_EXCEEDED', '1000000 values', `[${'0,'.repeat(1_000_000)}0]`],
    ['400 INVALID_OPTION', "property 'messages'", ''],
    ['400 INVALID_OPTION', 'unknown field "key"', { messages: [], key: 'k' }],
    ['415 INVALID_OPTION', 'application/json', '{}', { 'content-type': 'text/plain' }],
    ['415 INVALID_OPTION', 'uncompressed', '{}', { 'content-encoding': 'gzip' }],
    ['431 LIMIT_EXCEEDED', 'headers', undefined, { cookie: 'x'.repeat(20_000) }],
  ])('%s says %s', async ([refusal, words, body, headers]) => {
    const reply = await site.call('POST', PUBLISH, body, { headers });
    expect([refusalOf(reply), reply.body.error.message]).toEqual([refusal, expect.stringContaining(words)]);
  });

  test('what is no request of the API gets the same kind of error', async () => {
    expect(refusalOf(await site.call('GET', '/v1/nothing'))).toBe('404 UNKNOWN_ROUTE');
    expect(refusalOf(await site.call('GET', '/v1/topics/%zz'))).toBe('400 INVALID_OPTION');
    expect(await sendRaw('\0\0\0\x10').answer).toMatch(/^HTTP\/1.1 400 .*BAD_FRAME/s);
  });

  test.for([
    [200, { host: 'localhost:8120' }],
    [200, { host: '[::1]:8120' }],
    [200, { host: '10.1.2.3' }],
    [200, { host: 'MQ.example:443', origin: 'https://mq.example:443' }],
    [200, { host: 'a.svc.example.' }],
    [200, { host: 'localhost:1', origin: 'http://localhost:1' }],
    [200, { origin: 'https://mq.example' }],
    [200, { 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': 'document' }],
    [403, { host: 'rebound.example:8120', origin: 'http://rebound.example:8120' }],
    [403, { host: 'localhost.other.example' }],
    [403, { host: '127.0.0.1.other.example' }],
    [403, { host: 'localhost:1', origin: 'http://localhost:2' }],
    [403, { origin: 'https://other.example' }],
    [403, { origin: 'https://mq.example:8443' }],
    [403, { origin: 'https://a.svc.example' }],
    [403, { origin: 'null' }],
    [200, { origin: 'https://mq.example:8443', 'metaq-same-origin': '1' }],
    [403, { origin: 'http://rebound.example:8080', 'metaq-same-origin': '1' }],
    [403, { 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': 'image' }],
  ])('%i for %j, and probes always answer', async ([status, headers]) => {
    expect((await site.call('POST', PUBLISH, { messages: [] }, { headers })).status).toBe(status);
    expect((await site.call('GET', '/readyz', undefined, { headers })).status).toBe(200);
  });
});
