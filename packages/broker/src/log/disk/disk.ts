import { dirname } from 'node:path';
import { hasCode, isError } from '@metaq/common/protocol';

/**
 * All of the broker's file access goes through this interface. A write is durable only after its file is synced, and a
 * new, renamed or removed name only after its folder is. Errors carry `code` and `syscall`, as Node's do.
 */
export interface Disk {
  /** The mode `create` makes the file if it is missing. Opening never truncates a file. */
  open(path: string, mode: OpenMode): Promise<DiskFile>;
  /** Resolves to the names in a folder, or to `undefined` if there is no such folder. */
  list(folder: string): Promise<string[] | undefined>;
  makeFolder(path: string): Promise<void>;
  syncFolder(path: string): Promise<void>;
  rename(from: string, to: string): Promise<void>;
  /** Removes a file, or a folder with its contents. A missing path is not an error. */
  remove(path: string): Promise<void>;
  /** Measures the file system that holds `path`. Resolves to `undefined` if that file system reports no size. */
  space(path: string): Promise<{ sizeBytes: number; freeBytes: number } | undefined>;
  /** Locks a file until it is closed or the process ends. Resolves to `undefined` if the file is already locked. */
  lock(path: string): Promise<Pick<DiskFile, 'close'> | undefined>;
}

/** The mode `write-through` is like `create`, and each write is durable by the time it resolves. */
export type OpenMode = 'existing' | 'create' | 'write-through';

export interface DiskFile {
  size(): Promise<number>;
  /** Fills `target` unless the file ends first, and resolves to the number of bytes read. */
  read(target: Buffer, position: number): Promise<number>;
  /** Writes all of `parts`, or fails. */
  write(parts: readonly Buffer[], position: number): Promise<void>;
  truncate(size: number): Promise<void>;
  sync(): Promise<void>;
  close(): Promise<void>;
}

/**
 * Returns whether a write can be retried once there is space. A failed sync cannot, since the kernel may have dropped
 * the bytes.
 */
export function isDiskFull(error: unknown): boolean {
  return hasCode(error, 'ENOSPC', 'EDQUOT') && !isFailedSync(error);
}

export function ignoreDiskFull(error: unknown): void {
  if (!isDiskFull(error)) throw error;
}

export function isFailedSync(error: unknown): boolean {
  return isSystemError(error) && error.syscall.endsWith('sync');
}

export function isSystemError(error: unknown): error is Error & { code: string; syscall: string } {
  return isError(error) && 'syscall' in error;
}

export async function makeDurableFolder(disk: Disk, path: string): Promise<void> {
  try {
    await disk.makeFolder(path);
  } catch (error) {
    if (hasCode(error, 'ENOENT')) {
      await makeDurableFolder(disk, dirname(path));
      return makeDurableFolder(disk, path);
    }
    if (!hasCode(error, 'EEXIST')) throw error;
  }
  // The parent is synced even if the folder existed, since the process that made it may have died before this line.
  await disk.syncFolder(dirname(path));
}

export async function withFile<T>(
  disk: Disk,
  path: string,
  mode: OpenMode,
  use: (file: DiskFile) => Promise<T>,
): Promise<T> {
  const file = await disk.open(path, mode);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

export async function readAll(file: DiskFile): Promise<Buffer> {
  const bytes = Buffer.allocUnsafe(await file.size());
  return bytes.subarray(0, await file.read(bytes, 0));
}

/** Returns a `catch` handler that turns the error of a missing file into `value`. */
export function ifMissing<T>(value: T): (error: unknown) => T {
  return (error) => {
    if (hasCode(error, 'ENOENT')) return value;
    throw error;
  };
}
