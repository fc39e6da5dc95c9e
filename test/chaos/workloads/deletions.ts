import { setTimeout as sleep } from 'node:timers/promises';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { History, type Probe } from '../../support/history.ts';
import { administer } from '../operator.ts';
import { MAX_STALL_MS } from '../stalls.ts';
import type { Workload } from '../workload.ts';

const MESSAGES = 30;

/**
 * A topic that is filled, read by a group and deleted, again and again. Each time the group must get all of the new
 * topic's messages, and none of an earlier one's. The last topic is read only after any restore of ZooKeeper, which
 * brings back the group's offsets in an earlier one.
 */
export const deletions: Workload = async (world, topic) => {
  const wrongs: string[] = [];
  let deleted = 0;
  let isEnding = false;

  /** Resolves to the ids that were acknowledged. */
  async function fill() {
    const history = new History(`life-${deleted}`);
    await using producer = await createProducer(world.judgeOptions);
    const sends = Array.from({ length: MESSAGES }, (_, n) =>
      history.send((probe) => producer.send(topic, probe, { key: `key-${n}` })),
    );
    return (await Promise.all(sends)).filter(({ place }) => place).map(({ id }) => id);
  }

  /** The group subscribes first, so that a drain waits for it. */
  async function read(acknowledged: () => Promise<string[]>) {
    const seen = new Set<string>();
    await using consumer = await createConsumer({ ...world.judgeOptions, group: topic });
    consumer.on('gap', (gap) => wrongs.push(`gap: ${JSON.stringify(gap)}`));
    await consumer.subscribe<Probe>(topic, ({ value: { id, sender } }) => {
      seen.add(id);
      if (sender !== `life-${deleted}`) wrongs.push(`${id} came after its topic was deleted`);
    });
    const ids = await acknowledged();
    const deadlineMs = performance.now() + MAX_STALL_MS;
    while (!ids.every((id) => seen.has(id)) && performance.now() < deadlineMs) await sleep(50);
    wrongs.push(...ids.filter((id) => !seen.has(id)).map((id) => `${topic}: ${id} was skipped`));
  }

  async function remove() {
    await administer(world, (admin) => admin.deleteTopic(topic, { execute: true }), ['GROUP_ACTIVE']).catch(
      // An earlier attempt, whose answer was lost, has deleted it.
      (error) => error.code === 'UNKNOWN_TOPIC' || Promise.reject(error),
    );
    deleted++;
  }

  const cycling = (async () => {
    while (!isEnding && wrongs.length === 0 && world.complaints.length === 0) {
      await read(fill).catch((error) => error.retriable || Promise.reject(error));
      await remove();
      await sleep(1000);
    }
  })().catch((error) => world.complaints.push(error.stack));

  return {
    progress: () => `${deleted} topics deleted`,
    tally: () => ({ deleted }),
    async judge() {
      isEnding = true;
      await cycling;
      const last = await fill();
      return {
        wrongs,
        history: { deleted, last },
        async conclude() {
          await read(async () => last);
          await remove();
          return last.length === MESSAGES ? wrongs : [`${topic} refused messages with no fault in force`];
        },
      };
    },
  };
};
