import { hasCode, MetaqError } from '../protocol/index.ts';
import { type FileLockBinding, loadFileLock } from '../protocol/lazy-modules.ts';

let binding: FileLockBinding | undefined;

/**
 * Locks a whole file, exclusively unless `shared`. Returns false if another descriptor holds a lock in the way.
 * The system frees the lock when this descriptor is closed, however its process ends.
 */
export function tryLock(fd: number, { shared = false } = {}): boolean {
  binding ??= loadFileLock();
  if (binding === undefined) {
    throw new MetaqError(
      'UNSUPPORTED_VERSION',
      `Locking a file needs the package fs-native-extensions, with a build for ${process.platform}-${process.arch}. Run: npm install fs-native-extensions@1.4`,
    );
  }
  try {
    binding.tryLock(fd, 0, 0, !shared);
    return true;
  } catch (error) {
    if (hasCode(error, 'EAGAIN')) return false;
    throw error;
  }
}
