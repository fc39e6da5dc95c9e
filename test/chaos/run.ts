import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Random } from '../support/random.ts';
import type { Fault } from './fault.ts';
import { wreakHavoc } from './nemesis.ts';
import { administer } from './operator.ts';
import { Stalls } from './stalls.ts';
import { Witness } from './witness.ts';
import type { Verdict, Work, Workload } from './workload.ts';
import type { World } from './world.ts';

/** Each round is judged and then forgotten, so memory does not grow with the length of the run. */
const MAX_ROUND_MS = 180_000;
const PROGRESS_MS = 15_000;
const TALLY_MS = 2000;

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
    if (wrongs.length === 0) wrongs.push(...(await concludeRound(world, verdicts)));
    if (wrongs.length > 0) {
      for (const [index, { history }] of verdicts.entries())
        writeFileSync(
          join(world.folder, `history-${plan.workloads[index][0]}.json`),
          JSON.stringify(history),
        );
      return wrongs;
    }
    rechecks.push(...verdicts.map(({ recheck }) => recheck));
  }
  world.say('Reading every round again');
  return (await Promise.all(rechecks.map((recheck) => recheck?.() ?? []))).flat();
}

/** The round's groups are deleted last, since every later drain would wait for them. */
async function concludeRound(world: World, verdicts: Verdict[]) {
  await world.witness.close();
  for (const step of world.afterRound.values()) await step();
  world.afterRound.clear();
  const wrongs = (await Promise.all(verdicts.map(({ conclude }) => conclude?.() ?? []))).flat();
  await administer(
    world,
    async (admin) => {
      for (const { group } of await admin.groups()) await admin.deleteGroup(group, { execute: true });
    },
    ['GROUP_ACTIVE'],
  );
  world.checkBrokers();
  return [...world.complaints, ...wrongs];
}

async function playRound(world: World, plan: Plan, round: number, durationMs: number, random: Random) {
  world.witness = await Witness.open(world);
  const works = await Promise.all(plan.workloads.map(([name, start]) => start(world, `${name}-${round}`)));
  const showProgress = () => {
    for (const [index, work] of works.entries()) world.say(`${plan.workloads[index][0]}: ${work.progress()}`);
  };
  const over = new AbortController();
  const timers = [setTimeout(() => over.abort(), durationMs), setInterval(showProgress, PROGRESS_MS)];
  const ending = AbortSignal.any([plan.signal, over.signal]);
  const stalls = works.map((work) => watchForStalls(work, ending));
  try {
    const strikes = await wreakHavoc(world, plan.faults, random, ending);
    world.say(`Healed after ${strikes} faults`);
    world.checkBrokers();
    const running = world.wired.replicas.filter(({ isMeantToRun }) => isMeantToRun);
    await Promise.all(
      running.map(({ process }) => process.inSync().catch((error) => world.complaints.push(error.message))),
    );
    const verdicts = await Promise.all(
      works.map(async (work, index) => {
        const [name] = plan.workloads[index];
        const verdict = await work.judge();
        world.say(`Judged ${name}: ${work.progress()}`);
        // A round that was cut short may have had no time for anything.
        if (!plan.signal.aborted && world.complaints.length === 0)
          verdict.wrongs.push(...stalls[index].wrongs.map((wrong) => `${name}: ${wrong}`));
        return verdict;
      }),
    );
    world.checkBrokers();
    return verdicts;
  } finally {
    timers.forEach(clearTimeout);
    over.abort();
  }
}

function watchForStalls(work: Work, ending: AbortSignal) {
  const stalls = new Stalls(work.tally(), performance.now());
  const note = () => stalls.note(work.tally(), performance.now());
  const timer = setInterval(note, TALLY_MS).unref();
  ending.addEventListener('abort', () => {
    clearInterval(timer);
    note();
  });
  return stalls;
}
