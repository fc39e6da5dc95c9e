import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { allowClockMoves, moveClock } from '../support/clock.ts';
import { ownCluster } from '../support/consumers.ts';
import { openProducer } from '../support/producers.ts';
import { until } from '../support/registry.ts';
import { watchTopics } from '../support/staging.ts';

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;

allowClockMoves();

test.concurrent.for([
  ['ahead while it runs', 8 * DAY_MS, false],
  ['back while it runs', -8 * DAY_MS, false],
  ['ahead as it starts', 8 * DAY_MS, true],
] as const)(
  "a brief jump of a broker's clock, %s, changes nothing",
  async ([, jumpMs, restarts], context) => {
    const topics = { t: { numPartitions: 1, deletePolicy: 'delete,168', deleteWhen: '* * * * * ?' } };
    const { zookeeper, brokers } = await ownCluster(context, { settings: { topics } });
    const [broker] = brokers;
    const { producer } = await openProducer(context, { zookeeper });
    const startMs = Date.now();
    await producer.send('t', 'before');
    await producer.send('t', 'tomorrow', { delayMs: DAY_MS });

    moveClock(broker, jumpMs);
    if (restarts) await broker.restart();
    // Retention has a turn each second.
    await sleep(2500);
    await producer.send('t', 'during');
    await producer.send('t', 'delayed', { delayMs: 100 });
    const messages = [
      { value: 'delayed over HTTP', delayMs: 200 },
      { value: 'in an hour', delayMs: HOUR_MS },
    ];
    await fetch(`http://127.0.0.1:${broker.httpPort}/v1/topics/t/messages`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ messages }),
    });
    const reader = await watchTopics(context, zookeeper, 't');
    const expected = ['before', 'during', 'delayed', 'delayed over HTTP'];
    await until(() => expect(reader.values()).toEqual(expected));

    moveClock(broker, 0);
    await sleep(50);
    await producer.send('t', 'after');
    expect(await reader.settled(producer)).toEqual([...expected, 'after']);
    for (const { timestamp } of reader.seen) expect(Math.abs(timestamp - startMs)).toBeLessThan(HOUR_MS);
  },
);
