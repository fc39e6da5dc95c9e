/** Checks a data folder offline. It runs a broker's own recovery on a disk that ignores writes, then reads every batch. */
import { join, resolve } from 'node:path';
import { BufferPool, type Logger, MetaqError, MIB, quote } from '@metaq/common/protocol';
import { SteadyClock } from './clock.ts';
import { inspectionDisk as disk } from './log/disk/inspection-disk.ts';
import { StateFile } from './log/disk/state-file.ts';
import type { LocalLog } from './log/local-log.ts';
import type { PartitionSpec } from './log/partition-log.ts';
import { closeStorage, recoverStore } from './log/recovery/store-recovery.ts';
import type { Storage, StorageOptions } from './log/storage.ts';
import { stagingSpecs } from './staging/logs.ts';
import { type FolderStamp, topicFolderIn } from './topics/data-folder.ts';

export interface VerifiedLog {
  /** The topic is `null` for the logs that hold transactions and delayed messages. */
  topic: string | null;
  index: number;
  startOffset: number;
  endOffset: number;
  messages: number;
  bytes: number;
  /** Counts the bytes that only the journal holds so far. They are included in `bytes`. */
  journalBytes: number;
  /** Lists the offsets that were stored and cannot be read. */
  damage: { fromOffset: number; toOffset: number }[];
}

export interface Verification {
  folder: string;
  /** Whether no stored message is damaged or missing. */
  ok: boolean;
  logs: VerifiedLog[];
  /** Describes the problems that the broker's next start would fix by itself. */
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
  let storage: Storage | undefined;
  try {
    const topics = await specsIn(folder);
    const recovered = await recoverStore(inspectionOptions(folder, notes), [...topics.keys()]);
    const { logs, isCheckpointLost } = recovered;
    storage = recovered.storage;
    if (isCheckpointLost && logs.some(({ endOffset }) => endOffset > 0))
      notes.push('Both copies of the checkpoint are lost. The next start reads every segment.');

    const totalBytes = logs.reduce((sum, log) => sum + log.sizeBytes, 0);
    let checkedBytes = 0;
    const bySpec = new Map(logs.map((log) => [log.spec, log]));
    const verified: VerifiedLog[] = [];
    for (const [spec, topic] of topics) {
      const found = await verifyLog(bySpec.get(spec) as LocalLog, (bytes) => {
        checkedBytes += bytes;
        onProgress(checkedBytes, totalBytes);
      });
      if (topic !== null || found.endOffset > 0) verified.push({ topic, ...found });
    }
    return { folder, ok: verified.every(({ damage }) => damage.length === 0), logs: verified, notes };
  } finally {
    if (storage) await closeStorage(storage);
    await lock.close();
  }
}

function inspectionOptions(folder: string, notes: string[]): StorageOptions {
  const ignore = (): void => {};
  const warn: Logger['warn'] = (fields, message) =>
    void notes.push('file' in fields ? `${message}: ${fields.file}` : message);
  const logger = { debug: ignore, info: ignore, warn, error: ignore };
  const observer = { onAppended: () => false, onDurable: ignore, onDamage: ignore, onDiskFull: ignore };
  const pool = new BufferPool(4 * READ_BYTES);
  return {
    disk,
    folder,
    logger,
    observer,
    pool,
    clock: new SteadyClock(logger),
    maxOpenFiles: MAX_OPEN_FILES,
  };
}

/** Returns each log that the folder should hold, with the name of its topic. */
async function specsIn(folder: string): Promise<Map<PartitionSpec, string | null>> {
  const stamp = await new StateFile<FolderStamp>(disk, join(folder, 'stamp')).read();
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
  log: LocalLog,
  onRead: (bytes: number) => void,
): Promise<Omit<VerifiedLog, 'topic'>> {
  const { spec, startOffset, endOffset, floorOffset, sizeBytes } = log;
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
  const journalBytes = log.segments.reduce((sum, { unwritten }) => sum + unwritten.bytes, 0);
  return { index: spec.index, startOffset, endOffset, messages, bytes: sizeBytes, journalBytes, damage };
}
