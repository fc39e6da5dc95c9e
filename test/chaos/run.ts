import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Random } from '../support/random.ts';
import type { Fault } from './fault.ts';
import { wreakHavoc } from './nemesis.ts';
import type { Verdict, Workload } from './workload.ts';
import type { World } from './world.ts';

/** Each round is judged and then forgotten, so memory does not grow with the length of the run. */
const MAX_ROUND_MS = 180_000;
const PROGRESS_MS = 15_000;

export interface Plan {
  durationMs: number;
  seed: number;
  workloads: [name: string, workload: Workload][];
  faults: Fault[];
  /** Ends the run early, with a verdict. */
  signal: AbortSignal;
}

/** Gives a line for each thing that went wrong. It stops after the first round that has any. */
export async function run(world: World, plan: Plan) {
  const random = new Random(plan.seed);
  const rounds = Math.ceil(plan.durationMs / MAX_ROUND_MS);
  const rechecks: Verdict['recheck'][] = [];
  for (let round = 1; round <= rounds && !plan.signal.aborted; round++) {
    if (round > 1) renameSync(join(world.folder, 'log'), join(world.folder, 'log-before'));
    world.say(`Round ${round} of ${rounds}`);
    const verdicts = await playRound(world, plan, round, plan.durationMs / rounds, random);
    const wrongs = [...world.complaints, ...verdicts.flatMap(({ wrongs }) => wrongs)];
    if (wrongs.length > 0) {
      for (const [index, { history }] of verdicts.entries())
        writeFileSync(
          join(world.folder, `history-${plan.workloads[index][0]}.json`),
          JSON.stringify(history),
        );
      return wrongs;
    }
    if (round < rounds) rechecks.push(...verdicts.map(({ recheck }) => recheck));
  }
  const wrongs: string[] = [];
  if (rechecks.length > 0) world.say('Reading the earlier rounds again');
  for (const recheck of rechecks) wrongs.push(...((await recheck?.()) ?? []));
  return wrongs;
}

async function playRound(world: World, plan: Plan, round: number, durationMs: number, random: Random) {
  const works = await Promise.all(plan.workloads.map(([name, start]) => start(world, `${name}-${round}`)));
  const showProgress = () => {
    for (const [index, work] of works.entries()) world.say(`${plan.workloads[index][0]}: ${work.progress()}`);
  };
  const over = new AbortController();
  const timers = [setTimeout(() => over.abort(), durationMs), setInterval(showProgress, PROGRESS_MS)];
  try {
    const strikes = await wreakHavoc(world, plan.faults, random, AbortSignal.any([plan.signal, over.signal]));
    world.say(`Healed after ${strikes} faults`);
    world.checkBrokers();
    const running = world.wired.replicas.filter(({ isMeantToRun }) => isMeantToRun);
    await Promise.all(
      running.map(({ process }) => process.inSync().catch((error) => world.complaints.push(error.message))),
    );
    const verdicts = await Promise.all(works.map((work) => work.judge()));
    world.checkBrokers();
    showProgress();
    return verdicts;
  } finally {
    timers.forEach(clearTimeout);
  }
}
