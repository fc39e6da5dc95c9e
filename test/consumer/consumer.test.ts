import { on, once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { paths } from '@metaq/common/zookeeper';
import { createConsumer } from '@metaq/consumer';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { openConsumer, ownCluster, topicScene } from '../support/consumers.ts';
import { until } from '../support/registry.ts';

const FIRST = { partition: '0-0' };
const SECOND = { partition: '0-1' };
/** Longer than a test may take, so a `close` that waits for it fails the test. */
const FOR_EVER = { timeoutMs: 600_000 };

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ settings: { system: { numPartitions: 2 } } });
});
afterAll(() => cluster.close());

const sceneOf = (context) => topicScene(context, cluster.zookeeper, context.task.name.slice(0, 100).trim());
const committed = (scene, offset) =>
  until(async () => expect((await scene.offsets())['0-0']).toBe(String(offset)));

describe.concurrent('reading', () => {
  test('a handler gets what was sent, also a message larger than the buffer', async (context) => {
    const { producer, topic, open } = await sceneOf(context);
    const sent = [
      { value: { total: 19.5, at: new Date(5) }, key: 'k', tag: 'paid', headers: { a: 'b' }, id: 'own' },
      { value: 'x'.repeat(3_000_000), ...FIRST },
      { value: 'after it', ...FIRST },
    ];
    const results = await producer.sendBatch(topic, sent);
    const got = [];
    const { consumer } = await open({ maxBufferBytes: 65_536 });
    await consumer.subscribe(topic, (message) => got.push(message));
    await until(() => expect(got).toHaveLength(3));
    for (const [index, result] of results.entries()) {
      expect({ ...got.find(({ id }) => id === result.id) }).toMatchObject({
        topic,
        ...sent[index],
        ...result,
      });
    }
  });

  test('without a group, each consumer reads everything and ZooKeeper keeps nothing', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(50);
    const before = await scene.registry.read(paths.group(scene.topic));
    await Promise.all([scene.join({ group: undefined }), scene.join({ group: undefined })]);
    await until(() => expect(scene.history.handlings).toHaveLength(100));
    expect(await scene.registry.read(paths.group(scene.topic))).toBe(before);
  });

  test("'latest' is committed before subscribe resolves, once, though members race", async (context) => {
    const scene = await sceneOf(context);
    await scene.producer.sendBatch(scene.topic, Array(3).fill({ value: 'old', ...FIRST }));
    const members = await Promise.all([1, 2, 3, 4].map(() => scene.join({ from: 'latest' })));
    expect(await scene.offsets()).toEqual({ '0-0': '3', '0-1': '0' });
    await Promise.all(members.map(({ consumer }) => consumer.close()));
    await scene.send(20);
    await scene.join({ from: 'latest' });
    await scene.judge();
  });

  test("a subscriber creates a topic that a pattern allows, and 'latest' misses none of it", async (context) => {
    const scene = await sceneOf(context);
    const member = await scene.join({ from: 'latest' });
    await until(() => expect(member.partitions()).toEqual(['0-0', '0-1']));
    await scene.send(20);
    await scene.judge();
    expect(member.logged).toEqual([]);
  });

  test('a Date starts at the first message appended from then on', async (context) => {
    const scene = await sceneOf(context);
    await scene.producer.send(scene.topic, 'old', FIRST);
    const from = new Date(Date.now() + 1);
    await until(() => expect(Date.now()).toBeGreaterThan(+from));
    await scene.send(3, FIRST);
    await scene.join({ from });
    await scene.judge();
  });

  test('batches hold one partition in order, and one that fails comes again whole', async (context) => {
    const scene = await sceneOf(context);
    await Promise.all([scene.send(25, FIRST), scene.send(5, SECOND)]);
    const { consumer } = await scene.open();
    const batches = { '0-0': [], '0-1': [] };
    const handler = (messages, { attempt }) => {
      batches[messages[0].partition].push([messages[0].offset, messages.at(-1).offset]);
      if (messages[0].offset === 10 && attempt === 1) throw new Error('once');
    };
    await consumer.subscribeBatches(scene.topic, handler, { maxMessages: 10 });
    await committed(scene, 25);
    expect(batches['0-0'].join(' ')).toBe('0,9 10,19 10,19 20,24');
    expect(batches['0-1']).toEqual([[0, 4]]);
  });

  test('a loop finishes a message by asking for the next or by ack, and not by leaving', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(6, FIRST);
    const { consumer } = await scene.open();
    for await (const { offset } of consumer.messages(scene.topic)) if (offset === 2) break;
    await committed(scene, 2);
    const seen = [];
    for await (const message of consumer.messages(scene.topic)) {
      seen.push(message.offset);
      if (message.offset < 3) continue;
      consumer.ack(message);
      await committed(scene, 4);
      await consumer.close(FOR_EVER);
    }
    expect(seen).toEqual([2, 3]);
  });

  test('one consumer mixes subscriptions, and refuses a second for one topic', async (context) => {
    const scene = await sceneOf(context);
    const { consumer } = await scene.join();
    const loop = consumer.messages(`${scene.topic} too`);
    await Promise.all([scene.send(10), scene.producer.send(`${scene.topic} too`, 'pulled')]);
    expect((await loop.next()).value.value).toBe('pulled');
    await expect(consumer.subscribe(scene.topic, () => {})).rejects.toThrow('already subscribes');
    await scene.judge();
    const waiting = loop.next();
    await consumer.close(FOR_EVER);
    expect((await waiting).done).toBe(true);
  });

  test('a failing message is retried with backoff and reported, and holds up only its partition', async (context) => {
    const scene = await sceneOf(context);
    await Promise.all([scene.send(3, FIRST), scene.send(3, SECOND)]);
    let isBroken = true;
    const { consumer, events, logged } = await scene.join({}, ({ partition, offset }) => {
      if (isBroken && partition === '0-0' && offset === 1) throw new Error('the database is down');
    });
    consumer.on('retry', () => Promise.reject(new Error('a listener too')));
    await until(() => expect(events.retry.length).toBeGreaterThan(2));
    await until(async () => expect(await scene.offsets()).toEqual({ '0-0': '1', '0-1': '3' }));
    expect(events.retry.slice(0, 3)).toMatchObject([1, 2, 3].map((attempt) => ({ offset: 1, attempt })));
    expect(events.retry[2].delayMs).toBeGreaterThan(3 * events.retry[0].delayMs);
    const reason = expect.stringContaining('the database is down');
    expect(consumer.health().problems).toEqual([{ topic: scene.topic, partition: '0-0', reason }]);
    expect(logged).toEqual(expect.arrayContaining([reason, expect.stringContaining('a listener too')]));
    isBroken = false;
    await committed(scene, 3);
    expect(consumer.health().ok).toBe(true);
  });

  test('an offset that is unreadable or past the end shows in health(), and harms no other partition', async (context) => {
    const scene = await sceneOf(context);
    const path = paths.offset(scene.topic, scene.topic, '0-0');
    await scene.registry.ensure(path);
    await scene.send(1, SECOND);
    const { consumer } = await scene.join();
    const shows = (text) => until(() => expect(JSON.stringify(consumer.health().problems)).toContain(text));
    await Promise.all([shows('should hold an offset'), scene.judge()]);
    await scene.registry.write(path, '2');
    await shows('Offset 2 is past the end');
    await scene.producer.sendBatch(scene.topic, Array(2).fill({ value: 'below it', ...FIRST }));
    await until(() => expect(consumer.health().ok).toBe(true));
  });
});

describe.concurrent('closing', () => {
  test.for([
    ['awaits', async (consumer) => void (await consumer.close(FOR_EVER))],
    ['returns', (consumer) => consumer.close(FOR_EVER)],
    ['later awaits', (consumer) => delay(5).then(async () => void (await consumer.close(FOR_EVER)))],
    ['only starts', (consumer) => void consumer.close(FOR_EVER)],
  ])('a handler that %s close is the last, and is committed', async ([, close], context) => {
    const scene = await sceneOf(context);
    await scene.send(5, FIRST);
    const { consumer, logged } = await scene.open();
    await new Promise((resolve) =>
      consumer.subscribe(scene.topic, ({ offset }) => offset === 2 && (resolve() ?? close(consumer))),
    );
    await consumer.close(FOR_EVER);
    expect([(await scene.offsets())['0-0'], await scene.owners(), logged]).toEqual(['3', {}, []]);
  });

  test("another consumer's handler waits for it like anyone else", async (context) => {
    const scene = await sceneOf(context);
    await scene.send(1, FIRST);
    const slow = await scene.join({}, () => delay(500));
    await until(() => expect(scene.history.handlings).toHaveLength(1));
    const { consumer } = await scene.open({ group: undefined });
    const offsets = await new Promise((resolve) =>
      consumer.subscribe(scene.topic, async () => {
        await slow.consumer.close();
        resolve(await scene.offsets());
      }),
    );
    expect(offsets['0-0']).toBe('1');
  });

  test('a handler that outlasts the timeout is aborted, and does not count as finished', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(3, FIRST);
    const { consumer, logged } = await scene.join(
      {},
      ({ offset }, { signal }) => offset === 1 && delay(1e6, null, { signal }).catch(() => {}),
    );
    await until(() => expect(scene.history.handlings).toHaveLength(2));
    await consumer.close({ timeoutMs: 50 });
    expect(scene.history.handlings[1].isExcused).toBe(true);
    expect([(await scene.offsets())['0-0'], logged]).toEqual([
      '1',
      [expect.stringContaining('had not ended')],
    ]);
  });

  test('a loop that closes without ack ends, and its message is not finished', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(3, FIRST);
    const { consumer } = await scene.open();
    for await (const { offset } of consumer.messages(scene.topic)) if (offset === 1) await consumer.close();
    expect((await scene.offsets())['0-0']).toBe('1');
  });

  test('a subscription under way or made afterwards is refused', async (context) => {
    const scene = await sceneOf(context);
    const { consumer } = await scene.open();
    const subscribe = () =>
      expect(consumer.subscribe(scene.topic, () => {})).rejects.toMatchObject({ code: 'CLOSED' });
    await Promise.all([subscribe(), consumer[Symbol.asyncDispose](), consumer.close()]);
    await subscribe();
    expect(consumer.health().ok).toBe(false);
  });

  test('a subscription that waits for a silent broker is refused by the time it has closed', async (context) => {
    const { zookeeper, brokers } = await ownCluster(context, {});
    const { consumer } = await openConsumer(context, { zookeeper });
    process.kill(brokers[0].pid, 'SIGSTOP');
    context.onTestFinished(() => brokers[0].kill());
    const outcomes = [];
    consumer
      .subscribe('t', () => {})
      .then(
        () => outcomes.push('subscribed'),
        ({ code }) => outcomes.push(code),
      );
    await delay(200);
    await consumer.close();
    await delay(0);
    expect(outcomes).toEqual(['CLOSED']);
  });
});

function block(durationMs) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs);
}

test('synchronous handlers starve neither the session, the commits nor another partition', async (context) => {
  const scene = await sceneOf(context);
  await Promise.all([scene.send(20_000, FIRST), scene.send(1, SECOND)]);
  const { consumer, events } = await scene.open({ sessionTimeoutMs: 2000 });
  await consumer.subscribe(scene.topic, () => block(5));
  await until(async () => expect(Number((await scene.offsets())['0-0'])).toBeGreaterThan(400));
  expect([(await scene.offsets())['0-1'], events.lost]).toEqual(['1', []]);
});

test('no handler starts under the old claim after one has blocked past the session', async (context) => {
  const scene = await sceneOf(context);
  await scene.send(2, FIRST);
  const { consumer } = await scene.open({ sessionTimeoutMs: 1000 });
  const epochs = [];
  await consumer.subscribe(scene.topic, (_, { epoch }) => epochs.push(epoch) === 1 && block(2000));
  await committed(scene, 2);
  expect(epochs[1]).toBeGreaterThan(epochs[0]);
});

test('under a root with no broker, it says so', async (context) => {
  const { consumer, logged } = await openConsumer(context, { zookeeper: `${cluster.zookeeper}/mistyped` });
  await consumer.subscribe('t', () => {});
  expect(logged).toEqual([expect.stringMatching(/No broker is registered at .*mistyped/)]);
});

test('wrong arguments are refused by name', async (context) => {
  await expect(createConsumer({ grup: 'g' })).rejects.toThrow('The nearest is group');
  await expect(createConsumer({ from: new Date(Number.NaN) })).rejects.toThrow('option from');
  await expect(createConsumer({ group: ' g' })).rejects.toThrow('group name');
  const { consumer } = await (await sceneOf(context)).open();
  await expect(consumer.subscribe('t')).rejects.toThrow('handler must be a function');
  await expect(consumer.subscribe('t', {}, () => {})).rejects.toThrow('Options come after it');
  await expect(consumer.subscribe('t', () => {}, { from: 'latest' })).rejects.toThrow('It has concurrency');
  await expect(consumer.subscribe([], () => {})).rejects.toThrow('topics is empty');
  await expect(consumer.subscribe('t', () => {}, { speed: 2 })).rejects.toThrow('speed');
  await expect(consumer.subscribeBatches('t', () => {}, { maxMessages: 0 })).rejects.toThrow('maxMessages');
  expect(() => consumer.messages(7)).toThrow('topic name');
  expect(() => consumer.on('message', () => {})).toThrow('no event "message"');
  expect(() => consumer.once('asigned', () => {})).toThrow('no event "asigned"');
});

test('once and on of node:events take a consumer, and leave no listener behind', async (context) => {
  const scene = await sceneOf(context);
  const { consumer } = await scene.open();
  const before = consumer.listenerCount('assigned');
  const [first, all] = [once(consumer, 'assigned'), on(consumer, 'assigned')];
  await consumer.subscribe(scene.topic, () => {});
  const event = await first;
  expect(event[0]).toContainEqual({ topic: scene.topic, ...FIRST });
  expect((await all.next()).value).toEqual(event);
  await all.return();
  expect([consumer.listenerCount('assigned'), consumer.listenerCount('error')]).toEqual([before, 0]);
});
