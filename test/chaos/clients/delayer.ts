/** Sends messages that are due within a few seconds, half of them with keys. */
import { setTimeout as sleep } from 'node:timers/promises';
import { createProducer } from '@metaq/producer';
import { keepTrying, report, settings, stop } from '../client-side.ts';

const { name, options, topic, maxDelayMs } = settings;
const producer = await keepTrying(() => createProducer(options));
report('ready');

for (let count = 0; !stop.aborted; count++) {
  const id = `${name}:${count}`;
  const dueMs = Date.now() + ((count * 7919) % maxDelayMs);
  report('send', { id, dueMs, outcome: 'unknown' });
  void producer.send(topic, { id }, { deliverAt: dueMs, key: count % 2 ? id : undefined }).then(
    () => report('send', { id, dueMs, outcome: 'acknowledged' }),
    ({ outcome }) => report('send', { id, dueMs, outcome }),
  );
  if (count % 5 === 0) await sleep(50);
}
await producer.close({ timeoutMs: 40_000 }).catch(() => {});
