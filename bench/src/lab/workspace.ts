import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, statfsSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { Child } from './child.ts';

export const LOOPBACK = '127.0.0.1';

/** Something that this machine cannot provide. It is reported, and is no failure. */
export class Unavailable extends Error {}

/** A system that this run was told not to start. */
export class LeftOut extends Error {}

/** The folders, ports and servers of one row. Closing stops the servers and removes their data. */
export class Workspace {
  readonly #root: string;
  readonly #undo: (() => unknown)[] = [];
  readonly #remove = (): void => rmSync(this.#root, { recursive: true, force: true, maxRetries: 5 });
  readonly #shared = new Map<string, unknown>();
  #folders = 0;

  constructor(parent: string) {
    this.#root = mkdtempSync(join(parent, 'metaq-bench-'));
    process.on('exit', this.#remove);
  }

  needSpace(bytes: number): void {
    const { bavail, bsize } = statfsSync(this.#root);
    if (bavail * bsize < bytes) {
      throw new Unavailable(`needs ${Math.ceil(bytes / 1e9)} GB of free disk; --data names another folder`);
    }
  }

  folder(name: string): string {
    const folder = join(this.#root, `${++this.#folders}-${name}`);
    mkdirSync(folder);
    return folder;
  }

  async port(): Promise<number> {
    const server = createServer().listen(0, LOOPBACK);
    await once(server, 'listening');
    const { port } = server.address() as AddressInfo;
    await once(server.close(), 'close');
    return port;
  }

  /** Starts a process that is killed on closing, if it is still there. */
  spawn(...args: ConstructorParameters<typeof Child>): Child {
    const child = new Child(...args);
    this.defer(() => child.stop('SIGKILL'));
    return child;
  }

  /** Makes a thing on first use, and gives the same one to all who ask for that name during the row. */
  shared<T>(name: string, make: () => T): T {
    if (!this.#shared.has(name)) this.#shared.set(name, make());
    return this.#shared.get(name) as T;
  }

  defer(undo: () => unknown): void {
    this.#undo.push(undo);
  }

  async close(): Promise<void> {
    for (const undo of this.#undo.splice(0).reverse()) await undo();
    this.#remove();
    process.off('exit', this.#remove);
  }
}
