/**
 * Reads the journal after a crash. `journal.ts` has the layout.
 *
 * Each round was synced before the next began. So a bad round that is the last one is a torn write, and any other is
 * damage to batches that may have been acknowledged.
 */
import { MIB } from '@metaq/common/protocol';
import { Batch, intactBatchAt, stampedLengthAt } from '@metaq/common/records';
import { crc32 } from '@node-rs/crc32';
import { type Disk, type DiskFile, ifMissing, readAll, withFile } from './disk/disk.ts';
import type { Note } from './end-notes.ts';
import type { Placed } from './extents.ts';
import { ENTRY_HEADER_BYTES, halfPath, ROUND_HEADER_BYTES } from './journal.ts';
import type { LostBatch } from './lost-offsets.ts';
import { keyOf, type PartitionId } from './storage.ts';

export interface JournalEntry extends PartitionId, Placed {
  readonly segmentBase: number;
}

export interface Replay {
  /** The batches of the whole rounds, in the order in which they were written. */
  entries: JournalEntry[];
  /** The batches that can still be made out in damaged rounds. */
  lost: (PartitionId & LostBatch)[];
  /** Present if damage has taken batches of unknown partitions. It lists the batches that were written after those. */
  afterUnknownLoss: (PartitionId & LostBatch)[] | undefined;
  /** The highest cycle found, or 0. */
  lastCycle: number;
}

/** What the journal says about one partition. */
export interface PartitionReplay {
  entries: JournalEntry[];
  lost: LostBatch[];
  /** Damage has taken batches that may have been this partition's last. */
  mayHaveLostTail: boolean;
}

/** How far a half whose first header is of no live cycle is searched for a round that is. */
const PROBE_BYTES = MIB;

/** Reads every whole round of `firstCycle` or later, and makes sure that they are durable. */
export async function replayJournal(disk: Disk, folder: string, firstCycle: number): Promise<Replay> {
  const halves: { cycle: number; bytes: Buffer; file: string }[] = [];
  for (const expectedCycle of [firstCycle, firstCycle + 1]) {
    const file = halfPath(folder, expectedCycle);
    const half = await withFile(disk, file, 'existing', (open) =>
      readHalf(open, firstCycle, expectedCycle),
    ).catch(ifMissing(undefined));
    if (half) halves.push({ ...half, file });
  }
  const replay: Replay = { entries: [], lost: [], afterUnknownLoss: undefined, lastCycle: 0 };
  for (const { cycle, bytes, file } of halves.sort((a, b) => a.cycle - b.cycle)) {
    const last = replayHalf(bytes, cycle, replay);
    if (!last) continue;
    // The last round may be readable and yet not on the disk.
    await withFile(disk, file, 'existing', async (open) => {
      await open.write([last.bytes], last.position);
      await open.sync();
    });
  }
  return replay;
}

/** Sorts a replay by partition key. `notes` are the end notes, by the same keys. */
export function byPartition(
  { entries, lost, afterUnknownLoss }: Replay,
  partitions: readonly PartitionId[],
  notes: ReadonlyMap<string, Note>,
): Map<string, PartitionReplay> {
  // Notes that cover a later batch were written after the damaged rounds, and so say what those held.
  const isNoted = (batch: PartitionId & LostBatch): boolean =>
    batch.baseOffset < (notes.get(keyOf(batch))?.endOffset ?? 0);
  const isUnknown = afterUnknownLoss !== undefined && !afterUnknownLoss.some(isNoted);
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

/** Adds one half to `replay`, and gives its last whole round. */
function replayHalf(bytes: Buffer, cycle: number, replay: Replay): Placed | undefined {
  let last: Placed | undefined;
  let wholeEnd = 0;
  let seed = 0;
  for (let position = 0, round = roundAt(bytes, 0, cycle); round; round = roundAt(bytes, position, cycle)) {
    if (isWhole(round, seed)) {
      if (position > wholeEnd) noteDamage(bytes.subarray(wholeEnd, position), replay);
      decodeRound(round, replay);
      last = { bytes: round, position };
      wholeEnd = position + round.length;
    }
    seed = round.readUInt32LE(0);
    position += round.length;
  }
  // Rounds that only a search finds are evidence, and never data: they could be the content of a message.
  const found = lastRoundAfter(bytes, wholeEnd, cycle);
  if (found !== undefined) {
    noteDamage(bytes.subarray(wholeEnd, found), replay);
    noteLostBatches(bytes.subarray(found, found + bytes.readUInt32LE(found + 4)), replay);
  }
  if (last || found !== undefined) replay.lastCycle = cycle;
  return last;
}

function isWhole(round: Buffer, seed: number): boolean {
  return crc32(round.subarray(4), seed) === round.readUInt32LE(0);
}

/** The round of this cycle whose header lies at `position`. Its checksum is not verified. */
function roundAt(bytes: Buffer, position: number, cycle: number): Buffer | undefined {
  if (position + ROUND_HEADER_BYTES > bytes.length || bytes.readDoubleLE(position + 8) !== cycle)
    return undefined;
  const round = bytes.subarray(position, position + bytes.readUInt32LE(position + 4));
  return round.length < ROUND_HEADER_BYTES ? undefined : round;
}

/** The position of the last header of this cycle that lies after `position` and has a stamped batch behind it. */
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

function decodeRound(round: Buffer, replay: Replay): void {
  for (let at = ROUND_HEADER_BYTES; at < round.length; ) {
    const batch = Batch.at(round, at + ENTRY_HEADER_BYTES) as Batch;
    const { topicId, index } = partitionAt(round, at);
    const { bytes } = batch;
    replay.entries.push({
      topicId,
      index,
      segmentBase: round.readDoubleLE(at + 8),
      position: round.readDoubleLE(at + 16),
      bytes,
    });
    replay.afterUnknownLoss?.push({ topicId, index, baseOffset: batch.baseOffset });
    at += ENTRY_HEADER_BYTES + bytes.length;
  }
}

function noteDamage(rounds: Buffer, replay: Replay): void {
  const known = replay.lost.length;
  const end = noteLostBatches(rounds, replay);
  // If every batch is intact, the damage lies in the headers that name their partitions.
  const isExplained = replay.lost.slice(known).some(({ endOffset }) => endOffset === undefined);
  if (end < rounds.length || !isExplained) replay.afterUnknownLoss = [];
}

/** Notes each batch in these rounds whose stamp is intact, and gives the position at which the last one ends. */
function noteLostBatches(rounds: Buffer, replay: Replay): number {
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
