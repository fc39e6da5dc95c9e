import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';

const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'metaq-tests');

/**
 * Returns a folder outside the checkout that `fill` has filled. It is filled again whenever `inputs` change. The folder
 * appears whole or not at all, so an install can be interrupted, and two can run at once.
 */
export async function cachedFolder(name: string, inputs: string, fill: (folder: string) => Promise<unknown>) {
  const folder = join(CACHE, `${name}-${createHash('sha256').update(inputs).digest('hex').slice(0, 12)}`);
  if (existsSync(folder)) return folder;
  console.error(`Installing ${name} in ${folder}`);
  await mkdir(CACHE, { recursive: true });
  const unfinished = await mkdtemp(`${folder}.`);
  try {
    await fill(unfinished);
    await rename(unfinished, folder).catch((error) => existsSync(folder) || Promise.reject(error));
  } finally {
    await rm(unfinished, { recursive: true, force: true });
  }
  return folder;
}
