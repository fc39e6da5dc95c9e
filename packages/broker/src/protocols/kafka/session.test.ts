import { once } from 'node:events';
import { connect } from 'node:net';
import { deferred } from '@metaq/common/async';
import { BrokerConnection } from '@metaq/common/client';
import { MetaqError, MIB } from '@metaq/common/protocol';
import { expect, test, vi } from 'vitest';
import { kafkaClient } from '../../../../../test/support/kafka-client.ts';
import { PASSWORD, securedBroker } from '../../../../../test/support/secured-broker.ts';
import { ApiVersions } from './apis/api-versions.ts';
import { SaslAuthenticate, SaslHandshake } from './apis/sasl.ts';
import { Reader } from './codec/index.ts';
import { KAFKA_ERRORS } from './errors.ts';

const SOFTWARE = { clientSoftwareName: 'test', clientSoftwareVersion: '1.0' };
const CLOSED = 'The broker closed the connection.';
const until = (check) => vi.waitFor(check, { timeout: 30_000 });

// The session is tested with two APIs of the tests' own, whose handlers do what each request's script says.
const scripts = vi.hoisted(() => []);
vi.mock('./apis/index.ts', async () => {
  const { bytes, int32, KafkaApi, records } = await import('./codec/index.ts');
  const handler = (name, key, isPipelined) => ({
    api: new KafkaApi({
      ...{ name, key, versions: [0, 1] },
      ...{ request: { script: int32, records }, response: { bytes } },
    }),
    isPipelined,
    handle: (request, context) => scripts[request.script](request, context),
  });
  return { HANDLERS: [handler('Pipelined', 0, true), handler('Serial', 1, false)] };
});
const [Pipelined, Serial] = (await import('./apis/index.ts')).HANDLERS.map(({ api }) => api);

// A channel counts silence in the ticks of an interval, which a test can call by itself.
const tickers = vi.hoisted(() => []);
vi.mock('@metaq/common/async', async (importOriginal) => ({
  ...(await importOriginal()),
  setInterval(tick, intervalMs) {
    tickers.push(tick);
    return setInterval(tick, intervalMs);
  },
}));

function doing(script, records = Buffer.alloc(0)) {
  return { script: scripts.push(script) - 1, records };
}

/** A request that is answered when the test says so. */
function gated(records?) {
  const gate = deferred();
  const script = vi.fn((request) => {
    const bytes = Buffer.from(request.records);
    return gate.promise.then(() => ({ bytes }));
  });
  return { request: doing(script, records), script, open: () => gate.resolve() };
}

const AT_ONCE = doing(() => ({}));

async function start(context, settings?) {
  const site = await securedBroker(context, settings);
  return { site, open: () => kafkaClient(context, site.broker.kafkaPort, site.tls) };
}

function frameOf(content: Buffer, length = content.length) {
  const prefix = Buffer.alloc(4);
  prefix.writeInt32BE(length);
  return Buffer.concat([prefix, content]);
}

test('ApiVersions lists the handlers, and answers a version from the future in version 0', async (context) => {
  const { site, open } = await start(context);
  const client = open();
  client.send(ApiVersions, SOFTWARE, 99);
  const reader = new Reader((await client.nextFrame()).subarray(4));
  expect(ApiVersions.readResponse(reader, 0)).toMatchObject({
    errorCode: KAFKA_ERRORS.UNSUPPORTED_VERSION,
    apiKeys: [{ apiKey: 18, minVersion: 0, maxVersion: 4 }],
  });
  for (const version of [0, 1, 2, 3, 4]) {
    const { apiKeys } = await client.request(ApiVersions, SOFTWARE, version);
    expect(apiKeys.map(({ apiKey }) => apiKey)).toEqual([0, 1, 17, 18, 36]);
  }
  expect((await site.broker.vitals()).kafka).toMatchObject({
    connections: 1,
    requests: { ApiVersions: 6, Serial: 0 },
  });
});

test('pipelined requests overlap, others wait for their turn, and replies keep the order', async (context) => {
  const client = (await start(context)).open();
  const large = Buffer.alloc(3 * MIB, 'large');
  const [first, second, third, fourth] = [gated(), gated(), gated(Buffer.from('small')), gated(large)];
  const replies = [client.request(Pipelined, first.request)];
  client.send(
    Pipelined,
    doing(() => undefined),
  );
  replies.push(
    client.request(Pipelined, second.request),
    client.request(Serial, third.request),
    client.request(Pipelined, fourth.request),
  );
  await until(() => expect(second.script).toHaveBeenCalled());
  second.open();
  await new Promise(setImmediate);
  expect(third.script).not.toHaveBeenCalled();
  first.open();
  await replies[1];
  await until(() => expect(third.script).toHaveBeenCalled());
  expect(fourth.script).not.toHaveBeenCalled();
  fourth.open();
  third.open();
  expect(`${(await replies[2]).bytes}`).toBe('small');
  expect((await replies[3]).bytes.equals(large)).toBe(true);
});

test('thousands of requests that are sent at once are all answered', async (context) => {
  const client = (await start(context)).open();
  const echo = doing(({ records }) => ({ bytes: Buffer.from(records) }));
  const texts = Array.from({ length: 3000 }, (_, index) =>
    `${index}`.repeat(index % 500 === 0 ? 20_000 : 100),
  );
  const replies = texts.map((text, index) =>
    client.request(index % 7 < 3 ? Serial : Pipelined, { ...echo, records: Buffer.from(text) }),
  );
  expect((await Promise.all(replies)).map(({ bytes }) => `${bytes}`)).toEqual(texts);
});

test('a client that reads no replies is closed once others wait for that memory', async (context) => {
  const { site, open } = await start(context);
  const script = vi.fn(() => ({ bytes: Buffer.alloc(24 * MIB) }));
  const long = Buffer.alloc(2000);
  for (const client of [open(), open(), open()]) {
    client.socket.pause();
    client.send(Serial, doing(script, long));
    client.send(Serial, doing(script, long));
  }
  await until(() => expect(script).toHaveBeenCalledTimes(3));
  const other = open();
  await other.request(Serial, AT_ONCE);
  await other.request(Serial, { ...AT_ONCE, records: long });
  expect(site.logged.join()).toContain('too slow');
  expect(script).toHaveBeenCalledTimes(3);
});

test('a silent connection stays for ten minutes, and for as long as it waits for a reply', async (context) => {
  const client = (await start(context)).open();
  await client.request(Serial, AT_ONCE);
  const tick = tickers.at(-1);
  const pass = (seconds) => Array.from({ length: seconds }, () => tick());
  pass(599);
  const slow = gated();
  const reply = client.request(Serial, slow.request);
  await until(() => expect(slow.script).toHaveBeenCalled());
  pass(3600);
  slow.open();
  await reply;
  pass(601);
  await client.closed;
});

test('a bad request closes its own connection, after the replies to the earlier ones', async (context) => {
  const { site, open } = await start(context);
  const header = { version: 0, correlationId: 9, clientId: '' };
  const encoded = (api, request, version = 0) =>
    Buffer.concat(api.encodeRequest({ ...header, version }, request));
  const refused = doing(() => Promise.reject(new MetaqError('FORBIDDEN', 'It has no response.')));
  const bystander = open();
  for (const [bytes, logged] of [
    [frameOf(Buffer.alloc(0)), 'ends in the middle'],
    [frameOf(encoded(Serial, AT_ONCE).subarray(4, -1)), 'ends in the middle'],
    [frameOf(Buffer.alloc(0), -1), 'the limit is 104857600'],
    [frameOf(Buffer.alloc(0), 100 * MIB + 1), 'the limit is 104857600'],
    [encoded(Serial, { ...AT_ONCE, records: Buffer.alloc(8 * MIB) }), 'the limit for its API'],
    [encoded(Serial, AT_ONCE, 2), 'version 2 of Serial'],
    [frameOf(Buffer.from('001a0000000000010000', 'hex')), 'API key 26'],
    [encoded(Pipelined, refused), 'It has no response.'],
  ]) {
    const client = open();
    const earlier = client.request(Pipelined, AT_ONCE);
    client.socket.write(bytes);
    const later = expect(client.request(Pipelined, AT_ONCE)).rejects.toThrow(CLOSED);
    await Promise.all([earlier, later]);
    expect(site.logged.findLast((line) => line.includes('Closing'))).toContain(logged);
    await bystander.request(Serial, AT_ONCE);
  }
  await bystander.request(Pipelined, { ...AT_ONCE, records: Buffer.alloc(20 * MIB) });
});

test('a stop answers the requests that have started, and starts no others', async (context) => {
  const { site, open } = await start(context);
  const client = open();
  const waits = vi.fn((_, { connection }) => once(connection, 'end').then(() => ({})));
  const queued = gated();
  const replies = Promise.allSettled([
    client.request(Serial, doing(waits)),
    client.request(Serial, queued.request),
  ]);
  const stuck = gated();
  open().send(Serial, stuck.request);
  await until(() => expect([waits, stuck.script].map(({ mock }) => mock.calls.length)).toEqual([1, 1]));
  await site.broker.close();
  expect((await replies).map(({ status }) => status)).toEqual(['fulfilled', 'rejected']);
  expect(queued.script).not.toHaveBeenCalled();
});

test('with users and TLS, only a client that has logged in is served, until its user is removed', async (context) => {
  const { site, open } = await start(context, { users: { ann: {}, bob: {} }, hosts: ['127.0.0.1'] });
  const whoAmI = doing((_, { principal }) => ({ bytes: Buffer.from(principal.name) }));

  const anonymous = open();
  await anonymous.request(ApiVersions, SOFTWARE);
  await expect(anonymous.request(Serial, whoAmI)).rejects.toThrow(CLOSED);
  await expect(open().request(SaslAuthenticate, { authBytes: Buffer.alloc(20_000) })).rejects.toThrow(CLOSED);
  await expect(kafkaClient(context, site.broker.kafkaPort).request(ApiVersions, SOFTWARE)).rejects.toThrow(
    CLOSED,
  );
  expect(site.logged.join()).toMatch(/without a login.*before the login.*came without TLS/);

  for (const token of [
    '\0ann\0wrong',
    `\0eve\0${PASSWORD}`,
    `bob\0ann\0${PASSWORD}`,
    `\0ann\0${PASSWORD}\0`,
    '',
  ]) {
    const client = open();
    await client.request(SaslHandshake, { mechanism: 'PLAIN' });
    const { errorCode } = await client.request(SaslAuthenticate, { authBytes: Buffer.from(token) });
    expect(errorCode).toBe(KAFKA_ERRORS.SASL_AUTHENTICATION_FAILED);
    await client.closed;
  }
  expect(await open().request(SaslHandshake, { mechanism: 'GSSAPI' })).toEqual({
    errorCode: KAFKA_ERRORS.UNSUPPORTED_SASL_MECHANISM,
    mechanisms: ['PLAIN'],
  });
  const early = await open().request(SaslAuthenticate, { authBytes: Buffer.from(`\0ann\0${PASSWORD}`) });
  expect(early.errorCode).toBe(KAFKA_ERRORS.ILLEGAL_SASL_STATE);

  const [ann, bob] = [open(), open()];
  expect((await ann.logIn('ann', PASSWORD)).errorCode).toBe(0);
  await bob.request(SaslHandshake, { mechanism: 'PLAIN' }, 0);
  bob.socket.write(frameOf(Buffer.from(`bob\0bob\0${PASSWORD}`)));
  expect(await bob.nextFrame()).toHaveLength(0);
  expect(`${(await bob.request(Serial, whoAmI)).bytes}`).toBe('bob');
  const again = await ann.request(SaslHandshake, { mechanism: 'PLAIN' });
  expect(again.errorCode).toBe(KAFKA_ERRORS.ILLEGAL_SASL_STATE);

  delete site.settings.users.bob;
  await site.reload();
  await bob.closed;
  expect(`${(await ann.request(Serial, whoAmI)).bytes}`).toBe('ann');
  expect(site.logged.join()).not.toContain(PASSWORD);
});

test('the first user that a reload adds closes the connections that never logged in', async (context) => {
  const { site, open } = await start(context);
  const client = open();
  await client.request(Serial, AT_ONCE);
  site.settings.users.ann = { passwordFile: site.passwordFile };
  await site.reload();
  await client.closed;
  await expect(open().request(Serial, AT_ONCE)).rejects.toThrow(CLOSED);
});

test('a client at the wrong port is named in the log', async (context) => {
  const { site } = await start(context);
  const { port, kafkaPort } = site.broker;
  const lastWarning = () => site.logged.findLast((line) => line.includes('Closing'));

  const lost = kafkaClient(context, port);
  await expect(lost.request(ApiVersions, SOFTWARE)).rejects.toThrow(CLOSED);
  expect(lost.socket.bytesRead).toBe(0);
  expect(lastWarning()).toContain("It needs the broker's kafkaPort");
  await expect(new BrokerConnection({ host: '127.0.0.1', port: kafkaPort }).greeting).rejects.toThrow();
  expect(lastWarning()).toContain("It needs the broker's serverPort");
  await once(connect(kafkaPort, '127.0.0.1').end('GET / HTTP/1.1\r\n\r\n').resume(), 'close');
  expect(lastWarning()).toContain('dashboardHttpPort');
  await kafkaClient(context, kafkaPort, {}).closed;
  expect(lastWarning()).toContain('no [tls] section');
});
