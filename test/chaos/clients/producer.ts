/** Sends probes at a steady rate without awaiting them: over `keys` keys, or with none. */
import { setTimeout as sleep } from 'node:timers/promises';
import { createProducer } from '@metaq/producer';
import { History } from '../../support/history.ts';
import { keepTrying, report, settings, stop } from '../client-side.ts';

const BURSTS_A_SECOND = 20;

const { name, options, topic, keys, perSecond, compression } = settings;
const history = new History(name);
const producer = await keepTrying(() => createProducer({ ...options, compression }));
report('ready');

while (!stop.aborted) {
  for (let left = perSecond / BURSTS_A_SECOND; left > 0; left--) {
    const key = keys ? `key-${history.sends.length % keys}` : undefined;
    const send = (probe) => {
      report('send', history.sends.at(-1));
      return producer.send(topic, probe, { key });
    };
    // Another replica is always in sync, so not even a message without a key may be stored twice.
    void history.send(send, { topic, key, mayReroute: false }).then((outcome) => report('send', outcome));
  }
  await sleep(1000 / BURSTS_A_SECOND);
}
// A send that fails is in the history.
await producer.close({ timeoutMs: 40_000 }).catch(() => {});
