import dns from 'node:dns';
import { createAdmin } from '@metaq/admin';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { expect, test, vi } from 'vitest';
import { reservePort } from '../../packages/testing/src/ports.ts';
import { brokerSite } from '../support/embedded-broker.ts';
import { QUIET } from '../support/quiet.ts';
import { openRegistry, recordEvents, until } from '../support/registry.ts';
import { freshRoot, proxyZooKeeper } from '../support/zookeeper.ts';

/** How long a resolver takes to try its second server. */
const LOOKUP_MS = 5000;

// Names under .test lead to loopback: slowly, and those under .once.test only the first time.
const { lookup } = dns;
const asked = new Set<string>();
vi.spyOn(dns, 'lookup').mockImplementation((host, options, done) => {
  if (!host.endsWith('.test')) return lookup(host, options, done);
  if (asked.has(host) && host.endsWith('.once.test')) return;
  asked.add(host);
  setTimeout(() => lookup('127.0.0.1', options, done), LOOKUP_MS);
});

test.concurrent('a session begins after a slow lookup, and resumes without waiting for another', async (context) => {
  const { proxy, zookeeper } = await proxyZooKeeper(freshRoot());
  context.onTestFinished(() => proxy.close());
  const registry = await openRegistry(context, { zookeeper: zookeeper.replace('127.0.0.1', 'zk.once.test') });
  const events = recordEvents(registry);
  proxy.cut();
  await until(() => expect(events).toEqual(['disconnected', 'connected']));
});

test.concurrent.for([
  [
    'admin',
    async (options) => {
      await using admin = await createAdmin(options);
      await admin.createTopic('t');
      expect(await admin.brokers()).toMatchObject([{ up: true }]);
    },
  ],
  [
    'producer',
    async (options) => {
      await using producer = await createProducer(options);
      expect(await producer.send('t', 'value')).toMatchObject({ offset: 0 });
    },
  ],
  [
    'consumer',
    async (options) => {
      await using consumer = await createConsumer({ ...options, group: 'g' });
      await expect(consumer.subscribe('closed', () => {})).rejects.toMatchObject({
        code: 'SUBSCRIBE_REFUSED',
      });
    },
  ],
])("a new %s gets its broker's answer after a slow lookup", async ([name, use], context) => {
  const { start, zookeeper } = await brokerSite(context);
  const system = { hostName: `${name}.test`, bindAddress: '127.0.0.1' };
  const topics = { '*': {}, closed: { acceptSubscribe: false } };
  // With a port of its own to advertise, the broker does not check the name.
  const { broker } = await start({ system: { ...system, ...(await samePorts()) }, topics });
  expect(broker.host).toBe(system.hostName);
  await use({ zookeeper, logger: QUIET, sessionTimeoutMs: 20_000 });
});

async function samePorts() {
  const port = await reservePort();
  return { serverPort: port, advertisedPort: port };
}
