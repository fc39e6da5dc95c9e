// A group member in a process of its own. It prints a line of JSON for all that happens, and closes on SIGTERM.
import { writeSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { createConsumer } from 'metaq/consumer';

const { topic, handlerMs = 0, hangsAt, onlyMemory, freezesIn, ...options } = JSON.parse(process.argv[2]);
const print = (type, fields) =>
  writeSync(1, `${JSON.stringify({ type, atUs: Number(process.hrtime.bigint()) / 1000, ...fields })}\n`);
const log = (_, message) => print('log', { message });

const consumer = await createConsumer({
  ...options,
  logger: { debug() {}, info() {}, warn: log, error: log },
});
process.once('SIGTERM', () => consumer.close());
for (const event of ['assigned', 'revoked', 'lost']) consumer.on(event, () => print(event));

// On SIGUSR2 it freezes itself at a known place. A SIGSTOP from outside can fall between the look at the lease
// and the handler's first line, which no program can guard.
let isToFreeze = false;
function mayFreezeIn(place) {
  if (!isToFreeze || place !== freezesIn) return;
  isToFreeze = false;
  process.kill(process.pid, 'SIGSTOP');
}
process.on('SIGUSR2', () => {
  isToFreeze = true;
  mayFreezeIn('the event loop');
});

let handled = 0;
async function handle({ value, partition, offset }, { signal, epoch }) {
  if (onlyMemory && ++handled % 500 === 0) {
    globalThis.gc();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    print('memory', { bytes: heapUsed + arrayBuffers });
  }
  if (!onlyMemory) print('start', { id: value.id, partition, offset, epoch });
  await delay(offset === hangsAt ? 1e9 : handlerMs);
  if (!onlyMemory) print('end', { partition, offset, epoch, isExcused: signal.aborted });
  mayFreezeIn('a handler');
}

function maxMessages() {
  mayFreezeIn('maxMessages');
  return 1;
}

if (freezesIn !== 'maxMessages') await consumer.subscribe(topic, handle);
else
  await consumer.subscribeBatches(topic, ([message], context) => handle(message, context), { maxMessages });
