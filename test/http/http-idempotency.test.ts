import { hashPassword } from '@metaq/broker';
import { afterAll, expect, test } from 'vitest';
import { numbered, valuesOf } from '../support/admin.ts';
import { httpBroker, refusalOf } from '../support/http.ts';

const user = { passwordHash: await hashPassword('secret'), admin: true };
const site = await httpBroker({ users: { one: user, two: user } }, { auth: 'one:secret' });

afterAll(() => site.close());

const publish = (topic, key, messages, auth = 'one:secret') =>
  site.call(
    'POST',
    `/v1/topics/${topic}/messages`,
    { messages },
    { auth, headers: { 'idempotency-key': key } },
  );
const storedIn = async (topic) =>
  valuesOf((await site.call('GET', `/v1/topics/${topic}/messages`)).body.messages).sort();

test('repeats with one Idempotency-Key, at once or later, get one answer and store once', async () => {
  const messages = [...numbered(2), { value: 2, key: {} }];
  const replies = await Promise.all([1, 2, 3].map(() => publish('repeated', 'k', messages)));
  replies.push(await publish('repeated', 'k', messages));
  for (const reply of replies) expect(reply).toMatchObject({ status: 207, body: replies[0].body });
  expect(replies.filter(({ headers }) => headers['idempotent-replayed'])).toHaveLength(3);
  expect(await storedIn('repeated')).toEqual([0, 1]);
  expect(refusalOf(await publish('repeated', 'k', numbered(1)))).toBe('422 INVALID_OPTION');
});

test('a key belongs to one user and one topic', async () => {
  await publish('left', 'k', numbered(1));
  await publish('left', 'k', numbered(1), 'two:secret');
  await publish('right', 'k', numbered(1));
  expect([await storedIn('left'), await storedIn('right')]).toEqual([[0, 0], [0]]);
});

test('a request that stored nothing can be tried again with its key', async () => {
  await site.call('PUT', '/v1/topics/closed', { acceptPublish: false });
  expect(refusalOf(await publish('closed', 'k', numbered(1)))).toBe('403 PUBLISH_REFUSED');
  await site.call('PATCH', '/v1/topics/closed', { acceptPublish: true });
  await expect
    .poll(async () => (await publish('closed', 'k', numbered(1))).status, { timeout: 60_000 })
    .toBe(200);
  expect(await storedIn('closed')).toEqual([0]);
});
