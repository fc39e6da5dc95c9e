import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { build } from 'tsdown';

/** Bundles the simulator with the replication core, and loads it. `transform` may change each file's source. */
export async function loadSimulator(
  transform = () => undefined,
  entry = join(import.meta.dirname, 'simulation.ts'),
) {
  const cache = join(import.meta.dirname, '../../node_modules/.cache');
  await mkdir(cache, { recursive: true });
  const outDir = await mkdtemp(join(cache, 'simulator-'));
  try {
    await build({
      entry,
      plugins: [{ name: 'change', transform }],
      ...{ outDir, format: 'cjs', config: false, dts: false, logLevel: 'silent' },
    });
    return createRequire(import.meta.url)(join(outDir, 'simulation.cjs'));
  } finally {
    await rm(outDir, { recursive: true });
  }
}
