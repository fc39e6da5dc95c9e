import { paths } from '@metaq/common/registry';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { openConsumer } from './support/consumers.ts';
import { openProducer, outcomeOf } from './support/producers.ts';
import { openRegistry, until } from './support/registry.ts';
import { range, watchTopics } from './support/staging.ts';
import { proxyZooKeeper } from './support/zookeeper.ts';

const retry = { backoffMs: 1 };
let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster();
});
afterAll(() => cluster.close());

/** A topic with `count` inputs in one partition, a group of its name, and a topic for the outputs. */
async function scene(context, topic, count, options = {}) {
  const { zookeeper } = cluster;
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
  const committed = async () => Number((await registry.read(paths.offset(topic, topic, '0-0')))?.data);
  return {
    ...{ producer, consumer, events, logged, watch, committed, registry },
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

describe.concurrent('tx.ack gives one output for each input', () => {
  test.for([{}, { handlerTimeoutMs: 60_000 }])(
    'when handlers fail before and after the commit, with %o',
    async (options, context) => {
      const topic = `failing-${Object.keys(options).length}`;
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
    },
  );

  test('when a batch fails after a part of it was committed', async (context) => {
    const { producer, consumer, pass, isPassedOnce } = await scene(context, 'batches', 10);
    const handler = async (messages) => {
      await producer.transaction((tx) => {
        for (const message of messages.slice(0, 3)) pass(tx, message);
      });
      if (messages.length > 3) throw new Error('the rest');
    };
    await consumer.subscribeBatches('batches', handler, { retry });
    await isPassedOnce();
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

  test.for([0, 1])(
    'when two open transactions take turns, and number %i commits first',
    async (first, context) => {
      const topic = `interleaved-${first}`;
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

  test('when the partition changes hands before the commit', async (context) => {
    const { producer, consumer, pass, registry, isPassedOnce } = await scene(context, 'fenced', 2);
    const outcomes = [];
    await consumer.subscribe(
      'fenced',
      async (message) => {
        const tx = await producer.begin();
        pass(tx, message);
        // What another owner's claim does to the offset node.
        if (outcomes.length === 0) await registry.write(paths.offset('fenced', 'fenced', '0-0'), '0');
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
    const topic = `doubt-${direction}`;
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

describe.concurrent('tx.ack is refused', () => {
  test.for([{}, { handlerTimeoutMs: 60_000 }])(
    'after a seek, which stands, with %o',
    async (options, context) => {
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
      await watch.reaches(4);
      expect(await watch.settled(producer)).toEqual([0, 1, 0, 1, 2, 3]);
    },
  );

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
      options,
    );
    await until(() => expect(errors).toHaveLength(1));
    expect(errors[0]).toMatchObject({ code: 'INVALID_OPTION', message: expect.stringContaining(why) });
    expect(await watch.settled(producer)).toEqual([]);
  });
});
