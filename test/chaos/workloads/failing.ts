import { setTimeout as sleep } from 'node:timers/promises';
import type { Probe } from '../../support/history.ts';
import { isPoison } from '../fates.ts';
import { administer } from '../operator.ts';
import { MAX_STALL_MS } from '../stalls.ts';
import { TopicRecord } from '../topic-record.ts';
import type { Workload } from '../workload.ts';

const REDRIVE_EVERY_MS = 5000;

/**
 * Keyed messages for a group with concurrency, whose handler fails for some at first and for a few until they are
 * redriven. Those few must each become a dead letter and come again, and no other may.
 */
export const failing: Workload = async (world, topic) => {
  const letterTopic = `${topic}.dead-letters`;
  const record = await TopicRecord.open(world, topic);
  await world.witness.follow(letterTopic);
  const [producer, ...members] = await Promise.all([
    record.startClient('keyed', 'producer', { perSecond: 100, keys: 37, compression: 'gzip' }),
    record.startClient('member-a', 'member', { group: topic, fails: true }),
    record.startClient('member-b', 'member', { group: topic, fails: true }),
  ]);
  const redriven = () => new Set(record.handlings.filter((each) => each.isRedriven).map(({ id }) => id));
  const redrive = () => administer(world, (admin) => admin.redriveGroup(topic, { execute: true }));
  const ending = new AbortController();
  const redriving = (async () => {
    while (await sleep(REDRIVE_EVERY_MS, true, { signal: ending.signal, ref: false }).catch(() => false))
      await redrive().catch((error) => error.retriable || world.complaints.push(error.stack));
  })();

  return {
    progress: () => `${record.progress()}, ${redriven().size} redriven`,
    tally: () => record.tally(),
    async judge() {
      ending.abort();
      await Promise.all([producer.stop(), redriving]);
      const sends = [...record.sends.values()];
      const due = sends.filter((send) => send.place && isPoison(send)).map(({ id }) => id);
      // Before the members stop: it waits for the letters that they still owe.
      const { stored } = await world.readBack(letterTopic, due);
      const letters = new Set(stored.map(({ value }) => value.id));
      const notRedriven = () => {
        const done = redriven();
        // The witness has read the letters of a removed broker, so they left with it and cannot be redriven.
        const kept = stored.filter(({ partition }) => !world.hasLeft(partition));
        return kept.map(({ value }) => value.id).filter((id) => !done.has(id));
      };
      await redrive();
      const deadlineMs = performance.now() + MAX_STALL_MS;
      while (notRedriven().length > 0 && performance.now() < deadlineMs) await sleep(100);

      const verdict = await record.judge([], members);
      verdict.wrongs.push(
        ...due.filter((id) => !letters.has(id)).map((id) => `no dead letter: ${id}`),
        ...notRedriven().map((id) => `never redriven: ${id}`),
        ...[...new Set([...letters, ...redriven()])]
          .filter((id) => !isPoison(record.sends.get(id) as Probe))
          .map((id) => `needless dead letter: ${id}`),
      );
      return verdict;
    },
  };
};
