import { createAdmin } from '@metaq/admin';
import { paths } from '@metaq/common/zookeeper';
import { expect } from 'vitest';
import { topicScene } from './consumers.ts';
import { until } from './registry.ts';

export const QUICK = { attempts: 3, backoffMs: 1 };

/** A topic of one partition, named for the test, with ways to follow its offset and its dead letters. */
export async function handlerScene(context, zookeeper: string) {
  const scene = await topicScene(context, zookeeper, context.task.name.slice(0, 100).trim());
  const offset = async () => Number((await scene.offsets())['0-0']);
  return {
    ...scene,
    offset,
    /** A dead letter reaches its topic just after its commit, so this also waits for the transactions under way. */
    async committed(expected) {
      await until(async () => expect(await offset()).toBe(expected));
      const transactions = () => scene.registry.children(paths.transactions);
      const underWay = new Set(await transactions());
      await until(async () =>
        expect((await transactions()).filter((name) => underWay.has(name))).toEqual([]),
      );
    },
    handled: () => scene.history.handlings.map(({ offset }) => offset),
    async letters(count, topic = `${scene.topic}.dead-letters`) {
      const letters = [];
      const { consumer } = await scene.open({ group: undefined });
      await consumer.subscribe(topic, (letter) => letters.push(letter));
      await until(() => expect(letters).toHaveLength(count));
      return letters;
    },
    async redrive(options = { execute: true }) {
      const admin = await createAdmin({ zookeeper });
      return admin.redriveGroup(scene.topic, options).finally(() => admin.close());
    },
  };
}

export function failAt(...offsets) {
  return ({ offset }) => {
    if (offsets.includes(offset)) throw new Error('no good');
  };
}

export function reasons(consumer) {
  return consumer.health().problems.map(({ reason }) => reason);
}
