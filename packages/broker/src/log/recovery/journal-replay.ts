/**
 * Reads the journal after a crash. `journal.ts` has the layout.
 *
 * The journal has two files, called halves, which are overwritten in turn. A cycle is one numbered pass through a
 * half, and a round is the batches that were written together and shared one sync.
 *
 * Each round was synced before the next began. So a bad round that is the last one is a torn write, and any other is
 * damage to batches that may have been acknowledged.
 */
import { MIB } from '@metaq/common/protocol';
import { Batch, intactBatchAt, stampedLengthAt } from '@metaq/common/records';
import { crc32 } from '@node-rs/crc32';
import type { LogBounds } from '../bounds-file.ts';
import { type Disk, type DiskFile, ifMissing, readAll, withFile } from '../disk/disk.ts';
import { ENTRY_HEADER_BYTES, halfPath, ROUND_HEADER_BYTES } from '../journal.ts';
import type { LostBatch } from '../lost-offsets.ts';
import { keyOf, type PartitionId } from '../partition-log.ts';
import type { PositionedBytes } from '../segment/write-buffer.ts';

export interface JournalEntry extends PartitionId, PositionedBytes {
  readonly segmentBase: number;
}

export interface JournalReplay {
  /** Lists the batches of the intact rounds, in the order in which they were written. */
  entries: JournalEntry[];
  /** Lists the batches that can still be identified in damaged rounds. */
  lost: (PartitionId & LostBatch)[];
  /** Is set if damage destroyed batches of unknown partitions. It lists the batches that were written after those. */
  afterUnknownLoss: (PartitionId & LostBatch)[] | undefined;
  /** This is the highest cycle in the journal, or 0 if the journal has no rounds. */
  lastCycle: number;
}

/** This is the part of the journal's content that concerns one partition. */
export interface PartitionReplay {
  entries: JournalEntry[];
  lost: LostBatch[];
  /** Whether damage has destroyed batches that may have been this partition's last ones. */
  mayHaveLostTail: boolean;
}

/**
 * A journal file whose first header is damaged or out of date may still hold writes that must be replayed. This many
 * bytes at its start are searched for one.
 */
const PROBE_BYTES = MIB;

/**
 * Reads the intact writes in both journal files, and makes sure that they are durable. It skips passes through a file
 * that are numbered below `firstCycle`, because a checkpoint already covers them.
 */
export async function replayJournal(disk: Disk, folder: string, firstCycle: number): Promise<JournalReplay> {
  const halves: { cycle: number; bytes: Buffer; file: string }[] = [];
  for (const expectedCycle of [firstCycle, firstCycle + 1]) {
    const file = halfPath(folder, expectedCycle);
    const half = await withFile(disk, file, 'existing', (open) =>
      readHalf(open, firstCycle, expectedCycle),
    ).catch(ifMissing(undefined));
    if (half) halves.push({ ...half, file });
  }
  const replay: JournalReplay = { entries: [], lost: [], afterUnknownLoss: undefined, lastCycle: 0 };
  for (const { cycle, bytes, file } of halves.sort((a, b) => a.cycle - b.cycle)) {
    const last = replayHalf(bytes, cycle, replay);
    if (!last) continue;
    // The last round is written again, because after a failed sync it may be readable and yet not on the disk.
    await withFile(disk, file, 'existing', async (open) => {
      await open.write([last.bytes], last.position);
      await open.sync();
    });
  }
  return replay;
}

/** Groups the journal's content by partition key. `bounds` has the logs' recorded bounds under the same keys. */
export function byPartition(
  { entries, lost, afterUnknownLoss }: JournalReplay,
  partitions: readonly PartitionId[],
  bounds: ReadonlyMap<string, LogBounds>,
): Map<string, PartitionReplay> {
  // Bounds that cover a later batch were written after the damaged rounds, and so account for those rounds too.
  const isWithinBounds = (batch: PartitionId & LostBatch): boolean =>
    batch.baseOffset < (bounds.get(keyOf(batch))?.endOffset ?? 0);
  const isUnknown = afterUnknownLoss !== undefined && !afterUnknownLoss.some(isWithinBounds);
  const continued = new Set(afterUnknownLoss?.map(keyOf));
  const sorted = new Map<string, PartitionReplay>();
  for (const key of partitions.map(keyOf))
    sorted.set(key, { entries: [], lost: [], mayHaveLostTail: isUnknown && !continued.has(key) });
  for (const entry of entries) sorted.get(keyOf(entry))?.entries.push(entry);
  for (const batch of lost) sorted.get(keyOf(batch))?.lost.push(batch);
  return sorted;
}

async function readHalf(
  file: DiskFile,
  firstCycle: number,
  expectedCycle: number,
): Promise<{ cycle: number; bytes: Buffer } | undefined> {
  const start = Buffer.alloc(Math.max(ROUND_HEADER_BYTES, Math.min(PROBE_BYTES, await file.size())));
  await file.read(start, 0);
  const named = start.readDoubleLE(8);
  const hasExpected = (): boolean => lastRoundAfter(start, 0, expectedCycle) !== undefined;
  if (!(named >= firstCycle) && !hasExpected()) return undefined;
  const bytes = await readAll(file);
  // The header names another cycle than expected if it is damaged, or if the checkpoint is lost.
  const first = roundAt(bytes, 0, named);
  const isTrusted = named >= firstCycle && first !== undefined && isWhole(first, 0);
  return { cycle: !isTrusted && hasExpected() ? expectedCycle : named, bytes };
}

/** Adds one half of the journal to `replay`, and returns that half's last intact round. */
function replayHalf(bytes: Buffer, cycle: number, replay: JournalReplay): PositionedBytes | undefined {
  let last: PositionedBytes | undefined;
  let wholeEnd = 0;
  let seed = 0;
  for (let position = 0, round = roundAt(bytes, 0, cycle); round; round = roundAt(bytes, position, cycle)) {
    if (isWhole(round, seed)) {
      if (position > wholeEnd) recordDamage(bytes.subarray(wholeEnd, position), replay);
      decodeRound(round, replay);
      last = { bytes: round, position };
      wholeEnd = position + round.length;
    }
    seed = round.readUInt32LE(0);
    position += round.length;
  }
  // A round that only a search finds is evidence of a loss. It is never replayed, since it could be a message's content.
  const found = lastRoundAfter(bytes, wholeEnd, cycle);
  if (found !== undefined) {
    recordDamage(bytes.subarray(wholeEnd, found), replay);
    recordLostBatches(bytes.subarray(found, found + bytes.readUInt32LE(found + 4)), replay);
  }
  if (last || found !== undefined) replay.lastCycle = cycle;
  return last;
}

function isWhole(round: Buffer, seed: number): boolean {
  return crc32(round.subarray(4), seed) === round.readUInt32LE(0);
}

/** Returns the round of this cycle whose header lies at `position`. It does not verify the checksum. */
function roundAt(bytes: Buffer, position: number, cycle: number): Buffer | undefined {
  if (position + ROUND_HEADER_BYTES > bytes.length || bytes.readDoubleLE(position + 8) !== cycle)
    return undefined;
  const round = bytes.subarray(position, position + bytes.readUInt32LE(position + 4));
  return round.length < ROUND_HEADER_BYTES ? undefined : round;
}

/** Returns the position of this cycle's last round header after `position` that is followed by a batch header. */
function lastRoundAfter(bytes: Buffer, position: number, cycle: number): number | undefined {
  const wanted = Buffer.alloc(8);
  wanted.writeDoubleLE(cycle);
  let found: number | undefined;
  for (let at = bytes.indexOf(wanted, position + 9); at >= 0; at = bytes.indexOf(wanted, at + 1)) {
    const start = at - 8;
    if (stampedLengthAt(bytes, start + ROUND_HEADER_BYTES + ENTRY_HEADER_BYTES) !== undefined) found = start;
  }
  return found;
}

function decodeRound(round: Buffer, replay: JournalReplay): void {
  for (let at = ROUND_HEADER_BYTES; at < round.length; ) {
    const batch = Batch.at(round, at + ENTRY_HEADER_BYTES) as Batch;
    const { topicId, index } = partitionAt(round, at);
    const { bytes } = batch;
    const [segmentBase, position] = [round.readDoubleLE(at + 8), round.readDoubleLE(at + 16)];
    replay.entries.push({ topicId, index, segmentBase, position, bytes });
    replay.afterUnknownLoss?.push({ topicId, index, baseOffset: batch.baseOffset });
    at += ENTRY_HEADER_BYTES + bytes.length;
  }
}

function recordDamage(rounds: Buffer, replay: JournalReplay): void {
  const known = replay.lost.length;
  const end = recordLostBatches(rounds, replay);
  // If every batch is intact, the damage lies in the headers that name their partitions.
  const isExplained = replay.lost.slice(known).some(({ endOffset }) => endOffset === undefined);
  if (end < rounds.length || !isExplained) replay.afterUnknownLoss = [];
}

/** Records as lost each batch in these rounds whose header is intact. Returns the position at which the last one ends. */
function recordLostBatches(rounds: Buffer, replay: JournalReplay): number {
  let end = 0;
  for (let at = ENTRY_HEADER_BYTES; at < rounds.length; at++) {
    const length = stampedLengthAt(rounds, at);
    if (length === undefined) continue;
    const entryStart = at - ENTRY_HEADER_BYTES;
    if (entryStart - end > ROUND_HEADER_BYTES) replay.afterUnknownLoss = [];
    const lost = {
      ...partitionAt(rounds, entryStart),
      baseOffset: new Batch(rounds.subarray(at)).baseOffset,
      endOffset: intactBatchAt(rounds, at)?.endOffset,
    };
    replay.lost.push(lost);
    replay.afterUnknownLoss?.push(lost);
    end = at + length;
    at = end;
  }
  return end;
}

function partitionAt(bytes: Buffer, position: number): PartitionId {
  return { topicId: bytes.readUIntLE(position, 6), index: bytes.readUInt16LE(position + 6) };
}
