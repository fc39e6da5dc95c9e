import { createAdmin } from '@metaq/admin';
import { paths } from '@metaq/common/zookeeper';
import { NonRetriableError } from '@metaq/consumer';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startCommand } from '../support/command.ts';
import { handlerScene, QUICK } from '../support/handler-scene.ts';
import { openProducer } from '../support/producers.ts';
import { until } from '../support/registry.ts';

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ settings: { system: { numPartitions: 1 } } });
});
afterAll(() => cluster.close());

const sceneOf = (context) => handlerScene(context, cluster.zookeeper);

describe.concurrent('redrive', () => {
  const refuse = () => Promise.reject(new NonRetriableError('not now'));

  test("it brings a group's letters back as they were, once, and to that group alone", async (context) => {
    const scene = await sceneOf(context);
    const sent = [0, 1, 2].map((n) => ({ value: { n }, key: 'k', tag: 't', headers: { a: 'b' } }));
    await scene.producer.sendBatch(scene.topic, sent);
    const deadLetter = `${scene.topic}, shared`;
    const seen = { own: [], other: [] };
    for (const [name, group] of [
      ['own', scene.topic],
      ['other', 'another group'],
    ]) {
      const handler = (message, { isRedriven }) => seen[name].push({ ...message }) && !isRedriven && refuse();
      await (await scene.open({ group })).consumer.subscribe(scene.topic, handler, { deadLetter });
    }
    await scene.letters(6, deadLetter);

    const args = ['groups', 'redrive', scene.topic, '--zookeeper', cluster.zookeeper];
    expect((await startCommand(args).ended).stdout).toContain('Add --execute');
    expect(await scene.registry.children(paths.redrives(scene.topic, scene.topic))).toEqual([]);
    await Promise.all([scene.redrive(), scene.redrive(), startCommand([...args, '--execute']).ended]);
    await until(async () => expect(await scene.redrive()).toMatchObject({ letters: 0, pending: 0 }));
    expect(seen.own.slice(3)).toEqual(seen.own.slice(0, 3));
    expect(seen.other).toHaveLength(3);
  });

  test('it brings back a letter that lies below what a transaction has acknowledged', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(2);
    await scene.join({}, (message, { isRedriven }) => {
      if (message.offset === 1) return scene.producer.transaction((tx) => tx.ack(message));
      return isRedriven || refuse();
    });
    await scene.committed(2);
    await scene.redrive();
    await until(() => expect(scene.handled()).toEqual([0, 1, 0]));
  });

  test('letters that all fail again do not open the circuit breaker', async (context) => {
    const scene = await sceneOf(context);
    const count = 12;
    await scene.send(count);
    const work = (_, { isRedriven }) => (isRedriven ? Promise.reject(new Error('still no good')) : refuse());
    const { events } = await scene.join({}, work, { retry: QUICK });
    await scene.committed(count);
    await scene.redrive();
    await until(() => expect(events.deadLetter).toHaveLength(2 * count));
  });

  test('it tells apart the letters of one offset in a topic that was made again', async (context) => {
    const scene = await sceneOf(context);
    const admin = await createAdmin({ zookeeper: cluster.zookeeper });
    context.onTestFinished(() => admin.close());
    for (const value of ['old', 'new']) {
      if (value === 'new') await admin.deleteTopic(scene.topic, { execute: true });
      const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
      await producer.send(scene.topic, value, { key: 'k' });
      const { consumer, events } = await scene.open();
      await consumer.subscribe(scene.topic, refuse);
      await until(() => expect(events.deadLetter).toMatchObject([{ offset: 0 }]));
      await Promise.all([consumer.close(), producer.close()]);
    }
    const values = [];
    await (await scene.open()).consumer.subscribe(scene.topic, ({ value }) => values.push(value));
    await scene.redrive();
    await until(() => expect(values.sort()).toEqual(['new', 'old']));
  });

  test('it waits for a member, goes on after a handover, and a letter may fail again', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(20);
    const first = await scene.join({}, refuse);
    await scene.committed(20);
    await first.consumer.close();
    expect(await scene.redrive()).toMatchObject({ letters: 20, pending: 0 });
    expect(await scene.redrive()).toMatchObject({ letters: 0, pending: 20 });

    const second = await scene.open();
    await new Promise((resolve) => {
      const work = ({ offset }) => offset === 9 && resolve(second.consumer.close());
      second.consumer.subscribe(scene.topic, scene.history.handler(work));
    });
    await scene.join({}, ({ offset }) => offset === 15 && refuse());
    await until(async () => expect(await scene.redrive({})).toMatchObject({ letters: 1, pending: 0 }));
    expect(scene.handled().slice(20)).toEqual(scene.handled().slice(0, 20));
    expect(await scene.offset()).toBe(20);
  });

  test('one that is cancelled stops, and the next takes up the rest', async (context) => {
    const scene = await sceneOf(context);
    const command = (...flags) =>
      startCommand(['groups', 'redrive', scene.topic, '--zookeeper', cluster.zookeeper, ...flags]).ended;
    await scene.send(20);
    const redriven = [];
    await scene.join({}, async ({ offset }, { isRedriven }) => {
      if (!isRedriven) return offset < 20 && refuse();
      redriven.push(offset);
      if (offset !== 5) return;
      expect((await command('--cancel')).stdout).toContain('Stopped the redrive in 1 partition');
      await scene.send(1);
    });
    await scene.committed(20);
    await scene.redrive();
    await scene.committed(21);
    expect(redriven).toEqual([0, 1, 2, 3, 4, 5]);

    await until(async () => expect(await scene.redrive({})).toMatchObject({ letters: 14, pending: 0 }));
    await scene.redrive();
    await until(() => expect(redriven).toEqual([...Array(20).keys()]));
  });
});
