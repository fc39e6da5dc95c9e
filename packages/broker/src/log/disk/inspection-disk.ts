import { open } from 'node:fs/promises';
import { tryLock } from '@metaq/common/locks';
import { type Disk, type DiskFile, ifMissing } from './disk.ts';
import { NodeFsFile, nodeDisk } from './node-disk.ts';

const ignore = async (): Promise<void> => {};
const zero = async (): Promise<number> => 0;
const EMPTY_FILE: DiskFile = {
  size: zero,
  read: zero,
  write: ignore,
  truncate: ignore,
  sync: ignore,
  close: ignore,
};

/** This disk reads the real files and ignores every change, so a recovery can run on it without touching the folder. */
export const inspectionDisk: Disk = {
  async open(path, mode) {
    const opening = open(path, 'r');
    const handle = await (mode === 'existing' ? opening : opening.catch(ifMissing(undefined)));
    if (!handle) return EMPTY_FILE;
    const file = new NodeFsFile(handle, false);
    return {
      ...EMPTY_FILE,
      size: () => file.size(),
      read: (target, position) => file.read(target, position),
      close: () => file.close(),
    };
  },
  list: nodeDisk.list,
  space: nodeDisk.space,
  makeFolder: ignore,
  syncFolder: ignore,
  rename: ignore,
  remove: ignore,
  async lock(path) {
    const handle = await open(path, 'r').catch(ifMissing(undefined));
    if (!handle || tryLock(handle.fd, { shared: true })) return handle ?? EMPTY_FILE;
    await handle.close();
    return undefined;
  },
};
