import { dirname } from 'node:path';
import { hasCode, isError } from '@metaq/common/protocol';

/**
 * All of the broker's file access. A write is durable only after its file's sync, and a new, renamed or
 * removed name only after its folder's. Failures carry the system's `code` and `syscall`, as Node's do.
 */
export interface Disk {
  /** `create` makes the file if it is missing. Nothing is ever truncated by opening. */
  open(path: string, mode: OpenMode): Promise<DiskFile>;
  /** The names in a folder, or nothing if there is no such folder. */
  list(folder: string): Promise<string[] | undefined>;
  makeFolder(path: string): Promise<void>;
  syncFolder(path: string): Promise<void>;
  rename(from: string, to: string): Promise<void>;
  /** Removes a file, or a folder with all in it, if it is there. */
  remove(path: string): Promise<void>;
  /** Of the file system that holds `path`, unless that does not tell. */
  space(path: string): Promise<{ sizeBytes: number; freeBytes: number } | undefined>;
  /** Locks a file until it is closed or the process ends. Gives nothing if another holds it. */
  lock(path: string): Promise<Pick<DiskFile, 'close'> | undefined>;
}

/** `write-through` is `create`, with each write durable by the time it resolves. */
export type OpenMode = 'existing' | 'create' | 'write-through';

export interface DiskFile {
  size(): Promise<number>;
  /** Fills `target` unless the file ends first, and says how many bytes that was. */
  read(target: Buffer, position: number): Promise<number>;
  /** Writes all of `parts`, or fails. */
  write(parts: readonly Buffer[], position: number): Promise<void>;
  truncate(size: number): Promise<void>;
  sync(): Promise<void>;
  close(): Promise<void>;
}

/** Whether to try again once there is space. After a failed sync the kernel may have dropped the bytes. */
export function isDiskFull(error: unknown): boolean {
  return hasCode(error, 'ENOSPC', 'EDQUOT') && !isFailedSync(error);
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
  // Also when it was there: whoever made it may have died before this line.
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

/** For `catch`: a file that is not there gives `value`. */
export function ifMissing<T>(value: T): (error: unknown) => T {
  return (error) => {
    if (hasCode(error, 'ENOENT')) return value;
    throw error;
  };
}
