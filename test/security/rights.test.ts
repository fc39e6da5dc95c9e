import { createAdmin } from '@metaq/admin';
import { encodeFrame, WIRE_VERSION } from '@metaq/common/protocol';
import { DEAD_LETTER_SETTINGS } from '@metaq/common/records';
import { codecs, paths, Registry, readNode, readTransactions } from '@metaq/common/zookeeper';
import { createProducer } from '@metaq/producer';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { REQUEST_TYPES } from '../../packages/broker/src/protocols/native/request-schemas.ts';
import { batchOf } from '../support/batches.ts';
import { QUIET } from '../support/quiet.ts';
import { securedBroker } from '../support/secured-broker.ts';

const USERS = {
  stranger: { publish: 'other*', subscribe: 'other*', groups: 'other*' },
  writer: { publish: 'ord*' },
  reader: { subscribe: 'ord*' },
  member: { subscribe: 'orders', groups: 'bill*', publish: 'parked' },
  admin: { admin: true },
};
const ADMIN_ONLY = ['admin'];
const READERS = ['reader', 'member', 'admin'];
const WRITERS = ['writer', 'admin'];

const ids = { orders: 0, letters: 0, doomed: 0, token: '', storageId: '' };
const fetchOf = (topicId: number, group?: string) => ({
  ...{ group, partitions: [[topicId, 0, 0]] },
  ...{ maxBytes: 1000, partitionMaxBytes: 1000, waitMs: 0 },
});

/** Each user that is not `allowed` must be refused. Those that are must succeed, or get as far as `failures`. */
const ROWS = [
  { type: 'hello', request: () => ({ versions: [WIRE_VERSION] }), allowed: Object.keys(USERS) },
  { type: 'wake', request: () => ({}), allowed: Object.keys(USERS) },
  { type: 'openTopic', request: () => ({ topic: 'orders' }), allowed: [...READERS, 'writer'] },
  { type: 'pinKeys', request: () => ({ topic: 'orders' }), allowed: WRITERS },
  { type: 'produce', request: () => ({ partitions: [[ids.orders, 0]] }), batch: {}, allowed: WRITERS },
  {
    type: 'produce',
    of: 'a transaction',
    request: () => ({ partitions: [[ids.orders, 0]] }),
    batch: { kind: 'staging', extensions: { transaction: ['token', 0, 0] } },
    allowed: WRITERS,
  },
  {
    type: 'produce',
    of: 'dead letters',
    request: () => ({ partitions: [[ids.letters, 0]] }),
    batch: {},
    allowed: ['member', 'admin'],
  },
  {
    type: 'endTransaction',
    request: () => ({ token: ids.token, isCommitted: false, withdrawn: [] }),
    allowed: WRITERS,
  },
  { type: 'fetch', request: () => fetchOf(ids.orders), allowed: READERS },
  {
    type: 'fetch',
    of: 'a group',
    request: () => fetchOf(ids.orders, 'billing'),
    allowed: ['member', 'admin'],
  },
  { type: 'fetch', of: 'dead letters', request: () => fetchOf(ids.letters), allowed: ['member', 'admin'] },
  { type: 'offsets', request: () => ({ partitions: [[ids.orders, 0]], at: 'latest' }), allowed: READERS },
  { type: 'describeRetention', request: () => ({ topicId: ids.orders }), allowed: READERS },
  { type: 'countWaiting', request: () => ({ topicId: ids.orders }), allowed: ADMIN_ONLY },
  { type: 'describeLogs', request: () => ({ partitions: [[ids.orders, 0, 0]] }), allowed: READERS },
  {
    type: 'configureTopic',
    request: () => ({ topic: 'orders-2', isNew: true, settings: {} }),
    allowed: ADMIN_ONLY,
  },
  {
    type: 'configureTopic',
    of: 'a new topic for dead letters',
    request: () => ({ topic: 'parked', isNew: true, settings: DEAD_LETTER_SETTINGS }),
    allowed: ['member', 'admin'],
    failures: ['TOPIC_EXISTS'],
  },
  {
    type: 'configureTopic',
    of: 'a topic that exists, as if for dead letters',
    request: () => ({ topic: 'parked', isNew: false, settings: DEAD_LETTER_SETTINGS }),
    allowed: ADMIN_ONLY,
  },
  { type: 'syncTopic', request: () => ({ topic: 'orders' }), allowed: ADMIN_ONLY },
  { type: 'deleteTopic', request: () => ({ topic: 'orders-old', topicId: ids.doomed }), allowed: ADMIN_ONLY },
  { type: 'setDrain', request: () => ({ brokerId: 0, isDraining: false }), allowed: ADMIN_ONLY },
  {
    type: 'removeBroker',
    request: () => ({ brokerId: 0, acceptsLoss: true }),
    allowed: ADMIN_ONLY,
    failures: ['BROKER_RUNNING'],
  },
  {
    type: 'removeReplica',
    request: () => ({ brokerId: 0, replicaId: 7 }),
    allowed: ADMIN_ONLY,
    failures: ['UNKNOWN_BROKER'],
  },
  { type: 'administer', request: () => ({}), allowed: ADMIN_ONLY },
  { type: 'reload', request: () => ({}), allowed: ADMIN_ONLY },
  { type: 'vitals', request: () => ({}), allowed: ADMIN_ONLY },
];

let site: Awaited<ReturnType<typeof securedBroker>>;
let producerId = 0;
const closers = [];

beforeAll(async () => {
  site = await securedBroker({ onTestFinished: (close) => void closers.push(close) }, { users: USERS });
  const admin = await site.connect('admin');
  const open = async (topic: string) => (await admin.request('openTopic', { topic })).reply.topicId;
  ids.orders = await open('orders');
  ids.letters = await open('billing.dead-letters');
  ids.doomed = await open('orders-old');
  const producer = await createProducer(site.optionsOf('writer'));
  const registry = await Registry.connect({ zookeeper: site.zookeeper, logger: QUIET });
  closers.push(
    () => producer.close(),
    () => registry.close(),
  );
  const transaction = await producer.begin({ id: 'held' });
  void transaction.send('orders', 'staged');
  await transaction.prepare();
  [{ token: ids.token }] = await readTransactions(registry);
  ids.storageId = (await readNode(registry, paths.broker(0), codecs.broker)).value.storageId;
});

afterAll(async () => {
  for (const close of closers.toReversed()) await close();
});

test('every request has a row', () => {
  expect([...new Set(ROWS.map(({ type }) => type))].sort()).toEqual(REQUEST_TYPES.toSorted());
});

describe.each(ROWS.map((row) => [row.of ? `${row.type} of ${row.of}` : row.type, row]))('%s', (_, row) => {
  const { type, request, batch, allowed, failures = [] } = row;
  const body = () => (batch ? [batchOf(['x'], { ...batch, producerId: ++producerId }).bytes] : []);
  /** The code of the refusal, whether of the request or of its one partition. */
  const outcomeFor = async (user: string) => {
    const answer = await (await site.connect(user)).request(type, request(), body()).catch((error) => error);
    return answer.code ?? /"code":"(\w+)"/.exec(JSON.stringify(answer.reply))?.[1] ?? 'done';
  };

  test('is not served to nobody, with a hello or without', async () => {
    const frame = encodeFrame([2, type, request()], body());
    const hello = encodeFrame([1, 'hello', { versions: [WIRE_VERSION] }], []);
    for (const bytes of [frame, [...hello, ...frame]]) {
      const code = expect.stringMatching(/^(UNAUTHENTICATED|BAD_FRAME)$/);
      expect(await site.repliesTo(bytes)).toEqual([[0, expect.objectContaining({ code })]]);
    }
  });

  test.for(Object.keys(USERS).filter((user) => !allowed.includes(user)))('is refused to %s', async (user) => {
    expect(await outcomeFor(user)).toBe('FORBIDDEN');
  });

  test.for(allowed)('is served to %s', async (user) => {
    expect(['done', ...failures]).toContain(await outcomeFor(user));
  });
});

test.concurrent.for([
  ['resetGroup', 'billing', { topic: 'orders', to: 'latest', execute: true }],
  ['deleteGroup', 'billing', { execute: true }],
  ['redriveGroup', 'billing', { execute: true }],
  ['cancelRedrive', 'billing'],
  ['transactions'],
  ['commitTransaction', 'held'],
  ['abortTransaction', 'held'],
  ['deleteTopic', 'orders'],
  ['removeBroker', 0],
  ['removeReplica', 0, 1],
])('%s, which no broker carries out, takes an admin too', async ([call, ...given]) => {
  await using member = await createAdmin(site.optionsOf('member'));
  await expect(member[call](...given)).rejects.toMatchObject({ code: 'FORBIDDEN' });
  await using nobody = await createAdmin({ zookeeper: site.zookeeper, logger: QUIET });
  await expect(nobody[call](...given)).rejects.toMatchObject({ code: 'UNAUTHENTICATED' });
  await using admin = await createAdmin(site.optionsOf('admin'));
  expect(await admin.groups()).toEqual([]);
  expect(await admin.transactions()).toMatchObject([{ id: 'held', state: 'prepared' }]);
});

test('a user does not become an admin while the brokers are down', async (context) => {
  const { broker, optionsOf } = await securedBroker(context, { users: USERS });
  await broker.close();
  await using member = await createAdmin(optionsOf('member'));
  await expect(member.transactions()).rejects.toMatchObject({ code: 'BROKER_UNAVAILABLE' });
});

test('only a broker may replicate', async () => {
  const replicas = { from: 'another', to: ids.storageId };
  const guessed = { user: 'metaq-broker', password: site.broker.security.brokerPasswords.ownDigest };
  await expect(site.connect(undefined, { replicas })).rejects.toMatchObject({ code: 'UNAUTHENTICATED' });
  await expect(site.connect(undefined, { replicas, auth: guessed })).rejects.toMatchObject({
    code: 'UNAUTHENTICATED',
  });
  await expect(site.connect('admin', { replicas })).rejects.toMatchObject({ code: 'FORBIDDEN' });
  await site.connect(undefined, { replicas, ...site.broker.security.access });

  const admin = await site.connect('admin');
  await expect(admin.request('hello', { versions: [WIRE_VERSION], replicas })).rejects.toMatchObject({
    code: 'FORBIDDEN',
  });
  await expect(admin.request('replicate', { type: 'leaving' })).rejects.toMatchObject({ code: 'BAD_FRAME' });
});

test('a request that mixes topics is served where it may be', async () => {
  const partitions = [
    [ids.letters, 0],
    [ids.orders, 0],
  ];
  const batches = partitions.map(() => batchOf(['x'], { producerId: ++producerId }).bytes);
  const { reply } = await (await site.connect('writer')).request('produce', { partitions }, batches);
  expect(reply.results).toEqual([expect.objectContaining({ code: 'FORBIDDEN' }), expect.any(Number)]);
});
