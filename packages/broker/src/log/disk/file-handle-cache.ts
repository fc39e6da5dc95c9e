import { MetaqError } from '@metaq/common/protocol';
import type { Disk, DiskFile } from './disk.ts';

interface OpenFile {
  file: Promise<DiskFile>;
  mode: 'existing' | 'create';
  users: number;
}

/**
 * Keeps the most recently used files open, up to a limit. A caller whose write must be durable syncs the file within
 * the same `use`, so closing an idle file cannot lose a write error.
 */
export class FileHandleCache {
  readonly #disk: Disk;
  readonly #limit: number;
  /** The least recently used file comes first. */
  readonly #entries = new Map<string, OpenFile>();
  readonly #onRelease: (() => void)[] = [];
  #isClosed = false;

  constructor(disk: Disk, limit: number) {
    this.#disk = disk;
    this.#limit = limit;
  }

  /** Runs `action` on the open file. `action` must not use another file, or it could deadlock at the limit. */
  async use<T>(
    path: string,
    mode: 'existing' | 'create',
    action: (file: DiskFile) => Promise<T>,
  ): Promise<T> {
    let entry = this.#acquire(path, mode);
    while (!entry) {
      await this.#released();
      entry = this.#acquire(path, mode);
    }
    let file: DiskFile | undefined;
    try {
      file = await entry.file;
      return await action(file);
    } catch (error) {
      if (file) throw error;
      if (this.#entries.get(path) === entry) this.#entries.delete(path);
      // The failed attempt to open the file may have been a reader's, which does not create a missing file.
      if (mode === 'create' && entry.mode !== mode) return await this.use(path, mode, action);
      throw error;
    } finally {
      entry.users--;
      for (const wake of this.#onRelease.splice(0)) wake();
    }
  }

  /** Closes a file that is about to be removed or renamed, once nobody is using it. */
  async forget(path: string): Promise<void> {
    while (this.#entries.get(path)?.users) await this.#released();
    await this.#drop(path);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const path of [...this.#entries.keys()]) await this.forget(path);
  }

  #acquire(path: string, mode: 'existing' | 'create'): OpenFile | undefined {
    if (this.#isClosed) throw new MetaqError('STORAGE_FAILED', 'The store is closed.');
    let entry = this.#entries.get(path);
    if (!entry) {
      const room = this.#entries.size < this.#limit ? Promise.resolve() : this.#dropOldest();
      if (!room) return undefined;
      entry = { file: room.then(() => this.#disk.open(path, mode)), mode, users: 0 };
    }
    this.#entries.delete(path);
    this.#entries.set(path, entry);
    entry.users++;
    return entry;
  }

  #dropOldest(): Promise<void> | undefined {
    for (const [path, { users }] of this.#entries) if (users === 0) return this.#drop(path);
    return undefined;
  }

  async #drop(path: string): Promise<void> {
    const entry = this.#entries.get(path);
    this.#entries.delete(path);
    await (await entry?.file)?.close();
  }

  #released(): Promise<void> {
    return new Promise((resolve) => this.#onRelease.push(resolve));
  }
}
