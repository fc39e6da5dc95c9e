/** Builds an earlier release from this repository's history, for the tests that run it beside this version. */
import { execFile, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, rename, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { CHECKOUT } from './command.ts';

export const RELEASE_0_1_0 = 'ca7df16fc3cc482d009cae045cc685e7c8f65889';

const CACHE = join(CHECKOUT, 'node_modules/.cache');
const SOURCES = ['package.json', 'package-lock.json', 'tsconfig.json', 'tsdown.config.ts', 'packages', 'src'];

const run = (cwd: string, command: string, ...args: string[]) => promisify(execFile)(command, args, { cwd });
const readJson = async (path: string) => JSON.parse(await readFile(path, 'utf8'));
const folderOf = (commit: string) => join(CACHE, `release-${commit}`);

/** A shallow clone and an unpacked tarball lack the commit. */
export function canBuild(commit: string) {
  const isInHistory = () => spawnSync('git', ['cat-file', '-e', commit], { cwd: CHECKOUT }).status === 0;
  return existsSync(folderOf(commit)) || isInHistory();
}

/** Resolves to the release's `dist` folder. The build is kept until the next `npm ci`. */
export async function buildRelease(commit: string) {
  const folder = folderOf(commit);
  if (!existsSync(folder)) {
    await mkdir(CACHE, { recursive: true });
    // The folder gets its name last, so that an interrupted build is never used.
    const draft = await mkdtemp(join(CACHE, 'draft-'));
    try {
      await buildIn(draft, commit);
      await rename(draft, folder);
    } finally {
      await rm(draft, { recursive: true, force: true });
    }
  }
  return join(folder, 'dist');
}

/** The release uses this checkout's dependencies, which Node finds above its folder, and gets those that have left. */
async function buildIn(folder: string, commit: string) {
  await run(CHECKOUT, 'git', 'archive', `--output=${join(folder, 'sources.tar')}`, commit, ...SOURCES);
  await run(folder, 'tar', '-xf', 'sources.tar');

  const { dependencies } = await readJson(join(folder, 'package.json'));
  const { packages } = await readJson(join(folder, 'package-lock.json'));
  const missing = Object.keys(dependencies)
    .filter((name) => !existsSync(join(CHECKOUT, 'node_modules', name)))
    .map((name) => `${name}@${packages[`node_modules/${name}`].version}`);
  const extra = join(folder, 'extra');
  const flags = ['--prefer-offline', '--ignore-scripts', '--no-audit', '--no-fund'];
  await mkdir(extra);
  await run(extra, 'npm', 'install', '--prefix', extra, ...flags, ...missing);
  await rename(join(extra, 'node_modules'), join(folder, 'node_modules'));

  await mkdir(join(folder, 'node_modules/@metaq'));
  for (const name of await readdir(join(folder, 'packages')))
    await symlink(`../../packages/${name}`, join(folder, 'node_modules/@metaq', name));
  // Its build copies files out of these two by their paths.
  for (const name of ['preact', 'uplot'])
    await symlink(join(CHECKOUT, 'node_modules', name), join(folder, 'node_modules', name));
  await run(folder, join(CHECKOUT, 'node_modules/.bin/tsdown'), '--filter', 'esm', '--no-dts');
}
