import { createProducer, type ProducerOptions } from '@metaq/producer';
import type { TestContext } from 'vitest';

/** A producer that closes with the test, and the warnings and errors that it has logged. */
export async function openProducer({ onTestFinished }: TestContext, options: ProducerOptions) {
  const logged: string[] = [];
  const note = (_: object, message: string) => void logged.push(message);
  const logger = { debug() {}, info() {}, warn: note, error: note };
  const producer = await createProducer({ sessionTimeoutMs: 20_000, logger, ...options });
  // A test may leave sends unsettled on purpose.
  onTestFinished(() => producer.close({ timeoutMs: 0 }).catch(() => {}));
  return { producer, logged };
}

/** What a send resolved or rejected with. */
export function outcomeOf<Result>(promise: Promise<Result>) {
  return promise.catch((error) => error);
}
