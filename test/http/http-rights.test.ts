import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { Agent } from 'node:https';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { finished } from 'node:stream/promises';
import { loadConfig, Security } from '@metaq/broker';
import { makeCertificate } from '@metaq/testing';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { HttpRouteServices } from '../../packages/server/src/http/route-services.ts';
import { createHttpServer } from '../../packages/server/src/http-server.ts';
import { type HttpBroker, httpBroker, receiptsOf, refusalOf } from '../support/http.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';

const RIGHTS = {
  root: { admin: true },
  guest: {},
  writer: { publish: 't' },
  reader: { subscribe: 't' },
  joiner: { groups: 'g' },
  member: { subscribe: 't', groups: 'g' },
  stranger: { publish: 'other', subscribe: 'other', groups: 'others' },
  /** Every right but admin. */
  deputy: { publish: '*', subscribe: '*', groups: '*' },
};
const USERS = Object.keys(RIGHTS);
const ANYONE = [undefined, ...USERS];
const ADMINS = ['root'];
const WRITERS = ['root', 'deputy', 'writer'];
const READERS = ['root', 'deputy', 'reader', 'member'];
const JOINERS = ['root', 'deputy', 'joiner', 'member'];
const NO_RECEIPTS = { receipts: [] };

/** Each route, who may call it, what they get, and a body. */
const ROUTES = [
  ['GET /healthz', ANYONE, 200],
  ['GET /readyz', ANYONE, 200],
  ['GET /openapi.json', USERS, 200],
  ['GET /metrics', USERS, 200],
  ['GET /', USERS, 200],
  ...['app.js', 'base.css', 'layout.css', 'parts.css', 'charts.css', 'icon.svg'].map((file) => [
    `GET /assets/${file}`,
    USERS,
    200,
  ]),
  ['GET /dashboard/overview', USERS, 200],
  ['GET /dashboard/topic-groups?topic=t', READERS, 200],
  ['GET /dashboard/destination?topic=t', WRITERS, 200],
  ['GET /dashboard/group?group=g', JOINERS, 200],
  ['GET /dashboard/dead-letters', USERS, 200],
  ['GET /dashboard/group-letters?group=g', JOINERS, 200],
  ['POST /v1/topics/:topic/messages', WRITERS, 200, { messages: [{ value: 1 }] }],
  ['GET /v1/topics/:topic/events', READERS, 200],
  ['POST /v1/groups/:group/receive', ['root', 'deputy', 'member'], 200, { topic: 't', waitMs: 0 }],
  ['POST /v1/groups/:group/ack', JOINERS, 200, NO_RECEIPTS],
  ['POST /v1/groups/:group/nack', JOINERS, 200, NO_RECEIPTS],
  ['POST /v1/groups/:group/extend', JOINERS, 200, NO_RECEIPTS],
  ['POST /v1/groups/:group/leave', JOINERS, 200],
  ['GET /v1/brokers', USERS, 200],
  ['POST /v1/brokers/reload', ADMINS, 200],
  ['PUT /v1/brokers/:brokerId/drain', ADMINS, 404],
  ['DELETE /v1/brokers/:brokerId/drain', ADMINS, 404],
  ['DELETE /v1/brokers/:brokerId', ADMINS, 404],
  ['DELETE /v1/brokers/:brokerId/replicas/:replicaId', ADMINS, 404],
  ['GET /v1/topics', USERS, 200],
  ['GET /v1/topics/:topic', READERS, 200],
  ['PUT /v1/topics/:topic', ADMINS, 409],
  ['PATCH /v1/topics/:topic', ADMINS, 200, { acceptPublish: true }],
  ['DELETE /v1/topics/:topic', ADMINS, 200],
  ['GET /v1/topics/:topic/messages', READERS, 200],
  ['GET /v1/groups', USERS, 200],
  ['GET /v1/groups/:group', JOINERS, 200],
  ['GET /v1/groups/:group/diagnosis', JOINERS, 200],
  ['POST /v1/groups/:group/reset', ADMINS, 200, { to: 'earliest' }],
  ['POST /v1/groups/:group/redrive', ADMINS, 200],
  ['DELETE /v1/groups/:group/redrive', ADMINS, 200],
  ['DELETE /v1/groups/:group', ADMINS, 200],
  ['GET /v1/transactions', ADMINS, 200],
  ['POST /v1/transactions/:id/commit', ADMINS, 404],
  ['POST /v1/transactions/:id/abort', ADMINS, 404],
];
const PARAMS = { ':topic': 't', ':group': 'g', ':brokerId': 9, ':replicaId': 9, ':id': 'x' };

const PASSWORD = 'pass:wörd';
const as = (user) => ({ auth: user && `${user}:${PASSWORD}` });

const agent = new Agent({ keepAlive: true });
let folder: string;
let site: HttpBroker;
beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'metaq-test-'));
  const tls = await makeCertificate(folder);
  const passwordFile = join(folder, 'password');
  await writeFile(passwordFile, PASSWORD);
  const users = Object.fromEntries(USERS.map((name) => [name, { passwordFile, ...RIGHTS[name] }]));
  // Only the build has the dashboard's files.
  const { startBroker: start } = createRequire(import.meta.url)('metaq/broker');
  site = await httpBroker({ tls, users }, { start, ca: await readFile(tls.caFile), ...as('root') });
  for (const [group, topic] of [
    ['g', 't'],
    ['g', 'other'],
    ['others', 't'],
  ]) {
    await site.publish(topic, [{ value: 0 }]);
    await site.group(group, 'ack', receiptsOf(await site.take(group, 1, { topic })));
    await site.group(group, 'leave');
  }
  // The dashboard does not wait long for its first survey of the groups, and answers 503 without one.
  await until(async () => expect((await site.call('GET', '/dashboard/group?group=g')).status).toBe(200));
});
afterAll(async () => {
  await site.close();
  await rm(folder, { recursive: true });
});

test('every route has a row', async () => {
  const config = await loadConfig(site.settings);
  const http = createHttpServer(new HttpRouteServices(config, await Security.load(config, QUIET), QUIET));
  await http.ready();
  await http.close();
  const routes = http.routes.map(({ method, url }) => `${method} ${url}`);
  expect(routes.sort()).toEqual(ROUTES.map(([route]) => route.split('?')[0]).sort());
});

test.for(ROUTES)('%s', async ([route, allowed, status, body]) => {
  const [method, path] = route.replace(/:\w+/g, (name) => PARAMS[name]).split(' ');
  const statusFor = async (options) => {
    const response = await site.open(method, path, body, { ...options, agent });
    if (response.headers['content-type'] === 'text/event-stream') response.destroy();
    else await finished(response.resume());
    return response.statusCode;
  };
  for (const user of ANYONE) {
    const refusal = user ? 403 : 401;
    expect([user, await statusFor(as(user))]).toEqual([user, allowed.includes(user) ? status : refusal]);
  }
  const fromPage = await statusFor({ headers: { origin: 'https://other.example' } });
  expect(fromPage).toBe(allowed === ANYONE ? status : 403);
});

test('a wrong login is refused, and asked for again', async () => {
  for (const options of [
    { auth: 'root:wrong' },
    { auth: undefined, headers: { authorization: 'Bearer x' } },
  ]) {
    const reply = await site.call('GET', '/v1/brokers', undefined, options);
    expect(refusalOf(reply)).toBe('401 UNAUTHENTICATED');
    expect(reply.headers['www-authenticate']).toMatch(/^Basic /);
  }
});

test('listings show only what the caller has a right to', async () => {
  const read = async (user, path) => (await site.call('GET', path, undefined, as(user))).body;
  expect((await read('root', '/v1/groups/g')).topics).toHaveLength(2);
  expect(await read('guest', '/v1/topics')).toEqual({ topics: [] });
  expect(await read('reader', '/v1/groups')).toEqual({ groups: [] });
  expect((await read('writer', '/v1/topics')).topics).toMatchObject([{ topic: 't', messages: null }]);
  expect((await read('member', '/v1/topics/t')).groups).toEqual(['g']);
  expect((await read('member', '/v1/groups')).groups).toMatchObject([
    { group: 'g', lag: null, topics: [{ topic: 't' }] },
  ]);
  expect(JSON.stringify(await read('member', '/v1/groups/g'))).not.toContain('other');
  for (const path of ['/metrics', '/dashboard/overview', '/dashboard/group?group=g']) {
    const textFor = async (user) => (await site.call('GET', path, undefined, as(user))).text;
    await until(async () => expect(await textFor('root'), path).toContain('"other"'));
    expect(await textFor('member'), path).not.toMatch(/"others?"/);
  }
});

test('a reload ends the streams and waits that have lost their right', async () => {
  await site.group('g', 'reset', { to: 'latest', execute: true });
  const stream = await site.follow('/v1/topics/t/events', as('member'));
  const waiting = site.call('POST', '/v1/groups/g/receive', { topic: 't', waitMs: 60_000 }, as('member'));
  await until(async () => expect((await site.call('GET', '/v1/groups/g')).body.memberCount).toBe(1));
  site.settings.users.member.subscribe = 'other';
  await site.broker.reload();
  await site.publish('t', [{ value: 'secret' }]);
  expect((await stream.take(2))[1]).toMatchObject({
    event: 'failure',
    data: { error: { code: 'FORBIDDEN' } },
  });
  expect(refusalOf(await waiting)).toBe('403 FORBIDDEN');
});

test('a reloaded certificate is served', async () => {
  site.settings.tls = await makeCertificate(join(folder, 'next'));
  await site.broker.reload();
  await expect(site.open('GET', '/healthz')).rejects.toThrow(/certificate/);
  const ca = await readFile(site.settings.tls.caFile);
  expect((await site.call('GET', '/healthz', undefined, { ca })).status).toBe(200);
});
