import { setTimeout as delay } from 'node:timers/promises';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { topicScene } from '../support/consumers.ts';
import { until } from '../support/registry.ts';
import { proxyZooKeeper } from '../support/zookeeper.ts';

const SESSION_MS = 3000;
const brief = { sessionTimeoutMs: SESSION_MS };

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({
    brokers: 2,
    settings: { system: { numPartitions: 4 }, topics: { g3: { numPartitions: 23 } } },
  });
});
afterAll(() => cluster.close());

const sceneOf = (context, topic) => topicScene(context, cluster.zookeeper, topic);
const sizesOf = (members) => members.map((member) => member.partitions().length);

describe.concurrent('a group', () => {
  test('a handler that takes three session timeouts runs once, with no rebalance', async (context) => {
    const scene = await sceneOf(context, 'g1');
    const work = () => delay(3 * SESSION_MS);
    const members = [await scene.join(brief, work), await scene.join(brief, work)];
    await until(() => expect(sizesOf(members)).toEqual([4, 4]));
    const before = structuredClone(members.map(({ events }) => events));
    await scene.send(1, { partition: '0-0' });
    await until(async () => expect((await scene.offsets())['0-0']).toBe('1'));
    expect(scene.history.handlings).toHaveLength(1);
    expect(members.map(({ events }) => events)).toEqual(before);
  });

  test('growing to 8 members and restarting each repeats nothing, and what stays keeps flowing', async (context) => {
    const scene = await sceneOf(context, 'g2');
    await scene.send(8000);
    let pace = 20;
    const join = (consumerId) => scene.join({ consumerId }, () => pace && delay(pace));
    const members = [];
    const settled = () =>
      until(() => {
        expect(members.flatMap((member) => member.partitions())).toHaveLength(8);
        expect(Math.min(...sizesOf(members))).toBe(Math.floor(8 / members.length));
      });
    for (let index = 0; index < 8; index++) members.push(await join(`m${index}`));
    await settled();
    expect(members[0].events.revoked.map(({ partition }) => partition)).not.toContain('0-0');

    const everyone = [...members];
    for (let index = 0; index < 8; index++) {
      await members[index].consumer.close();
      members[index] = await join(`m${index}`);
      everyone.push(members[index]);
      await settled();
    }
    expect(scene.history.handlings.length).toBeLessThan(8000);
    pace = 0;
    await scene.judge();
    expect(scene.history.handlings).toHaveLength(8000);
    expect(everyone.flatMap(({ logged }) => logged)).toEqual([]);
  });

  test('a handover waits for the running handler and says so, while the other partitions move and flow', async (context) => {
    const scene = await sceneOf(context, 'handover');
    const gate = new AbortController();
    const first = await scene.join({ consumerId: 'a' }, ({ partition }) =>
      partition === '1-3' ? delay(1e6, null, gate).catch(() => {}) : null,
    );
    await scene.send(1, { partition: '1-3' });
    await until(() => expect(scene.history.handlings).toHaveLength(1));
    const second = await scene.join({ consumerId: 'b' });
    await scene.send(1, { partition: '0-0' });
    await until(() => expect(second.consumer.health().problems).toMatchObject([{ partition: '1-3' }]));
    expect(second.partitions()).toEqual(['1-0', '1-1', '1-2']);
    await until(() => expect(scene.history.handlings).toHaveLength(2));
    gate.abort();
    await until(() => expect(sizesOf([first, second])).toEqual([4, 4]));
    expect((await scene.offsets())['1-3']).toBe('1');
  });

  test('16 members and 46 partitions end with one owner each, after joins and kills during rebalances', async (context) => {
    const scene = await sceneOf(context, 'g3');
    await scene.send(3000);
    const joins = [];
    for (let round = 0; round < 4; round++) {
      const victim = scene.spawn({ ...brief, consumerId: `m${round}-victim`, handlerMs: 20 });
      await victim.prints('assigned');
      for (const name of 'abyz') joins.push(scene.join({ consumerId: `m${round}-${name}` }, () => delay(5)));
      await Promise.race(joins.slice(-4));
      await victim.end('SIGKILL');
    }
    const members = await Promise.all(joins);
    await until(() => expect(sizesOf(members)).toEqual([...Array(14).fill(3), 2, 2]));
    const owners = await scene.owners();
    expect(members.flatMap((member) => member.partitions()).sort()).toEqual(Object.keys(owners));
    for (const partition of Object.keys(owners)) await scene.send(1, { partition });
    await scene.judge();
  });

  // It is timed, so it does not share the event loop with the other tests' members.
  test.for(['the same', 'a new'])(
    'killed in a handler and restarted under %s id, it gets that message again',
    { concurrent: false },
    async (id, context) => {
      const scene = await sceneOf(context, `g4 ${id}`);
      await scene.send(5, { partition: '0-0' });
      const victim = scene.spawn({ ...brief, consumerId: 'the same', hangsAt: 3 });
      await until(async () => expect((await scene.offsets())['0-0']).toBe('3'));
      await victim.end('SIGKILL');
      const killedAtMs = performance.now();
      const offsets = [];
      await scene.join({ ...brief, consumerId: id }, ({ offset }) => offsets.push(offset));
      await until(() => expect(offsets).toEqual([3, 4]));
      expect(performance.now() - killedAtMs).toBeLessThan(SESSION_MS + 2000);
      await scene.judge();
    },
  );

  test.for([
    ['cut off', undefined],
    ...['the event loop', 'a handler', 'maxMessages'].map((place) => [`frozen in ${place}`, place]),
  ])('a member that is %s stops in time, cannot commit, and rejoins', async ([fault, freezesIn], context) => {
    const scene = await sceneOf(context, `g5 ${fault}`);
    const { proxy, zookeeper } = await proxyZooKeeper(cluster.zookeeper);
    context.onTestFinished(() => proxy.close());
    await scene.send(3000, { partition: '0-0' });
    const victim = scene.spawn({ ...brief, zookeeper, consumerId: 'a', handlerMs: 20, freezesIn });
    await victim.prints('end');
    await scene.join({ consumerId: 'b' });
    if (freezesIn) victim.child.kill('SIGUSR2');
    else proxy.blackHole();

    await until(async () => expect((await scene.offsets())['0-0']).toBe('3000'));
    const { handlings } = scene.history;
    const takeoverUs = handlings.findLast(({ offset }) => offset === 2999).startUs;
    if (freezesIn) victim.child.kill('SIGCONT');
    await victim.prints('lost');
    proxy.heal();
    await until(async () => expect((await scene.owners())['0-0']).toBe('a'));

    const victimStarts = victim.printed('start').map(({ atUs }) => atUs);
    const heirStarts = handlings.map(({ startUs }) => startUs).filter((atUs) => !victimStarts.includes(atUs));
    expect(heirStarts).toContain(takeoverUs);
    expect(Math.max(...victimStarts)).toBeLessThan(Math.min(...heirStarts));
    expect((await scene.offsets())['0-0']).toBe('3000');
    await scene.send(1, { partition: '0-0' });
    await victim.prints('start', victimStarts.length + 1);
    expect(victim.printed('start').at(-1).offset).toBe(3000);
    await scene.judge();
  });

  test('closing under load commits all that was finished, and the process exits by itself', async (context) => {
    const scene = await sceneOf(context, 'g7');
    await scene.send(4000);
    const member = scene.spawn({ handlerMs: 20 });
    await member.prints('end', 50);
    expect(await member.end('SIGTERM')).toBe(0);
    const committed = Object.values(await scene.offsets()).reduce((sum, offset) => sum + Number(offset), 0);
    expect([committed, member.printed('log')]).toEqual([member.printed('start').length, []]);
    expect(committed).toBeLessThan(4000);
    await scene.join();
    await scene.judge();
    expect(scene.history.handlings).toHaveLength(4000);
  });

  test('each topic is shared among its own subscribers', async (context) => {
    const scene = await sceneOf(context, 'g11');
    const members = await Promise.all(['a', 'b', 'c'].map((consumerId) => scene.open({ consumerId })));
    const topics = [['g11'], ['g11', 'g11 other'], ['g11 other']];
    await Promise.all(
      members.map(({ consumer }, index) => consumer.subscribe(topics[index], scene.history.handler())),
    );
    const half = (topic, brokerId) =>
      [0, 1, 2, 3].map((index) => ({ topic, partition: `${brokerId}-${index}` }));
    await until(() =>
      expect(members.map(({ consumer }) => consumer.assignment())).toEqual([
        half('g11', 0),
        [...half('g11', 1), ...half('g11 other', 0)],
        half('g11 other', 1),
      ]),
    );
    await scene.send(200);
    await scene.judge();
  });

  test('a second live member with the same id is refused, and the first is not disturbed', async (context) => {
    const scene = await sceneOf(context, 'twins');
    const first = await scene.join({ consumerId: 'twin' });
    const second = await scene.open({ ...brief, consumerId: 'twin' });
    await expect(second.consumer.subscribe('twins', () => {})).rejects.toMatchObject({
      code: 'CONSUMER_ID_IN_USE',
    });
    await second.consumer.close();
    await scene.send(100);
    await scene.judge();
    expect([second.events.assigned, first.events.revoked, first.events.lost]).toEqual([[], [], []]);
  });
});
