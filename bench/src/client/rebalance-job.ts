import { randomUUID } from 'node:crypto';
import { until } from '../lab/until.ts';
import type { JobContext, Readings } from './context.ts';

/** Times a settled group until it has settled again: after its last member joins, and after its first leaves. */
export async function rebalance(
  { driver, address: zookeeper, topic, tuning }: JobContext,
  { members, partitions }: { members: number; partitions: number },
): Promise<Readings> {
  const { createConsumer } = await import('metaq');
  const group = `bench-${randomUUID()}`;
  const consumers: Awaited<ReturnType<typeof createConsumer>>[] = [];

  // Ids that sort ever lower put the change at the start of the range, where it moves the most.
  const join = async (rank: number): Promise<void> => {
    const consumer = await createConsumer({ zookeeper, group, consumerId: `member-${9999 - rank}` });
    consumers.push(consumer);
    await consumer.subscribe(topic, () => {});
  };
  const isSettled = (): boolean => {
    const shares = consumers.map((consumer) => consumer.assignment().map(({ partition }) => partition));
    const sizes = shares.map((share) => share.length);
    const owned = shares.flat();
    const isEven = Math.max(...sizes) - Math.min(...sizes) <= 1;
    return isEven && owned.length === partitions && new Set(owned).size === partitions;
  };
  const msToSettle = async (change: () => Promise<unknown>): Promise<number> => {
    const startMs = performance.now();
    await change();
    await until('the group to settle', isSettled);
    return performance.now() - startMs;
  };

  await driver.sender(topic, tuning);
  await msToSettle(() => Promise.all(Array.from({ length: members - 1 }, (_, rank) => join(rank))));
  const joinMs = await msToSettle(() => join(members));
  const leaveMs = await msToSettle(async () => consumers.pop()?.close());
  await Promise.all(consumers.map((consumer) => consumer.close()));
  return { joinMs, leaveMs };
}
