import { createAdmin } from '@metaq/admin';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { expect, type TestContext } from 'vitest';
import { brokerSite } from './embedded-broker.ts';
import { QUIET } from './quiet.ts';
import { until } from './registry.ts';

/** A site for in-process brokers, with an admin client and a producer that close with the test. */
export async function adminSite(context: TestContext) {
  const site = await brokerSite(context);
  const options = { zookeeper: site.zookeeper, logger: QUIET, sessionTimeoutMs: 20_000 };
  const closing = (client) => {
    context.onTestFinished(() => client.close({ timeoutMs: 0 }).catch(() => {}));
    return client;
  };
  const admin = closing(await createAdmin(options));
  const producer = closing(await createProducer(options));

  async function subscribe(topic: string, more = {}) {
    const consumer = closing(await createConsumer({ ...options, ...more }));
    const messages = [];
    await consumer.subscribe(topic, (message) => void messages.push({ ...message }));
    return { consumer, messages };
  }

  /** Waits for `count` messages, commits them, and gives all that came. */
  async function read(topic: string, count: number, more = {}) {
    const { consumer, messages } = await subscribe(topic, more);
    await until(() => expect(messages.length).toBeGreaterThanOrEqual(count));
    await consumer.close();
    return messages;
  }
  return { ...site, options, admin, producer, closing, subscribe, read };
}

export const valuesOf = (messages) => messages.map(({ value }) => value);
export const numbered = (count: number, fields = (_: number) => ({})) =>
  Array.from({ length: count }, (_, value) => ({ value, ...fields(value) }));
