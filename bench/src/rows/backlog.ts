import type { Backlog } from '../client/throughput-jobs.ts';
import type { Lab } from '../lab/lab.ts';
import { type System, tuningsFor } from '../systems/system.ts';
import { ONE_AT_A_TIME } from './row.ts';

/** The topic that holds a row's backlog. */
export function topicOf({ run }: Backlog): string {
  return `backlog-${run.id}`;
}

/** Adds to a backlog until it has `upTo` messages, or `maxSeconds` have passed. */
export async function grow(
  lab: Lab,
  system: System,
  { maxSeconds, upTo, ...backlog }: Backlog & { upTo: number; maxSeconds?: number },
): Promise<Backlog> {
  const tunings = system.fillTuning ? [system.fillTuning] : system.sendTunings.slice(1);
  const [tuning = ONE_AT_A_TIME] = tuningsFor(tunings, backlog.run.size);
  const job = { name: 'fill', ...backlog, upTo, maxSeconds } as const;
  const { count = 0 } = await lab.run(system, { job, tuning, topic: topicOf(backlog) });
  return { run: backlog.run, count };
}

/** Reads a backlog, and fails unless all of it is there. */
export async function readBack(lab: Lab, system: System, backlog: Backlog): Promise<void> {
  await lab.run(system, {
    job: { name: 'consume', ...backlog },
    tuning: ONE_AT_A_TIME,
    topic: topicOf(backlog),
  });
}
