/** An archived segment stays in its folder, as `<offset>.arc`, or as `<offset>.arc.gz` when compressed. */
import { join } from 'node:path';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import { MIB } from '@metaq/common/protocol';
import { type Disk, type DiskFile, ifMissing, withFile } from '../disk/disk.ts';
import type { Segment } from '../segment.ts';

const CHUNK_BYTES = 4 * MIB;

export async function archiveSegment({ storage, path }: Segment): Promise<void> {
  await storage.disk.rename(path, path.replace(/\.log$/, '.arc')).catch(ifMissing(undefined));
}

/** Also picks up what a crash or a full disk interrupted. */
export async function compressArchives(disk: Disk, folder: string): Promise<void> {
  for (const name of (await disk.list(folder)) ?? []) {
    if (!name.endsWith('.arc')) continue;
    const path = join(folder, name);
    const draft = `${path}.gz.part`;
    try {
      await withFile(disk, path, 'existing', (source) =>
        withFile(disk, draft, 'create', (target) => compress(source, target)),
      );
      await disk.rename(draft, `${path}.gz`);
    } finally {
      await disk.remove(draft);
    }
    await disk.syncFolder(folder);
    await disk.remove(path);
  }
}

/** A gzip file may have many members, so each chunk can be one. */
async function compress(source: DiskFile, target: DiskFile): Promise<void> {
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  let written = 0;
  for (let position = 0; ; position += CHUNK_BYTES) {
    const length = await source.read(chunk, position);
    const member = await promisify(gzip)(chunk.subarray(0, length));
    await target.write([member], written);
    written += member.length;
    if (length < CHUNK_BYTES) break;
  }
  await target.truncate(written);
  await target.sync();
}
