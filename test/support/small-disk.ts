import { execFileSync, spawnSync } from 'node:child_process';
import { appendFileSync } from 'node:fs';
import { appendFile, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { TestContext } from 'vitest';

/** A folder on a file system of its own. Mounting one takes root, and Linux. */
export async function smallDisk({ onTestFinished, skip }: TestContext, size: string) {
  const folder = await mkdtemp(join(tmpdir(), 'metaq-disk-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  skip(!tryMount(folder, size), 'cannot mount');
  onTestFinished(() => unmount(folder));
  return folder;
}

/** Puts a file system in memory at `folder`, and says whether it could. */
export function tryMount(folder: string, size: string) {
  return spawnSync('mount', ['-t', 'tmpfs', '-o', `size=${size}`, 'tmpfs', folder]).status === 0;
}

export function unmount(folder: string) {
  execFileSync('umount', ['--lazy', folder]);
}

/**
 * Takes all the free space of a small disk, as another program would. The function that it gives frees that space.
 * With `isBlocking`, it cannot also take what a broker in this process releases from its reserve meanwhile.
 */
export async function fillDisk(folder: string, { isBlocking = false } = {}) {
  const append = isBlocking ? appendFileSync : appendFile;
  const chunk = Buffer.alloc(1 << 20);
  try {
    for (;;) await append(join(folder, 'ballast'), chunk);
  } catch (error) {
    if (error.code !== 'ENOSPC') throw error;
  }
  return () => rm(join(folder, 'ballast'));
}
