import { mkdirSync } from 'node:fs';
import { cp, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { fillDisk, tryMount, unmount } from '../support/small-disk.ts';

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
    if (tryMount(folder, '384m')) this.#folders.set(name, folder);
    return folder;
  }

  fill(name: string) {
    return fillDisk(this.#folders.get(name) as string);
  }

  /** Each disk's files stay in its folder, for a run that has failed. */
  async close() {
    for (const folder of this.#folders.values()) {
      await cp(folder, `${folder}.kept`, { recursive: true });
      unmount(folder);
      await rename(`${folder}.kept`, folder);
    }
  }
}
