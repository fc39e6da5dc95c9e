import { paths } from '@metaq/common/zookeeper';
import { expect, type TestContext } from 'vitest';
import { openConsumer } from './consumers.ts';
import { openRegistry, until } from './registry.ts';

/** Follows `topics` from their start, and notes each message with the time at which it came. */
export async function watchTopics(context: TestContext, zookeeper: string, topics: string | string[]) {
  const { consumer } = await openConsumer(context, { zookeeper });
  const seen = [];
  await consumer.subscribe(topics, (message) => void seen.push({ ...message, seenMs: Date.now() }));
  const values = () => seen.filter(({ tag }) => tag !== 'mark').map(({ value }) => value);
  return {
    seen,
    values,
    reaches: (count: number) => until(() => expect(values().length).toBeGreaterThanOrEqual(count)),
    /** The values of all that the partitions hold now. A mark in each shows when that has been read. */
    async settled(producer) {
      const marks = [];
      for (const topic of [topics].flat()) {
        const partitions = new Set([
          ...(await producer.partitions(topic)),
          ...seen.map((each) => each.partition),
        ]);
        for (const partition of partitions) marks.push(producer.send(topic, '', { tag: 'mark', partition }));
      }
      const ids = (await Promise.all(marks)).map(({ id }) => id);
      await until(() => expect(seen.filter(({ id }) => ids.includes(id))).toHaveLength(ids.length));
      return values();
    },
  };
}

/** Reads the nodes under /transactions. */
export async function transactionNodes(context: TestContext, zookeeper: string) {
  const registry = await openRegistry(context, { zookeeper });
  const stateOf = async (token: string) =>
    JSON.parse((await registry.read(paths.transaction(token)))?.data ?? '{}').state;
  return {
    stateOf,
    reaches: (token: string, state?: string) => until(async () => expect(await stateOf(token)).toBe(state)),
    names: () => registry.children(paths.transactions),
  };
}

export const range = (count: number) => Array.from({ length: count }, (_, index) => index);
export const sorted = (numbers: number[]) => numbers.toSorted((a, b) => a - b);
