import { writevSync } from 'node:fs';
import { constants, type FileHandle, mkdir, open, readdir, rename, rm, statfs } from 'node:fs/promises';
import { tryLock } from '@metaq/common/locks';
import { KIB } from '@metaq/common/protocol';
import { type Disk, type DiskFile, ifMissing } from './disk.ts';

const { O_CREAT, O_DSYNC, O_RDWR } = constants;

// O_DSYNC saves a trip through the thread pool. On macOS it would leave the drive's own cache unflushed.
const HAS_WRITE_THROUGH = process.platform === 'linux';

// The two wake-ups of a trip through the thread pool take as long as a small write to a quick disk. So while
// write-through writes have been quick, a small one is made on the main thread.
const INLINE_BYTES = 256 * KIB;
const QUICK_MS = 0.5;
const MAX_CREDIT = 8;

// Users outside the broker's group must not be able to read messages.
const FILE_MODE = 0o640;
const FOLDER_MODE = 0o750;

/** This disk uses the real file system. */
export const nodeDisk: Disk = {
  async open(path, mode) {
    const isWriteThrough = mode === 'write-through';
    const flags =
      O_RDWR | (mode === 'existing' ? 0 : O_CREAT) | (isWriteThrough && HAS_WRITE_THROUGH ? O_DSYNC : 0);
    return new NodeFsFile(await open(path, flags, FILE_MODE), isWriteThrough);
  },
  list: (folder) => readdir(folder).catch(ifMissing(undefined)),
  makeFolder: (path) => mkdir(path, FOLDER_MODE),
  async syncFolder(path) {
    // Windows cannot sync a folder, and NTFS journals its names.
    if (process.platform === 'win32') return;
    const folder = await open(path, 'r');
    await folder.sync().finally(() => folder.close());
  },
  rename,
  remove: (path) => rm(path, { force: true, recursive: true }),
  async space(path) {
    const { bsize, blocks, bavail } = await statfs(path);
    return blocks > 0 ? { sizeBytes: bsize * blocks, freeBytes: bsize * bavail } : undefined;
  },
  async lock(path) {
    const file = await open(path, O_RDWR | O_CREAT, FILE_MODE);
    if (tryLock(file.fd)) return file;
    await file.close();
    return undefined;
  },
};

/** Wraps an open file of the real disk. It makes small synced writes on the main thread while the disk is quick. */
export class NodeFsFile implements DiskFile {
  readonly #handle: FileHandle;
  readonly #isWriteThrough: boolean;
  /**
   * Counts how many slow writes may still be made on the main thread. Each quick write adds two. An average of the
   * times would not work, because the thread pool's times include the waits of a busy event loop.
   */
  #credit = 0;

  constructor(handle: FileHandle, isWriteThrough: boolean) {
    this.#handle = handle;
    this.#isWriteThrough = isWriteThrough;
  }

  async size(): Promise<number> {
    return (await this.#handle.stat()).size;
  }

  async read(target: Buffer, position: number): Promise<number> {
    let filled = 0;
    while (filled < target.length) {
      const { bytesRead } = await this.#handle.read(
        target,
        filled,
        target.length - filled,
        position + filled,
      );
      if (bytesRead === 0) break;
      filled += bytesRead;
    }
    return filled;
  }

  async write(parts: readonly Buffer[], position: number): Promise<void> {
    const isTimed = this.#isWriteThrough && parts.length === 1 && (parts[0] as Buffer).length <= INLINE_BYTES;
    const isInline = isTimed && HAS_WRITE_THROUGH && this.#credit > 0;
    const startMs = performance.now();
    // A write that meets a full disk succeeds in part, and only the next write fails.
    for (let rest = parts as Buffer[], at = position; rest.length > 0; ) {
      const written = isInline
        ? writevSync(this.#handle.fd, rest, at)
        : (await this.#handle.writev(rest, at)).bytesWritten;
      rest = without(rest, written);
      at += written;
    }
    if (this.#isWriteThrough && !HAS_WRITE_THROUGH) await this.sync();
    if (!isTimed) return;
    const isQuick = performance.now() - startMs < QUICK_MS;
    this.#credit = isQuick ? Math.min(this.#credit + 2, MAX_CREDIT) : Math.max(this.#credit - 1, 0);
  }

  truncate(size: number): Promise<void> {
    return this.#handle.truncate(size);
  }

  sync(): Promise<void> {
    return this.#handle.datasync();
  }

  close(): Promise<void> {
    return this.#handle.close();
  }
}

function without(parts: readonly Buffer[], leadingBytes: number): Buffer[] {
  let left = leadingBytes;
  for (const [index, part] of parts.entries()) {
    if (left < part.length) return [part.subarray(left), ...parts.slice(index + 1)];
    left -= part.length;
  }
  return [];
}
