/** A member of a group, whose handler takes a moment now and then. With `fails`, it also throws, except in a redrive. */
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createConsumer } from '@metaq/consumer';
import { History, type Probe } from '../../support/history.ts';
import { keepTrying, report, settings, stop } from '../client-side.ts';
import { ATTEMPTS, failsAt } from '../fates.ts';

const { options, topic, group, fails } = settings;
const history = new History();
const consumer = await keepTrying(() => createConsumer({ ...options, group }));
consumer.on('gap', (gap) => report('gap', gap));

await keepTrying(() =>
  consumer.subscribe<Probe>(
    topic,
    async (message, { signal, attempt, isRedriven }) => {
      const handling = history.start(message, group);
      report('start', { ...handling, isRedriven });
      if (message.offset % 10 === 0) await sleep(5);
      history.end(handling, { isExcused: signal.aborted });
      report('end', handling);
      if (fails && !isRedriven && failsAt(message.value, attempt)) throw new Error('A planned failure.');
    },
    fails && { concurrency: 8, retry: { attempts: ATTEMPTS, backoffMs: 10 } },
  ),
);
report('ready');
if (!stop.aborted) await once(stop, 'abort');
await consumer.close();
