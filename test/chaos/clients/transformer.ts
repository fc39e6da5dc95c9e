/** A member of a group that makes one output of each input, a transaction to a batch, and now and then aborts first. */
import { once } from 'node:events';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { History, type Probe } from '../../support/history.ts';
import { keepTrying, report, settings, stop } from '../client-side.ts';

const { name, options, topic, output } = settings;
const history = new History(name);
const producer = await keepTrying(() => createProducer(options));
const consumer = await keepTrying(() => createConsumer({ ...options, group: topic }));
let transactions = 0;

await keepTrying(() =>
  consumer.subscribeBatches<Probe>(
    topic,
    async (messages) => {
      const isDoomed = ++transactions % 20 === 0;
      const inputs = messages.map(({ value }) => value.id);
      await history.transaction(
        (probes) =>
          producer.transaction(
            async (tx) => {
              const sends = probes.map((probe) => tx.send(output, probe));
              for (const message of messages) tx.ack(message);
              if (!isDoomed) return;
              await Promise.all(sends);
              throw Object.assign(new Error('Aborted on purpose.'), { outcome: 'not-written' });
            },
            { timeoutMs: 10_000 },
          ),
        { count: inputs.length, onChange: (record) => report('transaction', { ...record, inputs }) },
      );
    },
    // Large enough to work off what piled up during a fault before the next one.
    { maxMessages: 256, retry: { backoffMs: 20, maxBackoffMs: 500 }, deadLetter: false },
  ),
);
report('ready');
if (!stop.aborted) await once(stop, 'abort');
await consumer.close({ timeoutMs: 20_000 });
await producer.close({ timeoutMs: 20_000 });
