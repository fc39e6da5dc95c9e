/** Rebuilds one partition from its checkpoint, the journal, the end notes and the tails of its segments. */
import { MIB } from '@metaq/common/protocol';
import { Batch, checkBatchVersion } from '@metaq/common/records';
import type { Note } from './end-notes.ts';
import type { Placed } from './extents.ts';
import { cutFile, discardFile, sizeOf } from './file-cut.ts';
import type { PartitionReplay } from './journal-replay.ts';
import { type LostBatch, offsetAfterLosses } from './lost-offsets.ts';
import { PartitionLog, type PartitionState } from './partition-log.ts';
import { baseOffsetOf, Segment } from './segment.ts';
import { scan } from './segment-scan.ts';
import { findOffset } from './segment-search.ts';
import type { PartitionSpec, Storage } from './storage.ts';
import { examineTail } from './torn-tail.ts';

export interface Evidence {
  /** Absent if the partition was empty then. */
  checkpoint: PartitionState | undefined;
  /** With no checkpoint to go by, nothing can be shown to be a torn tail, and all that is whole is kept. */
  isCheckpointLost: boolean;
  note: Note | undefined;
  journal: PartitionReplay;
}

const CHUNK_BYTES = 4 * MIB;

export class Recovery {
  readonly #log: PartitionLog;
  readonly #evidence: Evidence;
  /** Everything below was durable once. A journal round counts: it began after all earlier rounds ended. */
  #provenEnd: number;
  /** Batches that may have been acknowledged, and of which only a trace is left. */
  readonly #lost: LostBatch[];

  constructor(storage: Storage, spec: PartitionSpec, evidence: Evidence) {
    this.#log = new PartitionLog(storage, spec, evidence.checkpoint);
    this.#evidence = evidence;
    this.#lost = [...evidence.journal.lost];
    const last = evidence.journal.entries.at(-1);
    this.#provenEnd = Math.max(evidence.note?.endOffset ?? 0, last ? new Batch(last.bytes).endOffset : 0);
  }

  /** Needs no free space: the journal's batches wait in memory, as they did before the crash. */
  async run(): Promise<PartitionLog> {
    const log = this.#log;
    const names = (await log.storage.disk.list(log.spec.folder)) ?? [];
    const fileBases = names.flatMap((name) => baseOffsetOf(name) ?? []);
    this.#applyRetention(fileBases);

    const laterBases = [
      ...new Set([...fileBases, ...this.#evidence.journal.entries.map((entry) => entry.segmentBase)]),
    ]
      .filter((base) => base > log.active.baseOffset)
      .sort((a, b) => a - b);
    let fileBytes = await this.#recoverActive(fileBases, laterBases);
    for (const base of laterBases) {
      const segment = this.#segmentAt(base);
      if (base === log.endOffset || (base > log.endOffset && this.#isBelowProof())) {
        log.segments.push(segment);
        const bytes = await this.#recoverActive(fileBases, laterBases);
        if (log.endOffset >= base) {
          fileBytes = bytes;
          continue;
        }
        log.segments.pop();
      }
      if (fileBases.includes(base)) await discardFile(segment);
    }

    const knownEnd = Math.max(log.endOffset, this.#provenEnd);
    if (this.#evidence.journal.mayHaveLostTail) this.#lost.push({ baseOffset: knownEnd });
    const usedEnd = offsetAfterLosses(knownEnd, this.#lost);
    if (log.endOffset < usedEnd) {
      log.floorOffset = Math.max(log.floorOffset, usedEnd);
      log.reportDamage(log.endOffset, usedEnd);
      // The damaged bytes stay where they are, for whoever wants to look at them.
      log.roll();
    }
    if (log.active.sizeBytes < fileBytes && fileBases.includes(log.active.baseOffset)) {
      const fields = { file: log.active.path, position: log.active.sizeBytes };
      log.storage.logger.warn(fields, 'Cutting off a write that was never acknowledged');
      await cutFile(log.active);
    }
    log.durableEnd = log.endOffset;
    const { checkpoint, note } = this.#evidence;
    log.highWatermark = Math.min(
      log.endOffset,
      Math.max(checkpoint?.highWatermark ?? 0, note?.highWatermark ?? 0),
    );
    await this.#findEmptyOffsets();
    return log;
  }

  /**
   * A checkpoint of version 0.1.0 lists no empty offsets. Its seals and jumps can be found without reading the
   * whole log, and the scrubber finds any gaps that damage left.
   */
  async #findEmptyOffsets(): Promise<void> {
    const log = this.#log;
    const { emptyOffsets } = log;
    for (const [, offset] of log.seals.snapshot()) emptyOffsets.add(offset, offset + 1);
    emptyOffsets.addExpiredJumps(log.startOffset);
    for (const end of emptyOffsets.unknownJumps(log.endOffset)) {
      const gap = await findOffset(log.segmentAt(end - 1) as Segment, end - 1);
      // If the gap's own batch is damaged, its repair adds the range.
      if (gap && gap.baseOffset < end) emptyOffsets.add(gap.baseOffset, gap.endOffset);
    }
  }

  /** Retention notes the new start before it removes anything, and does not wait for a checkpoint. */
  #applyRetention(fileBases: readonly number[]): void {
    const log = this.#log;
    const startOffset = Math.max(log.firstSegment.baseOffset, this.#evidence.note?.startOffset ?? 0);
    if (startOffset > log.active.baseOffset) {
      log.endOffset = startOffset;
      if (log.epochs.length === 0) log.epochs.push([0, 0]);
      log.roll();
    }
    log.dropBefore(startOffset);
    log.expired.push(...fileBases.filter((base) => base < startOffset).map((base) => this.#segmentAt(base)));
  }

  /** Takes in the active segment's batches beyond those known, and gives the size of its file. */
  async #recoverActive(fileBases: readonly number[], laterBases: readonly number[]): Promise<number> {
    const log = this.#log;
    const segment = log.active;
    const fileBytes = fileBases.includes(segment.baseOffset) ? await sizeOf(segment) : 0;
    let end = fileBytes;
    for (const entry of this.#evidence.journal.entries) {
      if (entry.segmentBase !== segment.baseOffset) continue;
      segment.waiting.adopt(entry);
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

  /** An entry is written only after its batch has been synced. */
  async #readIndex(): Promise<void> {
    const { index, sizeBytes } = this.#log.active;
    const entry = await index.last(
      ({ offset, position }) => position >= sizeBytes && Number.isSafeInteger(offset),
    );
    if (entry) this.#lost.push({ baseOffset: entry.offset });
  }

  /** Decides whether what follows the log's end is damage. True if it is, and the scan can go on behind it. */
  async #findDamage(laterBases: readonly number[]): Promise<boolean> {
    const log = this.#log;
    if (log.endOffset < this.#provenEnd) return false;
    const tail = await examineTail(
      log,
      laterBases.map((base) => this.#segmentAt(base)),
    );
    if (!tail.isDamaged && offsetAfterLosses(log.endOffset, this.#lost) === log.endOffset) return false;
    if (tail.nextOffset === undefined) this.#lost.push({ baseOffset: log.endOffset });
    else this.#provenEnd = tail.nextOffset;
    return tail.nextOffset !== undefined;
  }

  async #scanActive(end: number): Promise<void> {
    const log = this.#log;
    const segment = log.active;
    // Readable is not durable: after a failed sync the kernel keeps pages that it will never write.
    const unproven: Placed[] = [];
    await scan(segment, { start: segment.sizeBytes, end }, (batch, position) => {
      checkBatchVersion(batch);
      if (position !== segment.sizeBytes || batch.baseOffset !== log.endOffset) {
        if (!this.#isBelowProof()) return false;
        // What seems to go back is the content of a damaged message.
        if (batch.baseOffset < log.endOffset) return true;
      }
      log.extend(batch, position);
      if (batch.endOffset <= this.#provenEnd) return true;
      unproven.push({ bytes: Buffer.from(batch.bytes), position });
      if (position - (unproven[0] as Placed).position < CHUNK_BYTES) return true;
      return segment.writeDurably(unproven.splice(0)).then(() => true);
    });
    if (unproven.length > 0) await segment.writeDurably(unproven);
    segment.durableBytes = segment.sizeBytes;
  }

  /** Whether bad bytes at the log's present end are damage, and not a torn tail. */
  #isBelowProof(): boolean {
    return this.#log.endOffset < this.#provenEnd || this.#evidence.isCheckpointLost;
  }

  #segmentAt(baseOffset: number): Segment {
    return new Segment(this.#log.storage, this.#log.spec, [baseOffset, 0, 0, this.#log.active.lastTimeMs]);
  }
}
