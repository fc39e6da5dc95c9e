// `npm run simulate -- [keys|groups] [seeds] [first seed]`: replication, the order of keys, or Kafka's groups.

const STRIDE = 5000;

const FOLDERS = new Map([
  ['keys', 'key-simulation'],
  ['groups', 'group-simulation'],
]);

const folder = FOLDERS.get(process.argv[2]);
const [count = 1000, firstSeed = 1] = process.argv.slice(folder ? 3 : 2).map(Number);
if (![count, firstSeed].every((number) => Number.isSafeInteger(number) && number > 0)) {
  console.error('Usage: npm run simulate -- [keys|groups] [seeds] [first seed]');
  process.exit(2);
}

const { loadSimulator } = await import(`../test/${folder ?? 'simulation'}/load.js`);
const { simulate } = await loadSimulator();
const counts = {};
let failure;
for (let done = 0; done < count && !failure; done += STRIDE) {
  const stride = Math.min(STRIDE, count - done);
  failure = simulate(firstSeed + done, stride, counts);
  if (!failure) console.log(`${done + stride} seeds have passed.`);
}

if (failure) {
  console.log(`${failure.trace.join('\n')}\n\n${failure.error.stack}`);
  console.log(
    `Seed ${failure.seed} failed. To run it again: npm run simulate -- ${folder ? `${process.argv[2]} ` : ''}1 ${failure.seed}`,
  );
  process.exitCode = 1;
} else {
  for (const event of Object.keys(counts).sort())
    console.log(`${String(counts[event]).padStart(10)} ${event}`);
  console.log(`${(process.cpuUsage().user / 1000 / count).toFixed(1)} ms of processor time a seed.`);
}
