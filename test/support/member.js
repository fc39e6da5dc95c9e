// A group member in a process of its own. It prints a line of JSON for all that happens, and closes on SIGTERM.
import { writeSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { createConsumer } from 'metaq/consumer';

const { topic, handlerMs = 0, hangsAt, onlyMemory, ...options } = JSON.parse(process.argv[2]);
const print = (type, fields) =>
  writeSync(1, `${JSON.stringify({ type, atUs: Number(process.hrtime.bigint()) / 1000, ...fields })}\n`);
const log = (_, message) => print('log', { message });

const consumer = await createConsumer({
  ...options,
  logger: { debug() {}, info() {}, warn: log, error: log },
});
process.once('SIGTERM', () => consumer.close());
for (const event of ['assigned', 'revoked', 'lost']) consumer.on(event, () => print(event));

let handled = 0;
await consumer.subscribe(topic, async ({ value, partition, offset }, { signal, epoch }) => {
  if (onlyMemory && ++handled % 500 === 0) {
    globalThis.gc();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    print('memory', { bytes: heapUsed + arrayBuffers });
  }
  if (!onlyMemory) print('start', { id: value.id, partition, offset, epoch });
  await delay(offset === hangsAt ? 1e9 : handlerMs);
  if (!onlyMemory) print('end', { partition, offset, epoch, isExcused: signal.aborted });
});
