import type { Probe } from '../../support/history.ts';
import { readBack } from '../../support/read-back.ts';
import { isPoison } from '../fates.ts';
import { TopicRecord } from '../topic-record.ts';
import type { Workload } from '../workload.ts';

/** Keyed messages for a group with concurrency, whose handler fails for some at first and for a few always. */
export const failing: Workload = async (world, topic) => {
  const record = new TopicRecord(world, topic);
  const [producer, ...members] = await Promise.all([
    record.startClient('keyed', 'producer', { perSecond: 100, keys: 37, compression: 'gzip' }),
    record.startClient('member-a', 'member', { group: topic, fails: true }),
    record.startClient('member-b', 'member', { group: topic, fails: true }),
  ]);
  return {
    progress: () => record.progress(),
    tally: () => record.tally(),
    async judge() {
      await producer.stop();
      const sends = [...record.sends.values()];
      const due = sends.filter((send) => send.place && isPoison(send)).map(({ id }) => id);
      // Before the members stop: it waits for the letters that they still owe.
      const { stored } = await readBack(world.judgeOptions, `${topic}.dead-letters`, due);
      const buried = new Set(stored.map(({ value }) => value.id));
      const verdict = await record.judge([], members);
      verdict.wrongs.push(
        ...due.filter((id) => !buried.has(id)).map((id) => `no dead letter: ${id}`),
        ...stored
          .filter(({ value }) => !isPoison(record.sends.get(value.id) as Probe))
          .map(({ value }) => `needless dead letter: ${value.id}`),
      );
      return verdict;
    },
  };
};
