import { createConsumer } from '@metaq/consumer';
import { createProducer, type ProducerOptions } from '@metaq/producer';
import type { TestContext } from 'vitest';

/** A producer that closes with the test, and the warnings and errors that it has logged. */
export async function openProducer({ onTestFinished }: TestContext, options: ProducerOptions) {
  const logged: string[] = [];
  const note = (_: object, message: string) => void logged.push(message);
  const logger = { debug() {}, info() {}, warn: note, error: note };
  const sessionTimeoutMs = options.brokers ? undefined : 20_000;
  const producer = await createProducer({ sessionTimeoutMs, logger, ...options });
  // A test may leave sends unsettled on purpose.
  onTestFinished(() => producer.close({ timeoutMs: 0 }).catch(() => {}));
  return { producer, logged };
}

/** What a send resolved or rejected with. */
export function outcomeOf<Result>(promise: Promise<Result>) {
  return promise.catch((error) => error);
}

/** Every message of `topic`. It first writes a mark to each of `partitions`, and reads up to those. */
export async function readTopic(zookeeper: string, topic: string, partitions: string[]) {
  const options = { zookeeper, sessionTimeoutMs: 20_000 };
  await using producer = await createProducer(options);
  const marks = await producer.sendBatch(
    topic,
    partitions.map((partition) => ({ value: '', tag: 'mark', partition })),
  );
  const unseen = new Set(marks.map(({ id }) => id));
  const stored = [];
  await using consumer = await createConsumer(options);
  for await (const message of consumer.messages(topic)) {
    if (message.tag !== 'mark') stored.push(message);
    unseen.delete(message.id);
    if (unseen.size === 0) break;
  }
  return stored;
}
