import { setTimeout as delay } from 'node:timers/promises';
import { createAdmin } from '@metaq/admin';
import { BrokerConnection } from '@metaq/common/client';
import { EncodedValue, PACKED_VALUE } from '@metaq/common/records';
import { NonRetriableError } from '@metaq/consumer';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { batchOf } from '../support/batches.ts';
import { topicScene } from '../support/consumers.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { failAt, handlerScene, QUICK, reasons } from '../support/handler-scene.ts';
import { Random } from '../support/random.ts';
import { until } from '../support/registry.ts';

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({
    settings: { system: { numPartitions: 1 }, topics: { '*': {}, closed: { acceptPublish: false } } },
  });
});
afterAll(() => cluster.close());

const sceneOf = (context) => handlerScene(context, cluster.zookeeper);

describe.concurrent('a bad message', () => {
  test.for([1, 20])(
    'one that always throws is a dead letter, at concurrency %i',
    async (concurrency, context) => {
      const scene = await sceneOf(context);
      await scene.send(100);
      const { events } = await scene.join({}, failAt(40), { concurrency, retry: QUICK });
      await Promise.all([scene.committed(100), scene.judge()]);
      expect([scene.handled().length, events.retry.map(({ attempt }) => attempt)]).toEqual([102, [1, 2]]);
      const [letter] = await scene.letters(1);
      expect(events.deadLetter).toMatchObject([
        { offset: 40, id: letter.id, attempts: 3, deadLetter: { offset: 0 } },
      ]);
      expect({ ...letter }).toMatchObject({
        key: 'key-40',
        value: { id: 'p:40' },
        headers: {
          'metaq-origin-group': scene.topic,
          'metaq-origin-topic': scene.topic,
          'metaq-origin-partition': '0-0',
          'metaq-origin-offset': '40',
          'metaq-error': 'no good',
        },
      });
    },
  );

  test('one that cannot be decoded is a dead letter at once, with its bytes', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(1);
    const { port } = cluster.brokers[0];
    const connection = new BrokerConnection({ host: '127.0.0.1', port });
    context.onTestFinished(() => connection.close());
    await connection.greeting;
    await (await topicOn(connection, scene.topic)).produce(undecodableBatch());
    await scene.send(98);
    const { events } = await scene.join();
    await Promise.all([scene.committed(100), scene.judge()]);
    const [{ value, headers }] = await scene.letters(1);
    expect([value, headers['metaq-undecodable'], events.retry]).toEqual([UNDECODABLE, 'true', []]);
  });

  test('one that ends the process is found, and only it is a dead letter', {
    timeout: 120_000,
  }, async (context) => {
    const scene = await sceneOf(context);
    await scene.send(100);
    const circuitBreaker = { failureShare: 0 };
    const subscribeOptions = { concurrency: 5, retry: { attempts: 2, backoffMs: 1 }, circuitBreaker };
    const options = { sessionTimeoutMs: 1500, diesAt: 'p:60', subscribeOptions };
    const attempts = [];
    for (let isDone = false; !isDone; ) {
      const member = scene.spawn(options, 'fragile-member');
      await until(async () => {
        isDone = (await scene.offset()) === 100;
        expect(isDone || member.child.exitCode === 9).toBe(true);
      });
      await member.end('SIGKILL');
      attempts.push(
        ...member.printed('start').flatMap(({ offset, attempt }) => (offset === 60 ? attempt : [])),
      );
    }
    // The deaths that come before the search are nobody's attempts.
    expect(attempts.slice(-3)).toEqual([1, 1, 2]);
    const [letter] = await scene.letters(1);
    expect([letter.value.id, letter.headers['metaq-error']]).toEqual([
      'p:60',
      expect.stringContaining('process ended'),
    ]);
    await scene.judge();
  });

  test('no commit passes one while its dead letter cannot be written', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(10);
    const { consumer } = await scene.join({}, failAt(4), {
      concurrency: 4,
      retry: QUICK,
      deadLetter: 'closed',
    });
    await until(() =>
      expect(reasons(consumer)).toEqual([expect.stringContaining('cannot be written to "closed"')]),
    );
    await scene.judge();
    await consumer.close();
    expect(await scene.offset()).toBe(4);
  });

  test('NonRetriableError skips the retries and the circuit breaker', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(20);
    const { events } = await scene.join({}, () => Promise.reject(new NonRetriableError('invalid')));
    await scene.committed(20);
    expect([events.deadLetter.length, events.retry]).toEqual([20, []]);
  });

  test('it is a dead letter also when the message of its error is not text', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(1);
    const error = Object.assign(new Error(), { message: ['total is missing'] });
    await scene.join({}, () => Promise.reject(error), { retry: QUICK });
    expect((await scene.letters(1))[0].headers['metaq-error']).toContain('total is missing');
  });

  test("the attempts that a handover passes on are not its batch's", async (context) => {
    const scene = await sceneOf(context);
    await scene.send(4);
    const retry = { attempts: 5, backoffMs: 1 };
    const first = await scene.open();
    await new Promise((resolve) => {
      first.consumer.on('retry', ({ attempt }) => attempt === 4 && resolve(first.consumer.close()));
      first.consumer.subscribe(scene.topic, failAt(0), { retry });
    });
    const { consumer, events } = await scene.open();
    const calls = [];
    const handler = (messages, { attempt }) => {
      calls.push([messages.map(({ offset }) => offset), attempt]);
      messages.forEach(failAt(0));
    };
    await consumer.subscribeBatches(scene.topic, handler, { retry });
    await scene.committed(4);
    expect([calls, events.deadLetter.length]).toEqual([
      [
        [[0], 5],
        [[1, 2, 3], 1],
      ],
      1,
    ]);
  });

  test('every attempt and the dead letter have the value as it was sent', async (context) => {
    const scene = await sceneOf(context);
    await scene.producer.sendBatch(scene.topic, [{ value: Buffer.from('a') }, { value: Buffer.from('b') }]);
    const seen = [];
    const spoil = ({ offset, value }) => {
      seen.push(String(value));
      value.fill(0);
      if (offset === 1) throw new Error('spoilt');
    };
    await (await scene.open()).consumer.subscribe(scene.topic, spoil, { retry: QUICK });
    expect([String((await scene.letters(1))[0].value), seen.join('')]).toEqual(['b', 'abbb']);
  });

  test("a batch's failure is not held against a message that is fetched again by itself", async (context) => {
    const scene = await sceneOf(context);
    // A reply has room for one of these.
    for (let count = 0; count < 6; count++) await scene.producer.send(scene.topic, Buffer.alloc(600_000));
    const { consumer, events } = await scene.open();
    await consumer.subscribeBatches(scene.topic, async (messages) => {
      await delay(messages[0].offset === 0 ? 500 : 0);
      if (messages.some(({ offset }) => offset === 3)) throw new NonRetriableError('no good');
    });
    await scene.committed(6);
    expect(events.deadLetter.map(({ offset }) => offset)).toEqual([3]);
  });

  test('a dead-letter topic that has been deleted is made again, and still never expires', async (context) => {
    const scene = await sceneOf(context);
    await using admin = await createAdmin({ zookeeper: cluster.zookeeper });
    const refuse = () => Promise.reject(new NonRetriableError('no good'));
    const { events } = await scene.join({}, refuse, { deadLetter: 'failed' });
    const policyAfter = async (letters) => {
      await scene.send(1);
      await until(() => expect(events.deadLetter).toHaveLength(letters));
      return (await admin.describeTopic('failed')).settings.deletePolicy;
    };
    const policy = await policyAfter(1);
    await admin.deleteTopic('failed', { execute: true });
    expect([policy, await policyAfter(2)]).toEqual(['delete,365000d', 'delete,365000d']);
  });

  test.for([1, 4])(
    'a batch is split to find its culprits, at concurrency %i',
    async (concurrency, context) => {
      const scene = await sceneOf(context);
      await scene.send(100);
      const finished = [];
      const { consumer, events } = await scene.open();
      const handler = (messages) => {
        messages.forEach(failAt(13, 77));
        finished.push(...messages.map(({ offset }) => offset));
      };
      await consumer.subscribeBatches(scene.topic, handler, { maxMessages: 40, retry: QUICK, concurrency });
      await scene.committed(100);
      expect(events.deadLetter.map(({ offset }) => offset).sort()).toEqual([13, 77]);
      expect([finished.length, new Set(finished).size]).toEqual([98, 98]);
    },
  );

  test.for([{ group: undefined }, { deadLetter: false }])(
    'with %o it is tried for ever',
    async (choice, context) => {
      const scene = await sceneOf(context);
      await scene.send(2);
      const { deadLetter, ...options } = choice;
      const { events } = await scene.join(options, failAt(0), {
        deadLetter,
        retry: { ...QUICK, maxBackoffMs: 1 },
      });
      await until(() => expect(events.retry.length).toBeGreaterThan(10));
      expect([new Set(scene.handled()), events.deadLetter]).toEqual([new Set([0]), []]);
    },
  );
});

test.concurrent('dead letters are taken and kept, whatever server.ini says of other topics', async (context) => {
  const site = await brokerSite(context);
  const system = { deletePolicy: 'delete,1s', deleteWhen: '* * * * * ?', retentionBytes: 1 << 20 };
  const { connect } = await site.start({
    system,
    topics: { orders: { deletePolicy: 'delete,1' }, brief: {} },
  });
  const scene = await topicScene(context, site.zookeeper, 'orders');
  await scene.send(1);
  for (const deadLetter of [undefined, 'own name', 'brief']) {
    const { events } = await scene.join({ group: deadLetter ?? 'orders' }, failAt(0), {
      deadLetter,
      retry: QUICK,
    });
    await until(() => expect(events.deadLetter).toHaveLength(1));
  }
  const connection = await connect();
  const startOf = async (topic) => {
    const partitions = [[(await topicOn(connection, topic)).topicId, 0]];
    return (await connection.request('offsets', { partitions, at: 'earliest' })).reply.offsets[0];
  };
  await until(async () => expect(await startOf('brief')).toBe(1));
  expect([await startOf('orders.dead-letters'), await startOf('own name')]).toEqual([0, 0]);
});

describe.concurrent('keys', () => {
  test.for([1, 10])(
    'a key waits for its retries through a restart, at concurrency %i',
    async (concurrency, context) => {
      const scene = await sceneOf(context);
      await scene.send(2, { key: 'failing' });
      await scene.send(50);
      const first = await scene.join({}, failAt(0), { concurrency, retry: { backoffMs: 600_000 } });
      await until(() =>
        expect([first.events.retry.length, scene.handled().length]).toEqual([1, concurrency > 1 ? 51 : 1]),
      );
      await first.consumer.close();
      expect(await scene.offset()).toBe(0);
      const ofKey = [];
      const work = ({ key, offset }, { attempt }) => {
        if (key === 'failing') ofKey.push(`${offset}:${attempt}`);
        if (offset === 0 && attempt === 2) throw new Error('again');
      };
      await scene.join({}, work, { concurrency, retry: { backoffMs: 20 } });
      await Promise.all([scene.committed(52), scene.judge()]);
      expect(ofKey).toEqual(['0:2', '0:3', '1:1']);
    },
  );

  test('a slow key holds up only itself, and after a kill no commit has passed it', async (context) => {
    const scene = await sceneOf(context);
    await Promise.all(
      Array.from({ length: 1000 }, (_, index) => scene.send(1, { key: `key-${index % 100}` })),
    );
    const subscribeOptions = { concurrency: 20 };
    const member = scene.spawn(
      { sessionTimeoutMs: 3000, hangsAt: 'p:307', subscribeOptions },
      'fragile-member',
    );
    await Promise.all([member.prints('end', 993), scene.committed(307)]);
    await member.end('SIGKILL');
    expect([
      await scene.offset(),
      scene.handled().filter((offset) => offset > 307 && offset % 100 === 7),
    ]).toEqual([307, []]);
    // The finished messages do not come again, so it takes new ones to fill the handlers.
    await scene.send(200);
    let running = 0;
    let most = 0;
    const work = async () => {
      most = Math.max(most, ++running);
      await delay(1);
      running--;
    };
    await scene.join({}, work, subscribeOptions);
    await Promise.all([scene.committed(1200), scene.judge()]);
    expect(most).toBe(20);
  });

  test("what waits for a slow key is bounded by the consumer's buffer", async (context) => {
    const scene = await sceneOf(context);
    await scene.send(2000, { key: 'slow' });
    await scene.send(1, { key: 'behind' });
    let release = () => {};
    const gate = new Promise((resolve) => (release = resolve));
    const { consumer } = await scene.join({ maxBufferBytes: 65_536 }, () => gate, {
      concurrency: 5,
      slowHandlerMs: 500,
    });
    await until(() => expect(consumer.health().ok).toBe(false));
    expect(scene.handled()).toEqual([0]);
    release();
    await scene.judge();
  });
});

describe.concurrent('outages', () => {
  test.for([1, 20])(
    'the circuit breaker keeps the topic from being drained, at concurrency %i',
    async (concurrency, context) => {
      const scene = await sceneOf(context);
      await scene.send(300);
      let lastFailingAttempt = 4;
      const work = (_, { attempt }) => {
        if (attempt <= lastFailingAttempt) throw new Error('the database is down');
      };
      const retry = { attempts: 5, backoffMs: 5, maxBackoffMs: 50 };
      const { consumer, events } = await scene.join({}, work, { concurrency, retry });
      const recover = () => {
        lastFailingAttempt = 0;
      };
      consumer.on('retry', ({ attempt }) => attempt === lastFailingAttempt && recover());
      await scene.committed(300);
      expect(events.deadLetter).toEqual([]);

      lastFailingAttempt = Number.POSITIVE_INFINITY;
      await scene.send(300);
      await until(() => expect(events.retry.at(-1).attempt).toBeGreaterThan(10));
      await until(() =>
        expect(reasons(consumer)).toEqual([expect.stringContaining('circuit breaker is open')]),
      );
      expect(new Set(scene.handled()).size).toBeLessThan(450);
      recover();
      await Promise.all([scene.committed(600), scene.judge()]);
      // Side by side, more than half of the window has failed before any message has used up its attempts.
      expect([events.deadLetter.length, reasons(consumer)]).toEqual([concurrency === 1 ? 10 : 0, []]);
    },
  );

  test('scattered bad messages that run out of attempts together do not open the circuit breaker', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(97);
    const bad = Array.from({ length: 9 }, (_, index) => 10 * index);
    const { events } = await scene.join({}, failAt(...bad), {
      concurrency: 10,
      retry: { attempts: 2, backoffMs: 300 },
    });
    await scene.committed(97);
    expect(events.deadLetter).toHaveLength(9);
  });

  test.for([
    [1, { window: 2, failureShare: 0 }],
    [7, undefined],
    [30, { window: 100 }],
    [30, false],
  ])(
    '%i bad messages in a row do not block the good ones, with the breaker %o',
    async ([count, circuitBreaker], context) => {
      const scene = await sceneOf(context);
      await scene.send(40);
      const bad = Array.from({ length: count }, (_, index) => 3 + index);
      const { events } = await scene.join({}, failAt(...bad), { retry: QUICK, circuitBreaker });
      await scene.committed(40);
      expect(events.deadLetter.map(({ offset }) => offset)).toEqual(bad);
    },
  );

  test('an outage in which nine calls of ten fail makes few dead letters', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(500, {});
    const random = new Random(1);
    const work = () => random.chance(0.9) && Promise.reject(new Error('overloaded'));
    const retry = { attempts: 10, backoffMs: 0, maxBackoffMs: 0 };
    const { events } = await scene.join({}, work, { concurrency: 20, retry });
    await scene.committed(500);
    // A third of the messages fail ten times in a row.
    expect(events.retry.filter(({ attempt }) => attempt === 10).length).toBeGreaterThan(100);
    expect(events.deadLetter.length).toBeLessThanOrEqual(10);
  });

  test('a handler that never ends shows in health()', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(3);
    const work = ({ offset }) => offset === 1 && new Promise(() => {});
    const { consumer } = await scene.join({}, work, { slowHandlerMs: 50 });
    await until(() =>
      expect(reasons(consumer)).toEqual([expect.stringMatching(/offset 1 has been running/)]),
    );
    await scene.committed(1);
  });

  test('with handlerTimeoutMs its signal aborts, and the attempt fails', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(3);
    const signals = [];
    const work = ({ offset }, { attempt, signal }) =>
      signals.push(signal) && offset === 1 && attempt === 1 && delay(1e6, null, { signal }).catch(() => {});
    const { events } = await scene.join({}, work, { handlerTimeoutMs: 50, retry: QUICK });
    await Promise.all([scene.committed(3), scene.judge()]);
    expect(signals.map(({ aborted }) => aborted)).toEqual([false, true, false, false]);
    expect(events.retry).toMatchObject([{ offset: 1, error: { code: 'TIMEOUT' } }]);
  });
});

test('wrong delivery options are refused by name', async (context) => {
  const { consumer } = await (await sceneOf(context)).open();
  for (const [options, text] of [
    [{ concurrency: 0 }, 'option concurrency'],
    [{ retry: { atempts: 2 } }, 'The nearest is attempts'],
    [{ retry: { backoffMs: 9, maxBackoffMs: 8 } }, 'retry.maxBackoffMs'],
    [{ deadLetter: 't' }, 'deadLetter names "t"'],
    [{ deadLetter: true }, 'option deadLetter'],
    [{ circuitBreaker: true }, 'option circuitBreaker'],
    [{ circuitBreaker: { window: 1 } }, 'option window'],
    [{ circuitBreaker: { failureShare: 50 } }, 'option failureShare'],
    [{ circuitBreaker: { windw: 5 } }, 'The nearest is window'],
    [{ handlerTimeoutMs: 2 ** 31 }, 'option handlerTimeoutMs'],
  ]) {
    await expect(consumer.subscribe('t', () => {}, options)).rejects.toThrow(text);
  }
  expect(() => consumer.messages('t', { retry: {} })).toThrow('retry');
  expect(() => consumer.pause(undefined, '0-0')).toThrow('topic name');
});

/** In msgpack, an array that lacks two of its three items. */
const UNDECODABLE = Buffer.from([0x93, 0x01]);

function undecodableBatch() {
  return batchOf([new EncodedValue(PACKED_VALUE, UNDECODABLE)]);
}
