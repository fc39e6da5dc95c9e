// A group member whose handler ends the process at some messages. It prints each start, and closes on SIGTERM.
import { writeSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { createConsumer } from 'metaq/consumer';

const { topic, diesAt, hangsAt, subscribeOptions, ...options } = JSON.parse(process.argv[2]);
const print = (type, fields) =>
  writeSync(1, `${JSON.stringify({ type, atUs: Number(process.hrtime.bigint()) / 1000, ...fields })}\n`);

const consumer = await createConsumer({
  ...options,
  logger: { debug() {}, info() {}, warn() {}, error() {} },
});
process.once('SIGTERM', () => consumer.close());
await consumer.subscribe(
  topic,
  async ({ value, partition, offset }, { attempt, epoch }) => {
    print('start', { id: value.id, partition, offset, epoch, attempt });
    if (value.id === diesAt) process.exit(9);
    await (value.id === hangsAt ? new Promise(() => {}) : setImmediate());
    print('end', { partition, offset, epoch, isExcused: false });
  },
  subscribeOptions,
);
