import { randomInt } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { wholeNumber } from '../../packages/cli/src/arguments.ts';
import * as faults from './faults/index.ts';
import { run } from './run.ts';
import * as workloads from './workloads/index.ts';
import { World } from './world.ts';

const options = new Command('npm run chaos --')
  .description('run clients on a replicated cluster under random faults, and judge their history')
  .option('--minutes <count>', 'how long to inject faults', positiveNumber, 1)
  .option('--seed <number>', 'which faults, and when (default: a random one)', wholeNumber(0, 2 ** 31))
  .addOption(new Option('--workloads <names...>', 'only these').choices(Object.keys(workloads)))
  .addOption(new Option('--faults <names...>', 'only these').choices(Object.keys(faults)))
  .option('--secure', 'with TLS, a user and ZooKeeper ACLs')
  .parse()
  .opts();
const { minutes, seed = randomInt(2 ** 31) } = options;

const interruption = new AbortController();
// A process that is frozen would not notice the end of this one, so a signal heals and judges first.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => interruption.abort());

const world = new World(await mkdtemp(join(tmpdir(), 'metaq-chaos-')));
world.say(`Seed ${seed}, for ${minutes} minutes, in ${world.folder}`);
const wrongs = await world
  .start(options.secure)
  .then(() =>
    run(world, {
      durationMs: minutes * 60_000,
      seed,
      workloads: chosen(workloads, options.workloads),
      faults: chosen(faults, options.faults).map(([, fault]) => fault),
      signal: interruption.signal,
    }),
  )
  .catch((error) => [...world.complaints, error.stack]);
await world.close().catch((error) => wrongs.push(error.message));

for (const wrong of wrongs) world.say(`WRONG ${wrong}`);
if (wrongs.length > 0) {
  world.say(`Failed with seed ${seed}. The logs, the history and the data are in ${world.folder}`);
} else {
  const how = interruption.signal.aborted ? 'Interrupted, and sound so far' : 'Passed';
  world.say(`${how}: nothing acknowledged was lost, nothing was stored twice, and no key was out of order`);
  await rm(world.folder, { recursive: true });
}
process.exitCode = wrongs.length > 0 || interruption.signal.aborted ? 1 : 0;

function chosen<Item>(all: Record<string, Item>, names: string[] | undefined) {
  return Object.entries(all).filter(([name]) => names?.includes(name) ?? true);
}

function positiveNumber(text: string) {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError('Expected a number above 0.');
}
