import { createAdmin } from '@metaq/admin';
import { paths } from '@metaq/common/zookeeper';
import { NonRetriableError } from '@metaq/consumer';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { adminSite } from '../support/admin.ts';
import { topicScene } from '../support/consumers.ts';
import { failAt, handlerScene } from '../support/handler-scene.ts';
import { openProducer } from '../support/producers.ts';
import { until } from '../support/registry.ts';
import { securedBroker } from '../support/secured-broker.ts';
import { range, watchTopics } from '../support/staging.ts';

const STUCK = { concurrency: 10, retry: { backoffMs: 600_000 } };
const refuse = () => Promise.reject(new NonRetriableError('no good'));

let cluster: Cluster;
let admin: Awaited<ReturnType<typeof createAdmin>>;
beforeAll(async () => {
  cluster = await startCluster({ settings: { system: { numPartitions: 1 } } });
  admin = await createAdmin({ zookeeper: cluster.zookeeper });
});
afterAll(async () => {
  await admin.close();
  await cluster.close();
});

async function sceneOf(context) {
  const scene = await handlerScene(context, cluster.zookeeper);
  const { topic, registry } = scene;
  const offsetPath = paths.offset(topic, topic, '0-0');
  return {
    ...scene,
    ranges: async () => (await registry.read(paths.finishedRanges(topic, topic, '0-0')))?.data,
    /** A claim by a member of version 0.1.0 does just this, and so does another owner's to the node's version. */
    rewrite: async (path = offsetPath) => registry.write(path, (await registry.read(path)).data),
    /** Has a member finish all of `count` messages but those that fail, and leave. */
    async leaveUnfinished(count, failing, options = {}) {
      await scene.producer.sendBatch(
        topic,
        range(count).map((value) => ({ value })),
      );
      const { consumer } = await scene.open(options);
      let calls = 0;
      await consumer.subscribe(topic, (message) => ++calls && failAt(...failing)(message), STUCK);
      await until(() => expect(calls).toBe(count));
      await consumer.close();
    },
    /** Resolves to the offsets that a new member is given until `end` is committed. */
    async readOn(end, options = {}) {
      const offsets = [];
      const { consumer } = await scene.open(options);
      await consumer.subscribe(topic, ({ offset }) => offsets.push(offset));
      await scene.committed(end);
      return offsets;
    },
  };
}

describe.concurrent('finished ranges', () => {
  test('a clean restart repeats none of the messages beyond one that waits for its retry', async (context) => {
    const scene = await sceneOf(context);
    await scene.leaveUnfinished(50, [0]);
    expect([await scene.offsets(), await scene.ranges()]).toEqual([{ '0-0': '0' }, '[1,49]']);
    expect(await scene.readOn(50)).toEqual([0]);
  });

  test('they outlast an owner that finishes nothing, and a long one is skipped', async (context) => {
    const scene = await sceneOf(context);
    await scene.leaveUnfinished(12_000, [3, 7, 11_990]);
    const idle = await scene.open();
    idle.consumer.pause();
    await idle.consumer.subscribe(scene.topic, () => {});
    await until(() => expect(idle.partitions()).toHaveLength(1));
    await idle.consumer.close();
    expect(await scene.readOn(12_000)).toEqual([3, 7, 11_990]);
  });

  test('they are committed while the owner runs, so a crash does not repeat them', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(50);
    const options = { sessionTimeoutMs: 3000, hangsAt: 'p:5', subscribeOptions: { concurrency: 10 } };
    const member = scene.spawn(options, 'fragile-member');
    await until(async () => expect(await scene.ranges()).toBe('[1,44]'));
    await member.end('SIGKILL');
    expect(await scene.readOn(50)).toEqual([5]);
  });

  test.for([
    ['a reset to the same offset', ({ topic }) => admin.resetGroup(topic, { to: 'earliest', execute: true })],
    ['a member that knows nothing of them', (scene) => scene.rewrite()],
    ['the deletion of the group', ({ topic }) => admin.deleteGroup(topic, { execute: true })],
    [
      'a seek to the same offset',
      async (scene) => {
        const { consumer, partitions } = await scene.open();
        consumer.pause();
        await consumer.subscribe(scene.topic, () => {});
        await until(() => expect(partitions()).toHaveLength(1));
        await consumer.seek(scene.topic, '0-0', 0);
        await consumer.close();
      },
    ],
  ])('%s cancels them', async ([, cancel], context) => {
    const scene = await sceneOf(context);
    await scene.leaveUnfinished(5, [0]);
    await cancel(scene);
    expect(await scene.readOn(5)).toEqual(range(5));
  });

  test('they go with their topic', async (context) => {
    const scene = await sceneOf(context);
    await scene.leaveUnfinished(5, [0]);
    await admin.deleteTopic(scene.topic, { execute: true });
    expect(await scene.ranges()).toBeUndefined();
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
    await producer.sendBatch(
      scene.topic,
      range(5).map((value) => ({ value })),
    );
    expect(await scene.readOn(5)).toEqual(range(5));
  });

  test('they go with a broker that is removed', async (context) => {
    const site = await adminSite(context);
    await site.start({ system: { brokerId: 0 }, topics: { t: {} } });
    const { broker } = await site.start({ system: { brokerId: 1 }, topics: { t: {} } });
    const scene = await topicScene(context, site.zookeeper, 't');
    await scene.send(2, { partition: '1-0' });
    const { consumer } = await scene.join({}, failAt(0), STUCK);
    const nodes = () => scene.registry.children(paths.allFinishedRanges('t', 't'));
    await until(async () => expect(await nodes()).toEqual(['1-0']));
    await Promise.all([consumer.close(), broker.close()]);
    await until(() => site.admin.removeBroker(1, { execute: true, acceptDataLoss: true }));
    expect(await nodes()).toEqual([]);
  });

  test('under ACLs another client takes them over, and a stranger cannot write them', async (context) => {
    const clients = ['billing:c-secret', 'shipping:d-secret'];
    const acls = { 'zk.zkAuth': 'broker:b-secret', 'zk.zkClientAuth': clients };
    const { zookeeper } = await securedBroker(context, { zookeeper: acls });
    const scene = await topicScene(context, zookeeper, 't');
    await scene.send(3, { partition: '0-0' });
    const first = await scene.join({ zookeeperAuth: clients[0] }, failAt(0), STUCK);
    await until(() => expect(scene.history.handlings).toHaveLength(3));
    await first.consumer.close();
    const forgery = scene.registry.write(paths.finishedRanges('t', 't', '0-0'), '[1,99]');
    await expect(forgery).rejects.toMatchObject({ reason: 'no-auth' });
    await scene.join({ zookeeperAuth: clients[1] });
    await until(async () => expect((await scene.offsets())['0-0']).toBe('3'));
    expect(scene.history.handlings.map(({ offset }) => offset)).toEqual([0, 1, 2, 0]);
  });

  test('an offset store alone says what is finished', async (context) => {
    const scene = await sceneOf(context);
    const offsetStore = { claim: async () => 0, commit: async () => {} };
    await scene.leaveUnfinished(5, [0], { offsetStore });
    expect([await scene.ranges(), await scene.readOn(5, { offsetStore })]).toEqual([undefined, range(5)]);
  });

  test('a handover in a redrive repeats no finished message either', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(5);
    const work = (message, { isRedriven }) => (isRedriven ? failAt(0)(message) : refuse());
    const first = await scene.join({}, work, { ...STUCK, concurrency: 2 });
    await until(() => expect(first.events.deadLetter).toHaveLength(5));
    await scene.redrive();
    await until(() => expect(scene.handled()).toHaveLength(10));
    await first.consumer.close();
    await scene.join();
    await until(async () => expect(await scene.redrive({})).toMatchObject({ letters: 0, pending: 0 }));
    expect(scene.handled().slice(10)).toEqual([0]);
  });
});

describe.concurrent('a dead letter and the progress past its message', () => {
  test('are committed together, also behind a message that is unfinished', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(2);
    const { events } = await scene.join(
      {},
      (message) => (message.offset === 0 ? failAt(0)(message) : refuse()),
      STUCK,
    );
    await until(() => expect(events.deadLetter).toMatchObject([{ offset: 1, deadLetter: { offset: 0 } }]));
    expect([await scene.offset(), await scene.ranges()]).toEqual([0, '[1,1]']);
  });

  test('many at once share transactions, and each event tells where its own dead letter is', async (context) => {
    const scene = await sceneOf(context);
    await Promise.all([scene.send(40), scene.send(40, {})]);
    const { events } = await scene.join({}, refuse, { concurrency: 80 });
    await until(() => expect(events.deadLetter).toHaveLength(80));
    const letters = await scene.letters(80);
    expect(events.deadLetter.map(({ deadLetter }) => letters[deadLetter.offset]?.id)).toEqual(
      events.deadLetter.map(({ id }) => id),
    );
    const node = await scene.registry.read(paths.offset(scene.topic, scene.topic, '0-0'));
    expect([node.data, node.version < 40]).toEqual(['80', true]);
  });

  test.for(['first', 'redriven'])(
    'a pipeline gives one output if its owner is replaced just as a %s delivery fails',
    async (kind, context) => {
      const scene = await sceneOf(context);
      const { topic, producer } = scene;
      const out = `${kind}-out`;
      await producer.partitions(out);
      const watch = await watchTopics(context, cluster.zookeeper, out);
      await producer.send(topic, 'input');
      const { consumer, events } = await scene.open();
      let isReplaced = false;
      await consumer.subscribe(topic, async (message, { isRedriven }) => {
        if (isReplaced) {
          return producer.transaction((tx) => {
            tx.ack(message);
            tx.send(out, message.value);
          });
        }
        isReplaced = isRedriven || kind === 'first';
        if (isReplaced) {
          await scene.registry.remove(paths.owner(topic, topic, '0-0'));
          await scene.rewrite(isRedriven ? paths.redriven(topic, topic, '0-0') : undefined);
        }
        return refuse();
      });
      if (kind === 'redriven') {
        await until(() => expect(events.deadLetter).toHaveLength(1));
        await scene.redrive();
      }
      await watch.reaches(1);
      // The former owner's dead letter would be open now, and this redrive would give a second output.
      await until(async () => expect(await scene.redrive()).toMatchObject({ letters: 0, pending: 0 }));
      expect([await watch.settled(producer), events.lost.length]).toEqual([['input'], 1]);
    },
  );
});
