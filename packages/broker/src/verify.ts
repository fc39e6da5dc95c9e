/** Checks a data folder offline. It runs a broker's own recovery on a disk that ignores writes, then reads every batch. */
import { join, resolve } from 'node:path';
import { BufferPool, type Logger, MetaqError, MIB, quote } from '@metaq/common/protocol';
import { SteadyClock } from './clock.ts';
import { inspectionDisk as disk } from './log/disk/inspection-disk.ts';
import { OpenFiles } from './log/disk/open-files.ts';
import { StateFile } from './log/disk/state-file.ts';
import { EndNotes } from './log/end-notes.ts';
import { LargeReads } from './log/large-reads.ts';
import { recoverAll } from './log/open-store.ts';
import type { PartitionLog } from './log/partition-log.ts';
import type { PartitionSpec, Storage } from './log/storage.ts';
import { WriteCache } from './log/write-cache.ts';
import { stagingSpecs } from './staging/logs.ts';
import { type Stamp, topicFolderIn } from './topics/data-folder.ts';

export interface VerifiedLog {
  /** `null` for the logs that hold transactions and delayed messages. */
  topic: string | null;
  index: number;
  startOffset: number;
  endOffset: number;
  messages: number;
  bytes: number;
  /** Of those, what only the journal holds so far. */
  journalBytes: number;
  /** Offsets that were stored, and cannot be read. */
  damage: { fromOffset: number; toOffset: number }[];
}

export interface Verification {
  folder: string;
  /** Whether no stored message is damaged or missing. */
  ok: boolean;
  logs: VerifiedLog[];
  /** What the next start would put right by itself. */
  notes: string[];
}

const READ_BYTES = 4 * MIB;
const MAX_OPEN_FILES = 64;

export async function verifyFolder(
  path: string,
  onProgress: (checkedBytes: number, totalBytes: number) => void = () => {},
): Promise<Verification> {
  const folder = resolve(path);
  const lock = await disk.lock(join(folder, 'lock'));
  if (!lock)
    throw new MetaqError('BROKER_RUNNING', `A broker is running on ${quote(folder)}. Stop it first.`);
  const notes: string[] = [];
  const storage = inspectionStorage(notes);
  try {
    const topics = await specsIn(folder);
    const endNotes = await EndNotes.open(storage, join(folder, 'ends'));
    const { logs, checkpointFile } = await recoverAll({ disk, folder }, storage, endNotes, [
      ...topics.keys(),
    ]).finally(() => endNotes.close());
    if (!(await checkpointFile.read()) && logs.some(({ endOffset }) => endOffset > 0))
      notes.push('Both copies of the checkpoint are lost. The next start reads every segment.');

    const totalBytes = logs.reduce((sum, log) => sum + bytesOf(log), 0);
    let checkedBytes = 0;
    const bySpec = new Map(logs.map((log) => [log.spec, log]));
    const verified: VerifiedLog[] = [];
    for (const [spec, topic] of topics) {
      const found = await verifyLog(bySpec.get(spec) as PartitionLog, (bytes) => {
        checkedBytes += bytes;
        onProgress(checkedBytes, totalBytes);
      });
      if (topic !== null || found.endOffset > 0) verified.push({ topic, ...found });
    }
    return { folder, ok: verified.every(({ damage }) => damage.length === 0), logs: verified, notes };
  } finally {
    await storage.files.close();
    await lock.close();
  }
}

function inspectionStorage(notes: string[]): Storage {
  const ignore = (): void => {};
  const warn: Logger['warn'] = (fields, message) =>
    void notes.push('file' in fields ? `${message}: ${fields.file}` : message);
  const logger = { debug: ignore, info: ignore, warn, error: ignore };
  const pool = new BufferPool(4 * READ_BYTES);
  return {
    disk,
    clock: new SteadyClock(logger),
    pool,
    files: new OpenFiles(disk, MAX_OPEN_FILES),
    cache: new WriteCache(pool),
    scans: new LargeReads(),
    inspections: new LargeReads(),
    logger,
    observer: { onAppended: () => false, onDurable: ignore, onDamage: ignore, onDiskFull: ignore },
  };
}

/** Each log that the folder should hold, with its topic. */
async function specsIn(folder: string): Promise<Map<PartitionSpec, string | null>> {
  const stamp = await new StateFile<Stamp>(disk, join(folder, 'stamp')).read();
  if (!stamp) {
    const inner = (await disk.list(folder))?.find((name) => name.startsWith('broker-'));
    const hint = inner ? `Try ${quote(join(folder, inner))}.` : 'Its stamp is missing or damaged.';
    throw new MetaqError('INVALID_OPTION', `${quote(folder)} is not a broker's data folder. ${hint}`);
  }
  const partitions = stamp.topics.flatMap((topic) =>
    Array.from({ length: topic.partitions }, (_, index): [PartitionSpec, string] => {
      const path = join(topicFolderIn(folder, topic), String(index));
      const { storedId: topicId, name } = topic;
      return [{ topicId, index, name, folder: path, segmentBytes: Number.POSITIVE_INFINITY }, name];
    }),
  );
  return new Map([...partitions, ...stagingSpecs(folder).map((spec) => [spec, null] as const)]);
}

async function verifyLog(
  log: PartitionLog,
  onRead: (bytes: number) => void,
): Promise<Omit<VerifiedLog, 'topic'>> {
  const { startOffset, endOffset, floorOffset } = log;
  const damage: VerifiedLog['damage'] = [];
  let messages = 0;
  for (let offset = startOffset; offset < endOffset; ) {
    const { batches, bytes, buffer, nextOffset, hole } = await log.read(offset, endOffset, READ_BYTES);
    if (hole) damage.push({ fromOffset: offset, toOffset: nextOffset });
    for (const { recordCount } of batches) messages += recordCount;
    log.pool.give(buffer);
    onRead(bytes.length);
    offset = nextOffset;
  }
  if (endOffset < floorOffset) damage.push({ fromOffset: endOffset, toOffset: floorOffset });
  const journalBytes = log.segments.reduce((sum, { waiting }) => sum + waiting.bytes, 0);
  return {
    index: log.spec.index,
    startOffset,
    endOffset,
    messages,
    bytes: bytesOf(log),
    journalBytes,
    damage,
  };
}

function bytesOf({ segments }: PartitionLog): number {
  return segments.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
}
