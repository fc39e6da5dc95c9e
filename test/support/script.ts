import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { build } from 'tsdown';
import type { TestContext } from 'vitest';

/** Runs `source`, which may import our TypeScript, as a process of its own that ends with the test. */
export async function startScript({ onTestFinished }: TestContext, source: string) {
  // Inside the checkout, where its imports resolve.
  const cache = resolve('node_modules/.cache');
  await mkdir(cache, { recursive: true });
  const folder = await mkdtemp(join(cache, 'script-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  const entry = join(folder, 'script.js');
  await writeFile(entry, source);
  await build({
    entry: { script: entry },
    outDir: join(folder, 'out'),
    config: false,
    dts: false,
    logLevel: 'silent',
  });

  const child = spawn(process.execPath, [join(folder, 'out/script.mjs')], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const exited = once(child, 'exit');
  onTestFinished(() => void child.kill('SIGKILL'));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return { child, exited, nextLine: async () => (await lines.next()).value };
}
