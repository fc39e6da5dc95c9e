import { basename, dirname } from 'node:path';
import type { Disk, DiskFile, OpenMode } from '../../packages/broker/src/log/disk/disk.ts';
import { Random } from './random.ts';

const SECTOR = 512;

class File {
  bytes = Buffer.alloc(0);
  durable = Buffer.alloc(0);
  dirty = new Set<number>();

  write(bytes: Buffer, position: number) {
    if (position + bytes.length > this.bytes.length)
      this.bytes = resized(this.bytes, position + bytes.length);
    bytes.copy(this.bytes, position);
    for (let at = position - (position % SECTOR); at < position + bytes.length; at += SECTOR)
      this.dirty.add(at);
  }

  /** Puts on the disk the size given and the dirty sectors that `keeps` picks. The rest count as clean too. */
  writeBack(size: number, keeps: () => boolean) {
    this.durable = resized(this.durable, size);
    for (const at of this.dirty)
      if (at < this.bytes.length && keeps()) this.bytes.copy(this.durable, at, at, at + SECTOR);
    this.dirty.clear();
  }
}

class Folder {
  entries = new Map<string, File | Folder>();
  durable = new Map<string, File | Folder>();
  /** Each is atomic, and any of them may survive a power cut. */
  changes: [name: string, node: File | Folder | undefined][][] = [];

  change(...steps: Folder['changes'][number]) {
    apply(this.entries, steps);
    this.changes.push(steps);
  }

  writeBack(keeps: () => boolean) {
    for (const steps of this.changes.splice(0)) if (keeps()) apply(this.durable, steps);
  }
}

/**
 * A disk in memory that keeps only its promises: a power cut loses, tears or keeps whatever was not synced.
 * It also fills up, fails syncs, and finishes operations in a seeded order.
 */
export class TestDisk implements Disk {
  capacity = Number.POSITIVE_INFINITY;
  /** Called before each write, sync or change of a name. It may wait, or cut the power. */
  onChange: (kind: string, path: string) => unknown = () => {};
  failsSync: (path: string) => boolean = () => false;
  /** Called before each read. It may wait, and fails the read by giving true. */
  failsRead: (path: string, start: number, end: number) => unknown = () => false;
  openFiles = 0;
  readonly #random: Random;
  readonly #root: Folder;
  readonly #locks = new Set<string>();
  #isDead = false;

  constructor(random = new Random(1), root = new Folder()) {
    this.#random = random;
    this.#root = root;
  }

  /** Ends the process: its operations never finish. The next one finds all that was written, synced or not. */
  kill() {
    this.#isDead = true;
    const next = new TestDisk(this.#random, this.#root);
    next.capacity = this.capacity;
    return next;
  }

  cutPower() {
    const share = this.#random.pick([0, 0.5, 0.5, 0.9, 1]);
    const keeps = () => this.#random.chance(share);
    const settle = (node: File | Folder) => {
      if (node instanceof File) {
        const [before, after] = [node.durable.length, node.bytes.length];
        const torn = this.#random.int(Math.min(before, after), Math.max(before, after));
        node.writeBack(keeps() ? after : this.#random.pick([before, torn]), keeps);
        node.bytes = Buffer.from(node.durable);
      } else {
        node.writeBack(keeps);
        node.entries = new Map(node.durable);
        node.entries.forEach(settle);
      }
    };
    settle(this.#root);
    return this.kill();
  }

  /** The path and size of every file. */
  files(folder = this.#root, prefix = ''): [path: string, size: number][] {
    return [...folder.entries].flatMap(([name, node]) =>
      node instanceof File
        ? [[`${prefix}/${name}`, node.bytes.length]]
        : this.files(node, `${prefix}/${name}`),
    );
  }

  get usedBytes() {
    return this.files().reduce((sum, [, size]) => sum + size, 0);
  }

  contents(path: string) {
    return Buffer.from((this.#find(path) as File).bytes);
  }

  /** Changes a file behind the broker's back. */
  damage(path: string, change: (bytes: Buffer) => Buffer) {
    const file = this.#find(path) as File;
    file.bytes = Buffer.from(change(Buffer.from(file.bytes)));
    file.durable = Buffer.from(file.bytes);
  }

  async open(path: string, mode: OpenMode): Promise<DiskFile> {
    await this.#turn(mode === 'existing' ? undefined : 'open', path);
    if (!this.#find(path)) {
      if (mode === 'existing') throw failure('ENOENT', 'open', path);
      this.#parentOf(path, 'open').change([basename(path), new File()]);
    }
    const file = this.#find(path) as File;
    this.openFiles++;
    const sync = async () => {
      await this.#turn('sync', path);
      const fails = this.failsSync(path);
      // As Linux does: after a failure the pages stay readable, and a second sync succeeds without them.
      file.writeBack(file.bytes.length, () => !fails);
      if (fails) throw failure('EIO', 'fdatasync', path);
    };
    return {
      size: async () => file.bytes.length,
      read: async (target, position) => {
        await this.#turn(undefined, path);
        if (await this.failsRead(path, position, position + target.length))
          throw failure('EIO', 'read', path);
        return position < file.bytes.length ? file.bytes.copy(target, 0, position) : 0;
      },
      write: async (parts, position) => {
        await this.#turn('write', path);
        const bytes = Buffer.concat(parts);
        const free =
          this.capacity === Number.POSITIVE_INFINITY
            ? this.capacity
            : Math.max(0, this.capacity - this.usedBytes);
        const fitting = bytes.subarray(
          0,
          Math.max(0, Math.min(bytes.length, file.bytes.length + free - position)),
        );
        if (fitting.length > 0) file.write(fitting, position);
        if (fitting.length < bytes.length) throw failure('ENOSPC', 'write', path);
        if (mode === 'write-through') await sync();
      },
      truncate: async (size) => {
        await this.#turn('truncate', path);
        const cut = file.bytes.length - size;
        if (cut > 0) file.write(Buffer.alloc(cut), size);
        file.bytes = resized(file.bytes, size);
      },
      sync,
      close: async () => void this.openFiles--,
    };
  }

  async list(path: string) {
    await this.#turn(undefined, path);
    const folder = this.#find(path) as Folder | undefined;
    return folder && [...folder.entries.keys()];
  }

  async makeFolder(path: string) {
    await this.#turn('mkdir', path);
    if (this.#find(path)) throw failure('EEXIST', 'mkdir', path);
    this.#parentOf(path, 'mkdir').change([basename(path), new Folder()]);
  }

  async syncFolder(path: string) {
    await this.#turn('sync', path);
    const folder = this.#find(path) as Folder | undefined;
    if (!folder) throw failure('ENOENT', 'open', path);
    folder.writeBack(() => true);
  }

  async rename(from: string, to: string) {
    await this.#turn('rename', from);
    const node = this.#find(from);
    if (!node) throw failure('ENOENT', 'rename', from);
    this.#parentOf(from, 'rename').change([basename(from), undefined], [basename(to), node]);
  }

  async remove(path: string) {
    await this.#turn('remove', path);
    if (this.#find(path)) this.#parentOf(path, 'unlink').change([basename(path), undefined]);
  }

  async space() {
    if (this.capacity === Number.POSITIVE_INFINITY) return undefined;
    return { sizeBytes: this.capacity, freeBytes: Math.max(0, this.capacity - this.usedBytes) };
  }

  async lock(path: string) {
    if (this.#locks.has(path)) return undefined;
    this.#locks.add(path);
    return { close: async () => void this.#locks.delete(path) };
  }

  async #turn(change: string | undefined, path: string) {
    if (!this.#isDead)
      for (let turns = this.#random.int(0, 2); turns > 0; turns--) await new Promise(setImmediate);
    if (change && !this.#isDead) await this.onChange(change, path);
    if (this.#isDead) await new Promise(() => {});
  }

  #find(path: string) {
    let node: File | Folder | undefined = this.#root;
    for (const name of path.split('/').filter(Boolean))
      node = (node as Folder | undefined)?.entries.get(name);
    return node;
  }

  #parentOf(path: string, syscall: string) {
    const parent = this.#find(dirname(path));
    if (parent instanceof Folder) return parent;
    throw failure('ENOENT', syscall, path);
  }
}

function apply(entries: Folder['entries'], steps: Folder['changes'][number]) {
  for (const [name, node] of steps) {
    if (node) entries.set(name, node);
    else entries.delete(name);
  }
}

function resized(bytes: Buffer, size: number) {
  return size === bytes.length ? bytes : Buffer.concat([bytes, Buffer.alloc(0)], size);
}

function failure(code: string, syscall: string, path: string) {
  return Object.assign(new Error(`${code}: ${syscall} '${path}'`), { code, syscall });
}
