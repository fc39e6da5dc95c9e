import { ClientProcess } from '../client-process.ts';
import { countEach, type Output, readOutput } from '../output.ts';
import { MAX_STALL_MS } from '../stalls.ts';
import type { Workload } from '../workload.ts';

const MAX_DELAY_MS = 4000;

/** Delayed messages: each that was acknowledged must come, and none early, twice or very late. */
export const delays: Workload = async (world, topic) => {
  const sends = new Map<string, { id: string; dueMs: number; outcome: string }>();
  await world.witness.follow(topic);
  const sender = await ClientProcess.start(world, {
    name: `${topic}.sender`,
    program: 'delayer',
    settings: { topic, maxDelayMs: MAX_DELAY_MS },
    onReport: ({ type, ...send }) => type === 'send' && sends.set(send.id, send),
  });
  const acknowledged = () => [...sends.values()].filter(({ outcome }) => outcome === 'acknowledged');
  const copiesIn = (read: Output[]) => countEach(read.map(({ value }) => value.id));
  const missingFrom = (read: Output[]) => {
    const copies = copiesIn(read);
    return acknowledged().filter(({ id }) => !copies.has(id));
  };

  return {
    progress: () => `${acknowledged().length} of ${sends.size} acknowledged`,
    tally: () => ({ acknowledged: acknowledged().length }),
    async judge() {
      await sender.stop();
      const stored = await readOutput(world, topic, (read) => missingFrom(read).length === 0, 1000);
      const copies = copiesIn(stored);
      const wrongs = stored.flatMap(({ value: { id }, timestamp }) => {
        const send = sends.get(id);
        if (!send || send.outcome === 'not-written') return `${id} came, though it was not written`;
        if (timestamp < send.dueMs) return `${id} came ${send.dueMs - timestamp} ms early`;
        if (timestamp > send.dueMs + MAX_STALL_MS) return `${id} came ${timestamp - send.dueMs} ms late`;
        return copies.get(id) === 1 ? [] : `${id} came ${copies.get(id)} times`;
      });
      wrongs.push(...missingFrom(stored).map(({ id }) => `${id} never came`));
      if (stored.length === 0) wrongs.push('no delayed message came');
      return { wrongs: wrongs.slice(0, 20), history: { sends: [...sends.values()], stored } };
    },
  };
};
