import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { build } from 'tsdown';

/** No input may go unanswered for this long. A client gives up a silent broker well within it. */
const HANG_MS = 30_000;
const HEAP_MIB = 256;

/**
 * Gives each target one round for each seed from `firstSeed` on, until `minutes` are over or a round fails.
 * `transform` may change each file's source, to plant a fault.
 */
export async function fuzz({ transform = () => undefined, hangMs = HANG_MS, ...plan }) {
  const cache = join(import.meta.dirname, '../../node_modules/.cache');
  await mkdir(cache, { recursive: true });
  const outDir = await mkdtemp(join(cache, 'fuzzer-'));
  try {
    await build({
      entry: join(import.meta.dirname, 'worker.ts'),
      plugins: [{ name: 'change', transform }],
      ...{ outDir, config: false, dts: false, logLevel: 'silent' },
    });
    const limits = { maxOldGenerationSizeMb: HEAP_MIB };
    const worker = new Worker(join(outDir, 'worker.mjs'), { workerData: plan, resourceLimits: limits });
    return await watch(worker, hangMs).finally(() => worker.terminate());
  } finally {
    await rm(outDir, { recursive: true });
  }
}

/** `counts` are by target and then by outcome. `target` and `seed` are those of the last round. */
function watch(worker, hangMs) {
  const counts = {};
  let round;
  let watchdog;
  return new Promise((resolve) => {
    const end = (error) => resolve({ counts, ...round, error });
    worker.on('error', end).on('exit', () => end(new Error('A hang: it waits, and nothing is under way.')));
    worker.on('message', ({ outcome, isDone, ...begun }) => {
      if (isDone) return end();
      watchdog ??= setTimeout(
        () => end(new Error(`A hang: no input was answered for ${hangMs} ms.`)),
        hangMs,
      );
      watchdog.refresh();
      if (outcome === undefined) round = begun;
      counts[round.target] ??= {};
      if (outcome !== undefined) counts[round.target][outcome] = (counts[round.target][outcome] ?? 0) + 1;
    });
  }).finally(() => clearTimeout(watchdog));
}
