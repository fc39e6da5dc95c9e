import { createAdmin } from '@metaq/admin';
import { Registry } from '@metaq/common/zookeeper';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { httpBroker } from '../support/http.ts';
import { QUIET } from '../support/quiet.ts';
import { openRegistry, until } from '../support/registry.ts';
import { askZooKeeper, ownZooKeeper } from '../support/zookeeper.ts';

const DEFAULT_LIMIT = 60;

let server: Awaited<ReturnType<typeof ownZooKeeper>>;
beforeAll(async () => {
  server = await ownZooKeeper({ settings: { maxClientCnxns: DEFAULT_LIMIT, forceSync: 'no' } });
});
afterAll(() => server.close());

/** Not counting the one that asks. */
const connections = async () => Number(/Connections: (\d+)/.exec(await askZooKeeper(server, 'srvr'))[1]) - 1;
const range = (length: number) => Array.from({ length }, (_, index) => index);

test('a busy broker holds two connections, and a process with 210 clients one', async (context) => {
  const zookeeper = `${server.address}/busy`;
  const site = await httpBroker({ zookeeper: { 'zk.zkConnect': zookeeper } });
  context.onTestFinished(() => site.close());
  const topics = range(4).map((index) => `t${index}`);
  for (const topic of topics) await site.publish(topic, [{ value: topic }]);
  const events = await site.follow('/v1/topics/t0/events');
  await site.call('GET', '/v1/topics');
  await Promise.all(
    range(8).flatMap((group) =>
      topics.map((topic) => site.take(`g${group}`, 1, { topic, leaseMs: 600_000 })),
    ),
  );
  await until(async () => expect(await connections()).toBe(2));
  events.close();

  const options = { zookeeper, logger: QUIET, sessionTimeoutMs: 30_000 };
  const consumers = await Promise.all(
    range(70).map((index) => createConsumer({ ...options, group: `c${index}` })),
  );
  const others = await Promise.all(range(70).flatMap(() => [createProducer(options), createAdmin(options)]));
  context.onTestFinished(() => Promise.all([...consumers, ...others].map((client) => client.close())));
  const values = [];
  await Promise.all(
    consumers.map((consumer) => consumer.subscribe('t1', ({ value }) => void values.push(value))),
  );
  await until(() => expect(values).toEqual(Array(70).fill('t1')));
  await until(async () => expect(await connections()).toBe(3));

  await consumers[0].close();
  await until(async () => expect(await others[1].describeGroup('c0')).toMatchObject({ members: [] }));
  expect((await others[1].describeGroup('c1')).members).toHaveLength(1);
});

test('the connection that passes the limit is told of it', async (context) => {
  const zookeeper = server.address;
  await Promise.all(range(DEFAULT_LIMIT).map(() => openRegistry(context, { zookeeper })));
  const { message } = await Registry.connect({ zookeeper, connectTimeoutMs: 3000 }).catch((error) => error);
  expect(message).toContain('maxClientCnxns connections (60 by default');
});
