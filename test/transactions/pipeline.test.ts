import { setTimeout as sleep } from 'node:timers/promises';
import { createAdmin } from '@metaq/admin';
import { paths } from '@metaq/common/zookeeper';
import { NonRetriableError } from '@metaq/consumer';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { openConsumer } from '../support/consumers.ts';
import { openProducer, outcomeOf } from '../support/producers.ts';
import { openRegistry, until } from '../support/registry.ts';
import { range, watchTopics } from '../support/staging.ts';
import { proxyZooKeeper } from '../support/zookeeper.ts';

const retry = { backoffMs: 1 };
/** A timeout takes a subscription off the plain path. */
const PATHS = [{}, { handlerTimeoutMs: 60_000 }];
const swallow = () => {};
let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster();
});
afterAll(() => cluster.close());

/** Makes dead letters of a group's messages, which then have the same offsets, and has them redriven. */
async function buryAndRedrive(context, topic, count) {
  const { zookeeper } = cluster;
  const { consumer, events } = await openConsumer(context, { zookeeper, group: topic });
  await consumer.subscribe(topic, () => Promise.reject(new NonRetriableError('not yet')));
  await until(() => expect(events.deadLetter).toHaveLength(count));
  await consumer.close();
  const admin = await createAdmin({ zookeeper });
  await admin.redriveGroup(topic, { execute: true }).finally(() => admin.close());
}

/** A topic with `count` inputs in one partition, a group of its name, and a topic for the outputs. */
async function scene(context, topic, count, options = {}) {
  const { zookeeper } = cluster;
  const isRedriven = topic.startsWith('redriven');
  const out = `${topic}-out`;
  const [{ producer }, { consumer, events, logged }, registry] = await Promise.all([
    openProducer(context, { zookeeper }),
    openConsumer(context, { zookeeper, group: topic, ...options }),
    openRegistry(context, { zookeeper }),
  ]);
  await producer.partitions(out);
  await producer.sendBatch(
    topic,
    range(count).map((value) => ({ value })),
  );
  const watch = await watchTopics(context, zookeeper, out);
  if (isRedriven) await buryAndRedrive(context, topic, count);
  const path = (isRedriven ? paths.redriven : paths.offset)(topic, topic, '0-0');
  const committed = async () => {
    const data = (await registry.read(path))?.data;
    return isRedriven ? Object.values(JSON.parse(data))[0] : Number(data);
  };
  return {
    ...{ producer, consumer, events, logged, watch, committed, registry },
    /** What another owner's arrival does to the node that a commit writes. */
    fence: async () => registry.write(path, (await registry.read(path)).data),
    pass(tx, message) {
      tx.send(out, message.value);
      tx.ack(message);
    },
    async isPassedOnce() {
      await until(async () => expect(await committed()).toBe(count));
      await watch.reaches(count);
      expect(await watch.settled(producer)).toEqual(range(count));
    },
  };
}

describe.concurrent.for(['first', 'redriven'])('tx.ack gives one output for each %s input', (kind) => {
  test.for(PATHS)('when handlers fail before and after the commit, with %o', async (options, context) => {
    const topic = `${kind}-failing-${Object.keys(options).length}`;
    const { producer, consumer, pass, committed, logged, isPassedOnce } = await scene(context, topic, 6);
    const [calls, offsets] = [[], []];
    const handler = async (message, { attempt }) => {
      calls.push(message.value);
      await producer.transaction((tx) => {
        pass(tx, message);
        if (message.value === 2 && attempt === 1) throw new Error('before');
      });
      offsets.push(await committed());
      if (message.value % 2 === 0) throw new Error('after');
    };
    await consumer.subscribe(topic, handler, { retry, ...options });
    await isPassedOnce();
    await until(() => expect(offsets).toEqual([1, 2, 3, 4, 5, 6]));
    expect(calls).toEqual([0, 1, 2, 2, 3, 4, 5]);
    expect(logged.filter((line) => line.includes('not retried'))).toHaveLength(3);
  });

  test('when a batch fails after a part of it was committed', async (context) => {
    const topic = `${kind}-batches`;
    const { producer, consumer, pass, isPassedOnce } = await scene(context, topic, 10);
    const handler = async (messages) => {
      await producer.transaction((tx) => {
        for (const message of messages.slice(0, 3)) pass(tx, message);
      });
      if (messages.length > 3) throw new Error('the rest');
    };
    await consumer.subscribeBatches(topic, handler, { retry });
    await isPassedOnce();
  });

  test.for(PATHS)(
    "when a batch's messages are committed last to first, with %o",
    async (options, context) => {
      const topic = `${kind}-backwards-${Object.keys(options).length}`;
      const { producer, consumer, pass, isPassedOnce } = await scene(context, topic, 6);
      const handler = async (messages) => {
        for (const message of messages.reverse()) await producer.transaction((tx) => pass(tx, message));
      };
      await consumer.subscribeBatches(topic, handler, { retry, ...options });
      await isPassedOnce();
    },
  );

  test.for([0, 1])(
    'when two open transactions take turns, and number %i commits first',
    async (first, context) => {
      const topic = `${kind}-interleaved-${first}`;
      const { producer, consumer, pass, isPassedOnce } = await scene(context, topic, 4);
      const open = [await producer.begin(), await producer.begin()];
      let codes: unknown[] | undefined;
      await consumer.subscribe(topic, async (message) => {
        if (codes) return producer.transaction((tx) => pass(tx, message));
        if (message.value < 3) return pass(open[message.value % 2], message);
        codes = [];
        for (const tx of [open[first], open[1 - first]]) codes.push((await outcomeOf(tx.commit()))?.code);
      });
      await until(() => expect(codes).toEqual(['TRANSACTION_ABORTED', 'TRANSACTION_ABORTED']));
      await isPassedOnce();
    },
  );

  test.for(PATHS)('when a handler swallows an abort, with %o', async (options, context) => {
    const topic = `${kind}-swallowed-${Object.keys(options).length}`;
    const { producer, consumer, pass, events, isPassedOnce } = await scene(context, topic, 5);
    const work = (message, attempt) => (tx) => {
      // The second fails before its message has been acknowledged.
      if (message.value === 3 && attempt === 1) tx.send('no such/name', '');
      pass(tx, message);
      if (message.value === 1 && attempt === 1) throw new Error('aborted');
    };
    await consumer.subscribe(
      topic,
      (message, { attempt }) => producer.transaction(work(message, attempt)).catch(swallow),
      { retry, ...options },
    );
    await isPassedOnce();
    expect(events.lost).toEqual([]);
  });

  test('when a handler runs an aborted transaction again by itself', async (context) => {
    const topic = `${kind}-again`;
    const { producer, consumer, pass, isPassedOnce } = await scene(context, topic, 3);
    const attempts = [];
    await consumer.subscribe(topic, async (message, { attempt }) => {
      attempts.push(attempt);
      for (const end of ['abort', 'commit']) {
        const tx = await producer.begin();
        pass(tx, message);
        await tx[end]();
      }
    });
    await isPassedOnce();
    expect(attempts).toEqual([1, 1, 1]);
  });

  test.for([
    ['fails', 0],
    ['fails', 1],
    ['is sent to by a call that fails', 0],
    ['is sent to by a call that fails', 1],
    ['is passed a message by a call that fails', 0],
    ['is passed a message by a call that fails', 1],
    ['waits for a call that fails', 1],
  ])('when a long-lived transaction %s, at message %i', async ([what, at], context) => {
    const topic = `${kind}-long-${what.length}-${at}`;
    const { producer, consumer, pass, events, isPassedOnce } = await scene(context, topic, 3);
    let [tx, hasHappened] = [undefined, false];
    const handler = async (message) => {
      if (tx?.state !== 'open') tx = await producer.begin();
      if (message.value === at && !hasHappened) {
        hasHappened = true;
        if (what.startsWith('is sent')) tx.send(`${topic}-out`, message.value);
        else if (!what.startsWith('waits')) pass(tx, message);
        if (what === 'fails') return tx.abort();
        throw new Error('failed');
      }
      pass(tx, message);
      if (message.value === 2) await tx.commit();
    };
    await consumer.subscribe(topic, handler, { retry });
    await isPassedOnce();
    if (what.startsWith('waits')) expect(events.lost).toEqual([]);
  });

  test('when a batch that has timed out goes on beside its next attempt', async (context) => {
    const topic = `${kind}-overdue`;
    const { producer, consumer, isPassedOnce } = await scene(context, topic, 4);
    const passAll = (messages) =>
      producer.transaction((tx) => {
        for (const { value } of messages) tx.send(`${topic}-out`, value);
        for (const message of messages) tx.ack(message);
      });
    let overdue: unknown[] | undefined;
    const handler = async (messages) => {
      if (!overdue) {
        overdue = messages;
        return new Promise(() => {});
      }
      if (overdue.length > 0) await passAll(overdue.splice(0).slice(0, 2)).catch(swallow);
      await passAll(messages);
    };
    await consumer.subscribeBatches(topic, handler, { retry, handlerTimeoutMs: 1000 });
    await isPassedOnce();
  });

  test.for(PATHS)('when a batch fails while its commit is on its way, with %o', async (options, context) => {
    const topic = `${kind}-hasty-${Object.keys(options).length}`;
    const { producer, consumer, isPassedOnce } = await scene(context, topic, 4);
    const { proxy, zookeeper } = await proxyZooKeeper(cluster.zookeeper);
    context.onTestFinished(() => proxy.close());
    const { producer: slow } = await openProducer(context, { zookeeper });
    const passAll = (tx, messages) => {
      for (const message of messages) tx.ack(message);
      return Promise.all(messages.map(({ value }) => tx.send(`${topic}-out`, value)));
    };
    let committing: Promise<void> | undefined;
    const handler = async (messages) => {
      if (committing) {
        await committing;
        return producer.transaction((tx) => passAll(tx, messages));
      }
      const tx = await slow.begin();
      await passAll(tx, messages.slice(0, 2));
      proxy.blackHole();
      committing = tx.commit().catch(swallow);
      await sleep(20);
      setTimeout(() => proxy.heal(), 200);
      throw new Error('gave up waiting');
    };
    await consumer.subscribeBatches(topic, handler, { retry, ...options });
    await isPassedOnce();
  });

  test('when the partition changes hands before the commit', async (context) => {
    const topic = `${kind}-fenced`;
    const { producer, consumer, pass, fence, isPassedOnce } = await scene(context, topic, 2);
    const outcomes = [];
    await consumer.subscribe(
      topic,
      async (message) => {
        const tx = await producer.begin();
        pass(tx, message);
        if (outcomes.length === 0) await fence();
        outcomes.push((await outcomeOf(tx.commit()))?.code);
        if (outcomes.at(-1)) throw new Error('not committed');
      },
      { retry },
    );
    await isPassedOnce();
    expect(outcomes[0]).toBe('TRANSACTION_ABORTED');
  });

  test.for([
    ['requests', 'ZOOKEEPER_UNAVAILABLE'],
    ['replies', 'COMMIT_PENDING'],
  ])("when the producer's link to ZooKeeper loses the %s for good", async ([direction, code], context) => {
    const topic = `${kind}-doubt-${direction}`;
    const { producer, consumer, pass, isPassedOnce } = await scene(context, topic, 2);
    const { proxy, zookeeper } = await proxyZooKeeper(cluster.zookeeper);
    context.onTestFinished(() => proxy.close());
    const options = { zookeeper, sessionTimeoutMs: 4000, deliveryTimeoutMs: 4000 };
    const { producer: cutOff } = await openProducer(context, options);
    await cutOff.partitions(`${topic}-out`);
    const errors = [];
    await consumer.subscribe(
      topic,
      async (message) => {
        if (errors.length > 0) return producer.transaction((tx) => pass(tx, message));
        const tx = await cutOff.begin();
        await tx.send(`${topic}-out`, message.value);
        tx.ack(message);
        proxy.drop(direction);
        errors.push(await outcomeOf(tx.commit()));
        throw errors[0];
      },
      { retry },
    );
    await isPassedOnce();
    expect(errors[0].code).toBe(code);
  });
});

describe.concurrent('tx.ack gives one output for each input', () => {
  test('when a batch is acknowledged in any order, and has gaps from its tags', async (context) => {
    const { producer, consumer, pass, events, watch } = await scene(context, 'sparse', 1);
    const tagged = range(6).map((value) => ({ value, tag: value % 2 ? 'odd' : 'even' }));
    await producer.sendBatch('sparse', tagged);
    const handler = (messages) =>
      producer.transaction((tx) => {
        for (const message of messages.reverse()) pass(tx, message);
      });
    await consumer.subscribeBatches('sparse', handler, { tags: ['odd'] });
    await watch.reaches(3);
    expect([await watch.settled(producer), events.retry]).toEqual([[5, 3, 1], []]);
  });

  test('when a transaction that outlives its handlers is aborted', async (context) => {
    const { producer, consumer, pass, events, isPassedOnce } = await scene(context, 'spanning', 4);
    const transactions = [await producer.begin(), await producer.begin()];
    for await (const message of consumer.messages('spanning')) {
      const [tx] = transactions;
      pass(tx, message);
      if (message.value < 3) continue;
      transactions.shift();
      await (transactions.length > 0 ? tx.abort() : tx.commit());
      if (transactions.length === 0) break;
    }
    expect(events.lost).toHaveLength(1);
    await isPassedOnce();
  });

  test.for(['batch', 'redriven batch', 'loop'])('when a %s goes on past an abort', async (kind, context) => {
    const topic = `${kind}-passed`;
    const { producer, consumer, pass, isPassedOnce } = await scene(context, topic, 4);
    let aborts = 0;
    const handler = async (messages) => {
      for await (const message of messages) {
        const tx = await producer.begin();
        pass(tx, message);
        await (message.value === 1 && aborts++ === 0 ? tx.abort() : tx.commit().catch(swallow));
      }
    };
    if (kind !== 'loop') await consumer.subscribeBatches(topic, handler, { retry });
    else handler(consumer.messages(topic)).catch(swallow);
    await isPassedOnce();
  });

  test('when a call fails that has sent to a transaction which holds only redriven messages', async (context) => {
    const topic = 'redriven-held';
    const { producer, consumer, pass, watch } = await scene(context, topic, 1);
    let [tx, hasFailed] = [await producer.begin(), false];
    await consumer.subscribe(topic, async (message) => {
      if (hasFailed) {
        await tx?.commit().catch(swallow);
        tx = undefined;
        return producer.transaction((own) => pass(own, message));
      }
      if (message.value === 0) return pass(tx, message) ?? producer.send(topic, 1);
      hasFailed = true;
      tx.send(`${topic}-out`, message.value);
      throw new Error('failed');
    });
    await until(() => expect(watch.values()).toEqual(expect.arrayContaining([0, 1])));
    await consumer.close();
    expect((await watch.settled(producer)).sort()).toEqual([0, 1]);
  });

  test('when a redriven batch is handed over while a part of it waits for its retry', async (context) => {
    const topic = 'redriven-split';
    const { consumer, events, committed } = await scene(context, topic, 2);
    await consumer.subscribeBatches(topic, ([{ value }]) => {
      throw value === 0 ? new NonRetriableError('again') : new Error('later');
    });
    await until(() => expect(events.retry.map(({ offset }) => offset)).toContain(1));
    await consumer.close();
    expect(await committed()).toBe(1);
  });

  test('when one transaction holds redriven messages and others', async (context) => {
    const topic = 'redriven-mixed';
    const { producer, consumer, pass, watch, committed, events } = await scene(context, topic, 2);
    const tx = await producer.begin();
    await consumer.subscribe(topic, async (message) => {
      pass(tx, message);
      if (message.value === 1) await producer.send(topic, 2);
      if (message.value === 2) await tx.commit();
    });
    await watch.reaches(3);
    expect([await watch.settled(producer), await committed(), events.retry]).toEqual([[0, 1, 2], 2, []]);
  });
});

describe.concurrent('tx.ack is refused', () => {
  test.for(PATHS)('after a seek, which stands, with %o', async (options, context) => {
    const topic = `sought-${Object.keys(options).length}`;
    const { producer, consumer, pass, watch, committed } = await scene(context, topic, 4);
    let hasSought = false;
    const work = (message) => async (tx) => {
      if (message.value === 2 && !hasSought) {
        hasSought = true;
        await consumer.seek(topic, '0-0', 0);
      }
      pass(tx, message);
    };
    await consumer.subscribe(topic, (message) => producer.transaction(work(message)), options);
    await until(async () => expect(await committed()).toBe(4));
    await watch.reaches(6);
    expect(await watch.settled(producer)).toEqual([0, 1, 0, 1, 2, 3]);
  });

  test.for([
    ['concurrency', {}, { concurrency: 2 }],
    ['no group', { group: undefined }, {}],
    ['broadcast', { broadcast: true, consumerId: 'c' }, {}],
    ['offsetStore', { offsetStore: { claim: async () => undefined } }, {}],
    ['copy', {}, {}],
    ['prepared', {}, {}],
  ])('with %s', async ([why, consumerOptions, options], context) => {
    const topic = `refused-${why.replace(' ', '-')}`;
    const { producer, consumer, watch, pass } = await scene(context, topic, 1, consumerOptions);
    const errors = [];
    const work = (message) => (tx) => {
      pass(tx, why === 'copy' ? { ...message } : message);
      return tx.prepare();
    };
    await consumer.subscribe(
      topic,
      async (message) => errors.push(await outcomeOf(producer.transaction(work(message)))),
      { ...options, retry: { backoffMs: 30_000 } },
    );
    await until(() => expect(errors).toHaveLength(1));
    expect(errors[0]).toMatchObject({ code: 'INVALID_OPTION', message: expect.stringContaining(why) });
    expect(await watch.settled(producer)).toEqual([]);
  });
});

test('a redrive is delivered after a handler has committed the last message and then thrown', async (context) => {
  const { zookeeper } = cluster;
  const topic = 'thrown-last';
  const { producer, consumer, pass, watch } = await scene(context, topic, 1);
  const first = await openConsumer(context, { zookeeper, group: topic });
  await first.consumer.subscribe(topic, () => Promise.reject(new NonRetriableError('not yet')));
  await until(() => expect(first.events.deadLetter).toHaveLength(1));
  await first.consumer.close();

  await producer.sendBatch(topic, [{ value: 1 }, { value: 2 }]);
  let hasThrown = false;
  await consumer.subscribe(topic, async (message) => {
    await producer.transaction((tx) => pass(tx, message));
    if (message.value !== 2) return;
    hasThrown = true;
    throw new Error('after the commit');
  });
  await until(() => expect(hasThrown).toBe(true));
  const admin = await createAdmin({ zookeeper });
  await admin.redriveGroup(topic, { execute: true }).finally(() => admin.close());
  await watch.reaches(3);
  expect(await watch.settled(producer)).toEqual([1, 2, 0]);
});
