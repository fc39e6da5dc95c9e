// Sends the lines of its input in order, as fast as the brokers take them, and in bounded memory.
//
//   tail -F app.log | node examples/log-shipper.js
import { hostname } from 'node:os';
import { createInterface } from 'node:readline';
import { createProducer } from 'metaq';

function report(error) {
  console.error(`A line was not confirmed: ${error.message}`);
  process.exitCode = 1;
}

const producer = await createProducer({ compression: 'lz4' });
const key = hostname();

const lines = createInterface({ input: process.stdin, crlfDelay: Infinity });
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => lines.close());

for await (const line of lines) {
  // Sends that are not awaited share batches. `ready` holds the input back when the brokers fall behind.
  producer.send('logs', line, { key }).catch(report);
  await producer.ready();
}
await producer.close();
