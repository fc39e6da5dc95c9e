import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { ownCluster } from '../support/consumers.ts';
import { openProducer, outcomeOf } from '../support/producers.ts';
import { until } from '../support/registry.ts';
import { startScript } from '../support/script.ts';
import { range, sorted, transactionNodes, watchTopics } from '../support/staging.ts';
import { proxyZooKeeper } from '../support/zookeeper.ts';

const settings = { system: { numPartitions: 2 }, topics: { '*': null, 't-*': {} } };
let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster({ brokers: 2, settings });
});
afterAll(() => cluster.close());

async function scene(context, topics, { zookeeper = cluster.zookeeper, ...options } = {}) {
  const { producer } = await openProducer(context, { zookeeper, ...options });
  await Promise.all([topics].flat().map((topic) => producer.partitions(topic)));
  const [watch, nodes] = await Promise.all([
    watchTopics(context, zookeeper, topics),
    transactionNodes(context, zookeeper),
  ]);
  return { producer, watch, nodes };
}

const fill = (tx, topic, values = range(8)) => Promise.all(values.map((value) => tx.send(topic, value)));

describe.concurrent('a transaction', () => {
  test('spans topics and brokers, holds nothing up, and keeps ids, fields and key order', async (context) => {
    const { producer, watch, nodes } = await scene(context, ['t-a', 't-b']);
    const tx = await producer.begin();
    const fields = { key: 'k', tag: 'x', headers: { a: 'b' } };
    const results = await Promise.all(
      range(3000).map((n) => tx.send(n % 3 ? 't-a' : 't-b', n, n % 2 ? fields : {})),
    );
    results.push(await tx.send('t-a', 3000, { ...fields, id: 'own' }));
    expect(results[0]).toEqual({ id: expect.any(String), partition: expect.any(String) });
    await producer.send('t-a', -1, { key: 'k' });
    expect(await watch.settled(producer)).toEqual([-1]);

    await tx.commit();
    expect(sorted(await watch.settled(producer))).toEqual([-1, ...range(3001)]);
    const read = watch.seen
      .filter(({ value, tag }) => tag !== 'mark' && value >= 0)
      .sort((a, b) => a.value - b.value);
    expect(read.map(({ id, partition }) => ({ id, partition }))).toEqual(results);
    expect(read[1]).toMatchObject(fields);
    const ofKey = watch.seen
      .filter(({ key, topic }) => key === 'k' && topic === 't-a')
      .map(({ value }) => value);
    expect(ofKey).toEqual(sorted(ofKey));
    await nodes.reaches(tx.id, undefined);
  });

  test('gives each send a promise that may be asked at any time, and takes the value as it was', async (context) => {
    const { producer, watch } = await scene(context, 't-asked');
    const tx = await producer.begin();
    const value = Buffer.from('a');
    // The first has its route, and the second waits for the key layout.
    const sends = [tx.send('t-asked', value), tx.send('t-asked', value, { key: 'k', id: 'own' })];
    value.fill('b');
    await tx.commit();
    expect(sends[0]).toBeInstanceOf(Promise);
    expect(await sends[0].constructor.resolve(1)).toBe(1);
    expect(await sends[1].finally(() => {})).toBe(await sends[1]);
    expect(await sends[1]).toMatchObject({ id: 'own' });
    expect((await watch.settled(producer)).map(String)).toEqual(['a', 'a']);

    const doomed = await producer.begin();
    const send = doomed.send('t-asked', value, { id: 'doomed' });
    await doomed.abort();
    expect(await send.catch((error) => error)).toMatchObject({ outcome: 'not-written', messageId: 'doomed' });
  });

  test('does not overtake a plain send of its key that has not left yet', async (context) => {
    const { producer, watch } = await scene(context, 't-behind');
    const tx = await producer.begin();
    await tx.send('t-behind', 300, { key: 'k' });
    // Far more than one partition may have in flight, so the last of them leave long after the commit is asked for.
    const padding = { headers: { padding: 'x'.repeat(60_000) }, key: 'k' };
    const sends = range(300).map((n) => producer.send('t-behind', n, padding));
    await Promise.all([tx.commit(), ...sends]);
    expect(await watch.settled(producer)).toEqual(range(301));
  });

  test('commits on return and aborts on throw, a hundred at once', async (context) => {
    const { producer, watch } = await scene(context, 't-many');
    const outcomes = await Promise.all(
      range(100).map((n) =>
        outcomeOf(
          producer.transaction(async (tx) => {
            const sent = tx.send('t-many', n);
            if (n % 4 === 1) await sent;
            if (n % 2) throw 'thrown';
            return n;
          }),
        ),
      ),
    );
    expect(outcomes).toEqual(range(100).map((n) => (n % 2 ? 'thrown' : n)));
    expect(sorted(await watch.settled(producer))).toEqual(range(50).map((n) => 2 * n));
  });

  test('larger than one release arrives whole and in order', async (context) => {
    const { producer, watch } = await scene(context, 't-large');
    const padding = 'x'.repeat(500_000);
    await producer.transaction((tx) => {
      for (const n of range(50)) tx.send('t-large', { n, padding }, { partition: '1-0' });
    });
    expect((await watch.settled(producer)).map(({ n }) => n)).toEqual(range(50));
  });

  test.for([
    ['UNKNOWN_TOPIC', 'nowhere', 1],
    ['UNKNOWN_PARTITION', 't-fail', 1, { partition: '9-9' }],
    ['INVALID_VALUE', 't-fail', Symbol.iterator],
    ['MESSAGE_TOO_LARGE', 't-fail', Buffer.alloc(5 << 20)],
    ['INVALID_OPTION', 't-fail', 1, { delayMs: 5 }],
    ['ABORTED', 't-fail', 1, { signal: AbortSignal.abort() }],
  ])('is aborted by a send that fails with %s, awaited or not', async ([code, ...send], context) => {
    const { producer, watch, nodes } = await scene(context, 't-fail');
    const tx = await producer.begin();
    await fill(tx, 't-fail');
    tx.send(...send);
    expect(await outcomeOf(tx.commit())).toMatchObject({ code, outcome: 'not-written' });
    await tx.abort();
    await nodes.reaches(tx.id, undefined);
    expect(await watch.settled(producer)).toEqual([]);
  });

  test('is aborted by the signal of a send that is not staged yet', async (context) => {
    const { producer, watch } = await scene(context, 't-signal');
    const [tx, controller] = [await producer.begin(), new AbortController()];
    await fill(tx, 't-signal');
    tx.send('t-signal', 8, { signal: controller.signal });
    controller.abort();
    expect(await outcomeOf(tx.commit())).toMatchObject({ code: 'ABORTED', outcome: 'not-written' });
    expect(await watch.settled(producer)).toEqual([]);
  });

  test('refuses use after its end or past its limits', async (context) => {
    const { producer, watch, nodes } = await scene(context, 't-ended');
    await expect(producer.transaction()).rejects.toThrow('takes a function');
    for (const end of ['commit', 'abort']) {
      const tx = await producer.begin();
      await tx[end]();
      for (const use of [tx.send('t-ended', 1), tx.commit(), tx.prepare(), tx.abort()].map(outcomeOf))
        expect(await use).toMatchObject({ code: 'TRANSACTION_ENDED' });
    }
    for (const timeoutMs of [60_001, 1e9])
      await expect(producer.begin({ timeoutMs })).rejects.toThrow(/maxTxTimeoutInSeconds=60/);
    await expect(producer.begin({ timeout: 1 })).rejects.toThrow(/nearest is timeoutMs/);

    const late = await producer.begin({ timeoutMs: 300 });
    late.send('t-ended', 1);
    await nodes.reaches(late.id, undefined);
    expect(await outcomeOf(late.commit())).toMatchObject({
      code: 'TRANSACTION_TIMED_OUT',
      outcome: 'not-written',
    });
    expect(await watch.settled(producer)).toEqual([]);

    const [open, ending] = [await producer.begin(), await producer.begin()];
    ending.send('t-ended', 2);
    await Promise.all([ending.commit(), producer.close()]);
    expect([open.state, await nodes.stateOf(open.id), await nodes.stateOf(ending.id)]).toEqual([
      'aborted',
      undefined,
      undefined,
    ]);
    await watch.reaches(1);
  });

  test('that is prepared outlasts its timeout and its producer, and its id is its own until it ends', async (context) => {
    const { producer, watch, nodes } = await scene(context, 't-prepared');
    const { producer: first } = await openProducer(context, { zookeeper: cluster.zookeeper });
    await first.partitions('t-prepared');
    for (const [id, value] of [
      ['order/1', 1],
      ['order/2', 2],
    ]) {
      const tx = await first.begin({ id, timeoutMs: 5000 });
      tx.send('t-prepared', value);
      await tx.prepare();
    }
    await first.close();
    // The brokers abort this one, whose producer does not, later than they would have the others.
    const { proxy, zookeeper } = await proxyZooKeeper(cluster.zookeeper);
    context.onTestFinished(() => proxy.close());
    const witness = await (await openProducer(context, { zookeeper })).producer.begin({ timeoutMs: 5000 });
    proxy.refuse();
    await nodes.reaches(witness.id, undefined);
    expect(await outcomeOf(producer.begin({ id: 'order/1' }))).toMatchObject({ code: 'TRANSACTION_EXISTS' });

    const find = async () => (await producer.prepared()).filter(({ id }) => id.startsWith('order/'));
    const [[one, two], [, stale]] = [await find(), await find()];
    expect([one.id, two.id]).toEqual(['order/1', 'order/2']);
    await Promise.all([one.commit(), two.abort()]);
    const again = await producer.begin({ id: 'order/2' });
    expect(await outcomeOf(stale.commit())).toMatchObject({ code: 'TRANSACTION_ENDED' });
    await again.commit();
    expect(await watch.settled(producer)).toEqual([1]);
    expect(await find()).toEqual([]);
  });
});

describe.concurrent('all or nothing', () => {
  test.for([
    ['advance', false],
    ['deliver', true],
    ['second broker', true],
    ['forget', true],
  ])('when the producer is killed before %s', async ([step, isCommitted], context) => {
    const topic = `t-killed-${step.replace(' ', '-')}`;
    const { producer, watch, nodes } = await scene(context, topic);
    const script = await startScript(
      context,
      `import { BrokerConnection, TransactionCoordinator } from '@metaq/common/client';
      import { createProducer } from '@metaq/producer';
      const die = () => process.kill(process.pid, 'SIGKILL');
      if ('${step}' in TransactionCoordinator.prototype) TransactionCoordinator.prototype['${step}'] = die;
      else {
        const { request } = BrokerConnection.prototype;
        let told = 0;
        BrokerConnection.prototype.request = function (type, ...rest) {
          if (type !== 'endTransaction') return request.call(this, type, ...rest);
          return told++ ? new Promise(() => {}) : request.call(this, type, ...rest).then(die);
        };
      }
      const producer = await createProducer({ zookeeper: '${cluster.zookeeper}', sessionTimeoutMs: 2000 });
      await producer.partitions('${topic}');
      await producer.transaction(async (tx) => {
        await Promise.all(${JSON.stringify(range(8))}.map((n) => tx.send('${topic}', n)));
        console.log(tx.id);
      }, { timeoutMs: ${isCommitted ? 30_000 : 7000} });`,
    );
    const token = await script.nextLine();
    expect((await script.exited)[1]).toBe('SIGKILL');
    await nodes.reaches(token, undefined);
    expect(sorted(await watch.settled(producer))).toEqual(isCommitted ? range(8) : []);
  });

  test.for(['requests', 'replies'])(
    "when ZooKeeper's link loses the %s of a commit",
    async (direction, context) => {
      const topic = `t-lost-${direction}`;
      const { producer, watch, nodes } = await scene(context, topic);
      const { proxy, zookeeper } = await proxyZooKeeper(cluster.zookeeper);
      context.onTestFinished(() => proxy.close());
      const tx = await (await openProducer(context, { zookeeper })).producer.begin();
      await fill(tx, topic);
      proxy.drop(direction);
      const committing = tx.commit();
      await until(() => expect(proxy.dropped[direction]).toBeGreaterThan(0));
      // The brokers finish it before its producer has heard that it is committed.
      if (direction === 'replies') await watch.reaches(8);
      proxy.heal();
      await committing;
      expect(sorted(await watch.settled(producer))).toEqual(range(8));
      await nodes.reaches(tx.id, undefined);
    },
  );

  test.for([1, 2])('when a leader with %i replicas is killed at each step', async (replicas, context) => {
    const own = await ownCluster(context, { brokers: 2, replicas, settings });
    const { producer, watch, nodes } = await scene(context, 't-steps', { zookeeper: own.zookeeper });
    const begin = async (step) => {
      const tx = await producer.begin();
      const values = range(8).map((n) => 8 * step + n);
      return Object.assign(tx, { fill: () => fill(tx, 't-steps', values) });
    };
    const [staged, prepared, aborted, decided, staging] = await Promise.all([0, 1, 9, 2, 3].map(begin));
    await Promise.all([staged, prepared, aborted, decided].map((tx) => tx.fill()));
    await prepared.prepare();

    const leader = await own.leader(0);
    process.kill(leader.pid, 'SIGSTOP');
    const underWay = [decided.commit(), staging.fill().then(() => staging.commit())];
    await nodes.reaches(decided.id, 'committed');
    await leader.kill();
    await aborted.abort();
    if (replicas === 1) await leader.restart();
    await Promise.all([...underWay, staged.commit(), prepared.commit()]);
    expect(sorted(await watch.settled(producer))).toEqual(range(32));
    await until(async () => expect(await nodes.names()).toEqual([]));
  });
});
