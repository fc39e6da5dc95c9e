import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './run.js';

/** Builds what the `metaq` command needs, without types or CommonJS, if a source is newer than dist/. */
export async function buildIfStale() {
  const builtMs = statSync(join(ROOT, 'dist/cli.js'), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (inputs().every((file) => statSync(file).mtimeMs < builtMs)) return;
  const { build } = await import('tsdown');
  await build({ cwd: ROOT, filter: 'esm', dts: false, logLevel: 'warn' });
}

// Folders count too: removing a file changes the time of nothing else.
function inputs() {
  const sources = ['packages', 'src'].flatMap((folder) =>
    readdirSync(join(ROOT, folder), { recursive: true }).map((file) => join(folder, file)),
  );
  return [...sources, 'package.json', 'tsdown.config.ts']
    .filter((file) => !/\.test\.ts$|node_modules/.test(file))
    .map((file) => join(ROOT, file));
}
