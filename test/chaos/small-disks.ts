import { execFile, spawnSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { appendFile, cp, rename, rm, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';

const run = promisify(execFile);
const PAGE = Buffer.alloc(4096);

/** File systems in memory that a fault can fill, one for each replica that asks. Mounting one takes root, and Linux. */
export class SmallDisks {
  readonly #parent: string;
  readonly #folders = new Map<string, string>();

  constructor(parent: string) {
    this.#parent = parent;
  }

  has(name: string) {
    return this.#folders.has(name);
  }

  /** Gives a folder, which is an ordinary one if nothing can be mounted. */
  mount(name: string) {
    const folder = join(this.#parent, name);
    mkdirSync(folder, { recursive: true });
    if (spawnSync('mount', ['-t', 'tmpfs', '-o', 'size=512m', 'tmpfs', folder]).status === 0)
      this.#folders.set(name, folder);
    return folder;
  }

  /** Takes all the free space, as another program would, and gives the function that frees it. */
  async fill(name: string) {
    const folder = this.#folders.get(name) as string;
    const file = join(folder, 'filler');
    const { bavail, bsize } = await statfs(folder);
    await run('fallocate', ['--length', String(bavail * bsize - 256 * PAGE.length), file]).catch(() => {});
    try {
      for (;;) await appendFile(file, PAGE);
    } catch (error) {
      if (error.code !== 'ENOSPC') throw error;
    }
    return () => rm(file);
  }

  /** Each disk's files stay in its folder, for a run that has failed. */
  async close() {
    for (const folder of this.#folders.values()) {
      await cp(folder, `${folder}.kept`, { recursive: true });
      await run('umount', ['--lazy', folder]);
      await rename(`${folder}.kept`, folder);
    }
  }
}
