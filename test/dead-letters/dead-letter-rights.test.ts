import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createAdmin } from '@metaq/admin';
import { createConsumer, NonRetriableError } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { valuesOf } from '../support/admin.ts';
import { type HttpBroker, httpBroker } from '../support/http.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';

const PASSWORD = 'a password for every user';
const RIGHTS = {
  root: { admin: true },
  member: { subscribe: 'orders', groups: 'g*', publish: 'parked' },
  /** Its pattern takes in the group's dead letters by accident. */
  prefix: { subscribe: 'g*, orders' },
  auditor: { subscribe: '*.dead-letters' },
  demoted: { subscribe: 'orders, salaries', groups: 'g*' },
};
const LETTERS = 'g.dead-letters';
const OWN = ['orders 0', 'orders 1', 'orders 2'];
const SECRET = ['salaries 0', 'salaries 1', 'salaries 2'];

let site: HttpBroker;
let folder: string;
const clients = [];

async function open(create, user, more = {}) {
  const client = await create({ ...site.options, auth: { user, password: PASSWORD }, ...more });
  clients.push(client);
  return client;
}
const as = (user) => ({ auth: `${user}:${PASSWORD}` });

/** Turns every message of these topics into a dead letter of the group. */
async function failAll(user, group, topics, options) {
  const consumer = await open(createConsumer, user, { group });
  const letters = [];
  consumer.on('deadLetter', (letter) => letters.push(letter));
  await consumer.subscribe(topics, () => Promise.reject(new NonRetriableError('no')), {
    concurrency: 3,
    ...options,
  });
  await until(() => expect(letters).toHaveLength(3 * topics.length));
  await consumer.close();
}

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'metaq-test-'));
  const passwordFile = join(folder, 'password');
  await writeFile(passwordFile, PASSWORD, { mode: 0o600 });
  const users = Object.fromEntries(
    Object.entries(RIGHTS).map(([name, rights]) => [name, { ...rights, passwordFile }]),
  );
  site = await httpBroker({ system: { numPartitions: 1 }, users }, as('root'));
  const producer = await open(createProducer, 'root');
  for (const value of [...OWN, ...SECRET]) await producer.send(value.split(' ')[0], value);
  await failAll('root', 'g', ['salaries', 'orders']);
  // One batch that mixes the two, compressed, and a last letter that is hidden.
  const packing = await open(createProducer, 'root', { compression: 'gzip' });
  const mixed = ['salaries', 'orders', 'salaries'].map((topic) => ({
    value: `${topic} mixed`,
    headers: { 'metaq-origin-topic': topic, padding: 'x'.repeat(100) },
  }));
  await packing.sendBatch(LETTERS, mixed);
});

afterAll(async () => {
  await Promise.allSettled(clients.map((client) => client.close({ timeoutMs: 0 })));
  await site.close();
  await rm(folder, { recursive: true });
});

const VISIBLE = [...OWN, 'orders mixed'];
const READERS = {
  async 'a consumer'(user, count) {
    const values = [];
    const consumer = await open(createConsumer, user);
    await consumer.subscribe(LETTERS, ({ value }) => values.push(value));
    await until(() => expect(values).toContain('orders mixed'));
    await until(() => expect(values.length).toBeGreaterThanOrEqual(count));
    return values;
  },
  'the admin client': async (user) =>
    valuesOf((await (await open(createAdmin, user)).browse(LETTERS)).messages),
  async 'the admin client, from the end'(user) {
    const { messages, unavailable } = await (await open(createAdmin, user)).browse(LETTERS, {
      from: 'latest',
    });
    expect(unavailable).toEqual([]);
    return valuesOf(messages);
  },
  async 'browsing over HTTP'(user) {
    return valuesOf(
      (await site.call('GET', `/v1/topics/${LETTERS}/messages`, undefined, as(user))).body.messages,
    );
  },
  async 'events over HTTP'(user, count) {
    const stream = await site.follow(`/v1/topics/${LETTERS}/events?from=earliest`, as(user));
    const [, ...events] = await stream.take(1 + count);
    stream.close();
    return events.map(({ data }) => data.value);
  },
};

test.for(Object.keys(READERS))('%s gives only the letters of topics that the user may read', async (way) => {
  for (const user of ['member', 'prefix'])
    expect((await READERS[way](user, 4)).sort(), user).toEqual(VISIBLE);
  expect(await READERS[way]('auditor', 9)).toHaveLength(9);
});

test('so does receiving over HTTP', async () => {
  const values = [];
  await until(async () => {
    const { body } = await site.call('POST', '/v1/groups/g-triage/receive', { topic: LETTERS }, as('member'));
    values.push(...valuesOf(body.messages));
    expect(values).toContain('orders mixed');
  });
  expect(values.sort()).toEqual(VISIBLE);
});

test.for([
  ['its own dead-letter topic', 'g-own', undefined],
  ['a topic that it may only publish to', 'g-parked', 'parked'],
])('a member writes its letters to %s, and gets them back in a redrive', async ([, group, deadLetter]) => {
  await failAll('root', group, ['salaries'], { deadLetter });
  await failAll('member', group, ['orders'], { deadLetter });
  const values = [];
  await (await open(createConsumer, 'member', { group })).subscribe('orders', ({ value }) =>
    values.push(value),
  );
  const admin = await open(createAdmin, 'root');
  await admin.redriveGroup(group, { execute: true });
  await until(async () => expect(await admin.redriveGroup(group)).toMatchObject({ letters: 0, pending: 3 }));
  expect(values.sort()).toEqual(OWN);
});

test('a member that has lost the right to a topic does not pass over its letters in a redrive', async () => {
  await failAll('demoted', 'g-demoted', ['salaries']);
  const consumer = await open(createConsumer, 'demoted', { group: 'g-demoted', logger: QUIET });
  const values = [];
  await consumer.subscribe('salaries', ({ value }) => values.push(value));
  await until(() => expect(consumer.assignment()).toHaveLength(1));
  const admin = await open(createAdmin, 'root');
  const grant = (subscribe) => {
    site.settings.users.demoted.subscribe = subscribe;
    return admin.reloadBrokers();
  };
  await grant('orders');
  await admin.redriveGroup('g-demoted', { execute: true });
  await until(() =>
    expect(consumer.health().problems[0].reason).toMatch(/delivered again yet.*may not read/),
  );
  expect(values).toEqual([]);
  await grant('salaries');
  await until(() => expect(values.sort()).toEqual(SECRET));
});
