import { MIB } from '@metaq/common/protocol';
import { Batch, checkBatchVersion } from '@metaq/common/records';
import type { LogBounds } from '../bounds-file.ts';
import { type CheckpointedLog, LocalLog } from '../local-log.ts';
import { type LostBatch, offsetAfterLosses } from '../lost-offsets.ts';
import type { PartitionSpec } from '../partition-log.ts';
import { baseOffsetOf, type Segment } from '../segment/segment.ts';
import { scan } from '../segment/segment-scan.ts';
import { findOffset } from '../segment/segment-search.ts';
import type { PositionedBytes } from '../segment/write-buffer.ts';
import type { Storage } from '../storage.ts';
import type { PartitionReplay } from './journal-replay.ts';
import { examineTail } from './torn-tail.ts';

export interface RecoveryInput {
  /** The state is absent if the partition was empty at the time of the checkpoint. */
  checkpoint: CheckpointedLog | undefined;
  /** Without a checkpoint, no bytes can be shown to be a torn write, so every intact batch is kept. */
  isCheckpointLost: boolean;
  bounds: LogBounds | undefined;
  journal: PartitionReplay;
}

const CHUNK_BYTES = 4 * MIB;

/**
 * Rebuilds one log from its checkpoint, the journal, its recorded bounds and the tails of its segments. It cuts off
 * torn writes, and keeps the offsets of damaged batches from being used again.
 */
export class LogRecovery {
  readonly #log: LocalLog;
  readonly #input: RecoveryInput;
  /** All offsets below this one were durable once. A journal round proves that of all the rounds before it. */
  #provenEnd: number;
  /** These batches may have been acknowledged, and only a trace of each is left. */
  readonly #lost: LostBatch[];

  constructor(storage: Storage, spec: PartitionSpec, input: RecoveryInput) {
    this.#log = new LocalLog(storage, spec, input.checkpoint);
    this.#input = input;
    this.#lost = [...input.journal.lost];
    const last = input.journal.entries.at(-1);
    this.#provenEnd = Math.max(input.bounds?.endOffset ?? 0, last ? new Batch(last.bytes).endOffset : 0);
  }

  /** A recovery needs no free space, because the journal's batches stay in memory as they did before the crash. */
  async run(): Promise<LocalLog> {
    const log = this.#log;
    const { checkpoint, bounds, journal } = this.#input;
    const names = (await log.storage.disk.list(log.spec.folder)) ?? [];
    const fileBases = names.flatMap((name) => baseOffsetOf(name) ?? []);
    // Retention records the new start offset before it deletes any file, and does not wait for a checkpoint.
    log.beginRecovery(bounds?.startOffset ?? 0, fileBases);

    const laterBases = [...new Set([...fileBases, ...journal.entries.map((entry) => entry.segmentBase)])]
      .filter((base) => base > log.activeSegment.baseOffset)
      .sort((a, b) => a - b);
    let fileBytes = await this.#recoverActive(fileBases, laterBases);
    for (const base of laterBases) {
      if (base === log.endOffset || (base > log.endOffset && this.#isKnownDurable())) {
        log.roll(base);
        const bytes = await this.#recoverActive(fileBases, laterBases);
        if (log.endOffset >= base) {
          fileBytes = bytes;
          continue;
        }
        log.undoRoll();
      }
      if (fileBases.includes(base)) await log.newSegment(base).erase();
    }

    const knownEnd = Math.max(log.endOffset, this.#provenEnd);
    if (journal.mayHaveLostTail) this.#lost.push({ baseOffset: knownEnd });
    const usedEnd = offsetAfterLosses(knownEnd, this.#lost);
    if (log.endOffset < usedEnd) {
      log.raiseFloor(usedEnd);
      log.logDamage(log.endOffset, usedEnd);
      // The log goes on in a new segment, so that an operator can still examine the damaged bytes.
      log.roll();
    }
    if (log.activeSegment.sizeBytes < fileBytes && fileBases.includes(log.activeSegment.baseOffset)) {
      const fields = { file: log.activeSegment.path, position: log.activeSegment.sizeBytes };
      log.storage.logger.warn(fields, 'Cutting off a write that was never acknowledged');
      await log.activeSegment.cutFile();
    }
    log.finishRecovery(Math.max(checkpoint?.highWatermark ?? 0, bounds?.highWatermark ?? 0));
    await this.#findJumps();
    return log;
  }

  /** Finds the gaps of accepted data losses, which a checkpoint of version 0.1.0 does not list. */
  async #findJumps(): Promise<void> {
    const log = this.#log;
    for (const end of log.emptyOffsets.unknownJumps(log.endOffset)) {
      const gap = await findOffset(log.segmentAt(end - 1) as Segment, end - 1);
      // If the gap's batch is damaged, the repair of that batch will record the empty offsets.
      if (gap && gap.baseOffset < end) log.addEmptyOffsets(gap.baseOffset, gap.endOffset);
    }
  }

  /** Replays the active segment's batches beyond those that the log knows. Resolves to the size of the segment's file. */
  async #recoverActive(fileBases: readonly number[], laterBases: readonly number[]): Promise<number> {
    const log = this.#log;
    const segment = log.activeSegment;
    const fileBytes = fileBases.includes(segment.baseOffset) ? await segment.fileBytes() : 0;
    let end = fileBytes;
    for (const entry of this.#input.journal.entries) {
      if (entry.segmentBase !== segment.baseOffset) continue;
      segment.unwritten.adopt(entry);
      end = Math.max(end, entry.position + entry.bytes.length);
    }
    const later = laterBases.filter((base) => base > segment.baseOffset);
    if (fileBytes !== segment.sizeBytes) await this.#readIndex();
    do await this.#scanActive(end);
    while (
      (segment.sizeBytes < fileBytes || (later[0] ?? 0) > log.endOffset) &&
      (await this.#findDamage(later))
    );
    return fileBytes;
  }

  /** An index entry is written only after its batch is synced, so one beyond the segment's end is evidence of a loss. */
  async #readIndex(): Promise<void> {
    const { index, sizeBytes } = this.#log.activeSegment;
    const entry = await index.last(
      ({ offset, position }) => position >= sizeBytes && Number.isSafeInteger(offset),
    );
    if (entry) this.#lost.push({ baseOffset: entry.offset });
  }

  /** Resolves to true if the bytes after the log's end are damage and the scan can continue with a batch behind them. */
  async #findDamage(laterBases: readonly number[]): Promise<boolean> {
    const log = this.#log;
    if (log.endOffset < this.#provenEnd) return false;
    const laterSegments = laterBases.map((base) => log.newSegment(base));
    const tail = await examineTail(log, laterSegments);
    if (!tail.isDamaged && offsetAfterLosses(log.endOffset, this.#lost) === log.endOffset) return false;
    if (tail.nextOffset === undefined) this.#lost.push({ baseOffset: log.endOffset });
    else this.#provenEnd = tail.nextOffset;
    return tail.nextOffset !== undefined;
  }

  async #scanActive(end: number): Promise<void> {
    const log = this.#log;
    const segment = log.activeSegment;
    // A readable batch may not be durable, because after a failed sync the kernel keeps pages that it will never write.
    const unproven: PositionedBytes[] = [];
    await scan(segment, { start: segment.sizeBytes, end }, (batch, position) => {
      checkBatchVersion(batch);
      if (position !== segment.sizeBytes || batch.baseOffset !== log.endOffset) {
        if (!this.#isKnownDurable()) return false;
        // A batch with an earlier offset can only be the content of a damaged message, so it is skipped.
        if (batch.baseOffset < log.endOffset) return true;
      }
      log.extend(batch, position);
      if (batch.endOffset <= this.#provenEnd) return true;
      unproven.push({ bytes: Buffer.from(batch.bytes), position });
      if (position - (unproven[0] as PositionedBytes).position < CHUNK_BYTES) return true;
      return segment.writeDurably(unproven.splice(0)).then(() => true);
    });
    if (unproven.length > 0) await segment.writeDurably(unproven);
    segment.markDurable(segment.sizeBytes);
  }

  /** Returns whether bad bytes at the log's present end must be damage, and cannot be a torn write. */
  #isKnownDurable(): boolean {
    return this.#log.endOffset < this.#provenEnd || this.#input.isCheckpointLost;
  }
}
