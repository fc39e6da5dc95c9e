import { mkdir, open, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { CoalescedTask, sleep } from '@metaq/common/async';
import { A_STRING, wrongOption } from '@metaq/common/client';
import { tryLock } from '@metaq/common/locks';
import {
  among,
  hasCode,
  having,
  isCount,
  isText,
  listOf,
  MetaqError,
  optional,
  quote,
} from '@metaq/common/protocol';
import type { OffsetStore } from './offset-store.ts';

interface StoredOffset {
  group: string;
  topic: string;
  partition: string;
  epoch: number;
  offset?: number;
}

const isStoredOffset = having({
  group: isText,
  topic: isText,
  partition: isText,
  epoch: isCount,
  offset: optional(isCount),
});
const isContents = having({ version: among(1), offsets: listOf(isStoredOffset) });

const LOCK_RETRY_MS = 10;
const LOCK_TIMEOUT_MS = 5000;

/** Keeps offsets in a JSON file, which the consumers of one machine may share. */
export function fileOffsetStore(path: string): Required<OffsetStore> {
  if (!A_STRING.accepts(path)) throw wrongOption('fileOffsetStore', 'path', A_STRING.expected, path);
  const file = resolve(path);
  // All the writes that arrive during one rewrite of the file share the next rewrite.
  const pending: StoredOffset[] = [];
  const rewrite = new CoalescedTask(() => {
    const writes = pending.splice(0);
    return whileLocked(file, () => applyWrites(file, writes));
  });
  const write = async (entry: StoredOffset): Promise<number | undefined> => {
    const index = pending.push(entry) - 1;
    const current = (await rewrite.run())[index] as StoredOffset;
    if (current.epoch === entry.epoch) return current.offset;
    throw new MetaqError(
      'OFFSET_STORE_FAILED',
      `${quote(file)} has epoch ${current.epoch} there, which is later than ${entry.epoch}. Another owner ` +
        'has claimed it, or else the file belongs to another cluster.',
    );
  };
  return {
    claim: (group, topic, partition, epoch) => write({ group, topic, partition, epoch }),
    async commit(group, topic, partition, epoch, offset) {
      await write({ group, topic, partition, epoch, offset });
    },
  };
}

/** Resolves to the stored entry after each write. A write from a former epoch changes nothing. */
async function applyWrites(path: string, writes: StoredOffset[]): Promise<StoredOffset[]> {
  const entries = new Map((await readOffsets(path)).map((entry) => [keyOf(entry), entry]));
  const results = writes.map((write) => {
    const before = entries.get(keyOf(write));
    const after = before && before.epoch > write.epoch ? before : { ...before, ...write };
    entries.set(keyOf(write), after);
    return after;
  });
  await replace(path, `${JSON.stringify({ version: 1, offsets: [...entries.values()] }, null, 2)}\n`);
  return results;
}

async function readOffsets(path: string): Promise<StoredOffset[]> {
  try {
    const contents = JSON.parse(await readFile(path, 'utf8'));
    if (!isContents(contents)) throw new Error('It has other fields or another version.');
    return contents.offsets;
  } catch (cause) {
    if (hasCode(cause, 'ENOENT')) return [];
    if ((cause as NodeJS.ErrnoException).syscall !== undefined) throw cause;
    const text = `${quote(path)} is not a file of offsets that this metaq can read. Repair it, or remove it to start again.`;
    throw new MetaqError('OFFSET_STORE_FAILED', text, { cause });
  }
}

function keyOf({ group, topic, partition }: StoredOffset): string {
  return JSON.stringify([group, topic, partition]);
}

/**
 * The operating system frees the lock however its holder ends. It is on a separate file, since the offset file is
 * replaced.
 */
async function whileLocked<T>(path: string, work: () => Promise<T>): Promise<T> {
  await mkdir(dirname(path), { recursive: true });
  const lock = await open(`${path}.lock`, 'a');
  try {
    for (let waitedMs = 0; !tryLock(lock.fd); waitedMs += LOCK_RETRY_MS) {
      if (waitedMs >= LOCK_TIMEOUT_MS)
        throw new MetaqError('OFFSET_STORE_FAILED', `Another process keeps ${quote(path)} locked.`);
      await sleep(LOCK_RETRY_MS);
    }
    return await work();
  } finally {
    await lock.close();
  }
}

/** Replaces the file atomically: after a crash it has the old contents, or the new ones if this had resolved. */
async function replace(path: string, text: string): Promise<void> {
  await writeFile(`${path}.new`, text, { flush: true });
  await rename(`${path}.new`, path);
  if (process.platform === 'win32') return;
  const folder = await open(dirname(path), 'r');
  await folder.sync().finally(() => folder.close());
}
