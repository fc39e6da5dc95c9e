// `npm run fuzz -- [--minutes N] [--seed S] [--only TARGET,...]`
import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { buildIfStale } from './build-if-stale.js';
import { installIfStale } from './install-if-stale.js';

const { values } = parseArgs({
  options: {
    minutes: { type: 'string', default: '1' },
    seed: { type: 'string', default: String(randomInt(2 ** 30)) },
    only: { type: 'string' },
  },
});
const [minutes, firstSeed] = [Number(values.minutes), Number(values.seed)];
if (!(minutes >= 0) || !Number.isSafeInteger(firstSeed)) {
  console.error('Usage: npm run fuzz -- [--minutes N] [--seed S] [--only TARGET,...]');
  process.exit(2);
}

installIfStale();
await buildIfStale();
const { startCluster } = await import('../dist/testing.js');
const { fuzz } = await import('../test/fuzz/fuzzer.js');

console.log(`Fuzzing for ${minutes} minutes, from seed ${firstSeed}.`);
const cluster = await startCluster({ brokers: 0 });
const plan = { firstSeed, minutes, only: values.only?.split(','), zookeeper: cluster.zookeeper };
const { counts, target, seed, error } = await fuzz(plan).finally(() => cluster.close());

for (const [name, outcomes] of Object.entries(counts)) {
  console.log(`\n${name}: ${Object.values(outcomes).reduce((sum, count) => sum + count, 0)}`);
  for (const outcome of Object.keys(outcomes).sort())
    console.log(`${String(outcomes[outcome]).padStart(10)} ${outcome}`);
}
if (error) {
  console.log('\n', error);
  if (target)
    console.log(`\nTo run that round again: npm run fuzz -- --minutes 0 --seed ${seed} --only ${target}`);
  process.exitCode = 1;
} else {
  console.log(`\nSeeds ${firstSeed} to ${seed} have passed.`);
}
