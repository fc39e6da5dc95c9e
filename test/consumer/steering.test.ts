import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { failAt, handlerScene, reasons } from '../support/handler-scene.ts';
import { until } from '../support/registry.ts';

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ settings: { system: { numPartitions: 1 } } });
});
afterAll(() => cluster.close());

const sceneOf = (context) => handlerScene(context, cluster.zookeeper);

describe.concurrent('steering', () => {
  test.for([1, 5])(
    'pause holds until resume, also for what is claimed later, at concurrency %i',
    async (concurrency, context) => {
      const scene = await sceneOf(context);
      const other = `${scene.topic} too`;
      await scene.send(10);
      const { consumer } = await scene.open();
      const beats = [];
      const beat = async () => {
        const { offset } = await scene.producer.send(other, 'beat');
        await until(() => expect(beats).toContain(offset));
      };
      consumer.pause();
      consumer.resume(other);
      await consumer.subscribe(other, ({ offset }) => beats.push(offset));
      const work = ({ offset }) => offset === 4 && consumer.pause(scene.topic, '0-0');
      await consumer.subscribe(scene.topic, scene.history.handler(work), { concurrency });
      await beat();
      expect(scene.handled()).toEqual([]);
      consumer.resume(scene.topic);
      await Promise.all([scene.committed(5), beat()]);
      expect(scene.handled()).toHaveLength(5);
      consumer.resume();
      await Promise.all([scene.committed(10), scene.judge()]);
      expect(scene.handled()).toHaveLength(10);
    },
  );

  test('seek commits an offset, a time or either end, and a loop goes on from there', async (context) => {
    const scene = await sceneOf(context);
    await scene.send(5);
    const between = new Date(Date.now() + 1);
    await until(() => expect(Date.now()).toBeGreaterThan(+between));
    await scene.send(5);
    const { consumer } = await scene.open();
    const loop = consumer.messages(scene.topic);
    await loop.next();
    for (const [to, offset] of [
      [7, 7],
      [between, 5],
      ['earliest', 0],
    ]) {
      await consumer.seek(scene.topic, '0-0', to);
      expect([await scene.offset(), (await loop.next()).value.offset]).toEqual([offset, offset]);
    }
    await consumer.seek(scene.topic, '0-0', 'latest');
    expect(await scene.offset()).toBe(10);
    await expect(consumer.seek(scene.topic, '0-0', 11)).rejects.toMatchObject({
      code: 'OFFSET_OUT_OF_RANGE',
    });
    await expect(consumer.seek(scene.topic, '0-9', 0)).rejects.toMatchObject({ code: 'UNKNOWN_PARTITION' });
    await expect(consumer.seek(scene.topic, '0-0', -1)).rejects.toThrow('option to of seek');
  });

  test.for([1, 5])(
    'a handler may seek, and a seek ends a retry, at concurrency %i',
    async (concurrency, context) => {
      const scene = await sceneOf(context);
      await scene.send(10, { key: 'k' });
      const { consumer, events } = await scene.open();
      const work = async ({ offset }) => {
        if (offset === 2) await consumer.seek(scene.topic, '0-0', 6);
        failAt(2, 7)({ offset });
      };
      await consumer.subscribe(scene.topic, scene.history.handler(work), {
        concurrency,
        retry: { backoffMs: 600_000 },
      });
      await until(() => expect(events.retry).toMatchObject([{ offset: 7 }]));
      await consumer.seek(scene.topic, '0-0', 8);
      await scene.committed(10);
      expect([scene.handled(), reasons(consumer)]).toEqual([[0, 1, 2, 6, 7, 8, 9], []]);
    },
  );
});
