import { findFaults } from '../../support/checker.ts';
import type { TransactionRecord } from '../../support/history.ts';
import { ClientProcess } from '../client-process.ts';
import { countEach, type Output, readOutput } from '../output.ts';
import { TopicRecord } from '../topic-record.ts';
import type { Workload } from '../workload.ts';

/** Long enough for the brokers to finish a commit whose producer has gone. */
const LINGER_MS = 3000;

/** Consume, transform and produce, by a group of two. Each stored input must give exactly one output. */
export const pipeline: Workload = async (world, topic) => {
  const output = `${topic}-output`;
  const inputs = await TopicRecord.open(world, topic);
  await world.witness.follow(output);
  const transactions = new Map<string, TransactionRecord>();
  const inputOf = new Map<string, string>();
  const onReport = ({ type, ...record }) => {
    if (type !== 'transaction') return;
    transactions.set(record.id, record as TransactionRecord);
    for (const [index, id] of record.messages.entries()) inputOf.set(id, record.inputs[index]);
  };
  const [source, ...members] = await Promise.all([
    inputs.startClient('source', 'producer', { perSecond: 100, keys: 37 }),
    ...['a', 'b'].map((name) =>
      ClientProcess.start(world, {
        name: `${topic}.${name}`,
        program: 'transformer',
        settings: { topic, output },
        onReport,
      }),
    ),
  ]);
  const count = (outcome: string) =>
    [...transactions.values()].filter((each) => each.outcome === outcome).length;
  const outputsByInput = (read: Output[]) =>
    countEach(read.map(({ value }) => inputOf.get(value.id) ?? value.id));

  return {
    progress: () =>
      `${count('committed')} committed, ${count('aborted')} aborted, ${count('unknown')} unknown`,
    tally: () => ({ committed: count('committed') }),
    async judge() {
      const verdict = await inputs.judge([source], []);
      const wanted = verdict.history.stored.map(({ value }) => value.id);
      const isComplete = (read: Output[]) => {
        const made = outputsByInput(read);
        return wanted.every((id) => made.has(id));
      };
      const stored = await readOutput(world, output, isComplete, LINGER_MS);
      await Promise.all(members.map((member) => member.stop()));

      const made = outputsByInput(stored);
      const history = { sends: [], transactions: [...transactions.values()], stored };
      const wrongs = [
        ...verdict.wrongs,
        ...findFaults(history).map(({ kind, id, detail }) => `${kind}: ${id}, ${detail}`),
        ...wanted
          .filter((id) => made.get(id) !== 1)
          .slice(0, 10)
          .map((id) => `input ${id} has ${made.get(id) ?? 0} outputs`),
      ];
      return { wrongs, history: { inputs: verdict.history, outputs: history }, recheck: verdict.recheck };
    },
  };
};
