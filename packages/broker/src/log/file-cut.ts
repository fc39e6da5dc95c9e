import { MIB } from '@metaq/common/protocol';
import { ifMissing } from './disk/disk.ts';
import type { Segment } from './segment.ts';

const CHUNK_BYTES = 4 * MIB;

export function sizeOf({ storage, path }: Segment): Promise<number> {
  return storage.files.use(path, 'existing', (file) => file.size()).catch(ifMissing(0));
}

/**
 * Removes what the file holds from `position` on. Zeros come first. If this process dies right after truncating,
 * the next recovery sees nothing to cut, and a later power cut could still bring the old bytes back behind new ones.
 */
export async function cutFile(segment: Segment, position = segment.sizeBytes): Promise<void> {
  const extraBytes = (await sizeOf(segment)) - position;
  if (extraBytes <= 0) return;
  await segment.storage.files.use(segment.path, 'existing', async (file) => {
    const zeros = Buffer.alloc(Math.min(extraBytes, CHUNK_BYTES));
    for (let done = 0; done < extraBytes; done += zeros.length) {
      await file.write([zeros.subarray(0, extraBytes - done)], position + done);
    }
    await file.sync();
    await file.truncate(position);
  });
}

/** Removes a segment that is not part of the log, so that none of its batches can come back. */
export async function discardFile(segment: Segment): Promise<void> {
  await cutFile(segment, 0);
  await segment.detach();
  await segment.storage.disk.remove(segment.path);
}
