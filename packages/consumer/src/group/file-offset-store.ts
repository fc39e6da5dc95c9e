import { mkdir, open, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { sleep } from '@metaq/common/async';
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

interface Entry {
  group: string;
  topic: string;
  partition: string;
  epoch: number;
  offset?: number;
}

const isEntry = having({
  group: isText,
  topic: isText,
  partition: isText,
  epoch: isCount,
  offset: optional(isCount),
});
const isContents = having({ version: among(1), offsets: listOf(isEntry) });

const LOCK_RETRY_MS = 10;
const LOCK_PATIENCE_MS = 5000;

/** Keeps offsets in a JSON file, which the consumers of one machine may share. */
export function fileOffsetStore(path: string): Required<OffsetStore> {
  if (!A_STRING.accepts(path)) throw wrongOption('fileOffsetStore', 'path', A_STRING.expected, path);
  const file = new OffsetFile(resolve(path));
  return {
    claim: (group, topic, partition, epoch) => file.write({ group, topic, partition, epoch }),
    async commit(group, topic, partition, epoch, offset) {
      await file.write({ group, topic, partition, epoch, offset });
    },
  };
}

/** All the writes that come during one rewrite of the file share the next. */
class OffsetFile {
  readonly #path: string;
  #next: { writes: Entry[]; results: Promise<Entry[]> } | undefined;
  #last: Promise<unknown> = Promise.resolve();

  constructor(path: string) {
    this.#path = path;
  }

  /** Resolves to the offset that stands afterwards. */
  async write(entry: Entry): Promise<number | undefined> {
    if (!this.#next) {
      const writes: Entry[] = [];
      const results = this.#last.then(() => {
        this.#next = undefined;
        return whileLocked(this.#path, () => this.#apply(writes));
      });
      this.#next = { writes, results };
      this.#last = results.catch(() => {});
    }
    const { writes, results } = this.#next;
    const place = writes.push(entry) - 1;
    const standing = (await results)[place] as Entry;
    if (standing.epoch === entry.epoch) return standing.offset;
    throw new MetaqError(
      'OFFSET_STORE_FAILED',
      `${quote(this.#path)} has epoch ${standing.epoch} there, which is later than ${entry.epoch}. Another owner ` +
        'has claimed it, or else the file belongs to another cluster.',
    );
  }

  /** Resolves to what stood after each write. One from a former epoch changes nothing. */
  async #apply(writes: Entry[]): Promise<Entry[]> {
    const entries = new Map((await this.#read()).map((entry) => [keyOf(entry), entry]));
    const results = writes.map((write) => {
      const before = entries.get(keyOf(write));
      const after = before && before.epoch > write.epoch ? before : { ...before, ...write };
      entries.set(keyOf(write), after);
      return after;
    });
    await replace(this.#path, `${JSON.stringify({ version: 1, offsets: [...entries.values()] }, null, 2)}\n`);
    return results;
  }

  async #read(): Promise<Entry[]> {
    try {
      const contents = JSON.parse(await readFile(this.#path, 'utf8'));
      if (!isContents(contents)) throw new Error('It has other fields or another version.');
      return contents.offsets;
    } catch (cause) {
      if (hasCode(cause, 'ENOENT')) return [];
      if ((cause as NodeJS.ErrnoException).syscall !== undefined) throw cause;
      const text = `${quote(this.#path)} is not a file of offsets that this metaq can read. Repair it, or remove it to start again.`;
      throw new MetaqError('OFFSET_STORE_FAILED', text, { cause });
    }
  }
}

function keyOf({ group, topic, partition }: Entry): string {
  return JSON.stringify([group, topic, partition]);
}

/** The system frees the lock however its holder ends. It is on a file of its own, since the other is replaced. */
async function whileLocked<T>(path: string, work: () => Promise<T>): Promise<T> {
  await mkdir(dirname(path), { recursive: true });
  const lock = await open(`${path}.lock`, 'a');
  try {
    for (let waitedMs = 0; !tryLock(lock.fd); waitedMs += LOCK_RETRY_MS) {
      if (waitedMs >= LOCK_PATIENCE_MS)
        throw new MetaqError('OFFSET_STORE_FAILED', `Another process keeps ${quote(path)} locked.`);
      await sleep(LOCK_RETRY_MS);
    }
    return await work();
  } finally {
    await lock.close();
  }
}

/** After a crash the file is whole: the old one, or the new one if this had resolved. */
async function replace(path: string, text: string): Promise<void> {
  await writeFile(`${path}.new`, text, { flush: true });
  await rename(`${path}.new`, path);
  if (process.platform === 'win32') return;
  const folder = await open(dirname(path), 'r');
  await folder.sync().finally(() => folder.close());
}
