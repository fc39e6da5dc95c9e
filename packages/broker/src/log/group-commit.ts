import { inParallel } from '@metaq/common/async';
import { KIB, MetaqError, MIB, messageOf, type Outcome } from '@metaq/common/protocol';
import { type Checkpoint, Cut } from './checkpoint.ts';
import { isDiskFull } from './disk/disk.ts';
import { SpaceWait } from './disk/space-wait.ts';
import type { StateFile } from './disk/state-file.ts';
import type { EndNotes } from './end-notes.ts';
import type { FreeSpace } from './free-space.ts';
import type { Journal } from './journal.ts';
import type { Appended, PartitionLog } from './partition-log.ts';
import type { Segment } from './segment.ts';
import type { Storage } from './storage.ts';

export interface CommitTuning {
  /** A checkpoint starts when the journal or the cache has grown by this much. Each can hold twice as much. */
  halfBytes: number;
  /** Or when this much has been appended, which bounds what a recovery reads. */
  checkpointBytes: number;
  /** A round with this much for each of a few files skips the journal. */
  directBytes: number;
  /** A checkpoint also follows when nothing has been appended for this long. */
  idleMs: number;
}

export const DEFAULT_TUNING: CommitTuning = {
  halfBytes: 24 * MIB,
  checkpointBytes: 128 * MIB,
  directBytes: 128 * KIB,
  idleMs: 1000,
};

export interface CommitParts {
  storage: Storage;
  logs(): Iterable<PartitionLog>;
  journal: Journal;
  journalFolder: string | undefined;
  notes: EndNotes;
  freeSpace: FreeSpace;
  checkpointFile: StateFile<Checkpoint>;
  tuning: CommitTuning;
  onSynced?(durationMs: number): void;
  onFailure(error: unknown): void;
}

interface Round {
  batches: Appended[];
  bytes: number;
  waiters: (() => void)[];
}

/** As many as Node has threads to sync at once. */
const FEW_FILES = 4;

/** Makes appended batches durable, in rounds: all that arrive during one sync share the next. */
export class GroupCommit {
  readonly #parts: CommitParts;
  readonly #space: SpaceWait;
  readonly #idle: NodeJS.Timeout;
  #next: Round = emptyRound();
  #current: Round | undefined;
  /** The one loop that writes rounds and takes cuts, while it has work. */
  #running: Promise<void> | undefined;
  #checkpointing: Promise<void> | undefined;
  /** Until the first checkpoint, both halves of the journal may hold what the last run left there. */
  #hasCheckpointed = false;
  /** Those who have asked for a checkpoint since the last cut. */
  readonly #wantCheckpoint: (() => void)[] = [];
  /** Those who had asked by the time of the last cut. */
  #awaitCut: (() => void)[] = [];
  /** Those who wait for a checkpoint only until the disk is full. */
  readonly #awaitUnlessFull = new Set<(isWritten: boolean) => void>();
  #bytesSinceCut = 0;
  #isClosing = false;
  #failure: string | undefined;

  constructor(parts: CommitParts) {
    this.#parts = parts;
    const onFull = (): void => {
      parts.storage.observer.onDiskFull();
      for (const done of this.#awaitUnlessFull) done(false);
    };
    this.#space = new SpaceWait(parts.storage.logger, onFull, () => this.#makeRoom());
    this.#idle = setTimeout(
      () => this.#bytesSinceCut > 0 && void this.checkpoint(),
      parts.tuning.idleMs,
    ).unref();
    this.#startCheckpoint(this.#takeCut());
  }

  /**
   * Why a batch cannot be made durable just now, if so. `outcome` is that of the batch that it is about. While space
   * is low, only a new batch is refused. One that has been appended is still written.
   */
  problem(outcome: Outcome): MetaqError | undefined {
    if (this.#failure !== undefined) return storageFailed(this.#failure, outcome);
    if (!this.#space.isFull && !(outcome === 'not-written' && this.#parts.freeSpace.isLow)) return undefined;
    return new MetaqError(
      'DISK_FULL',
      "The broker's disk is full. Free some space, or lower its retention.",
      { outcome },
    );
  }

  add(batch: Appended): void {
    this.#next.batches.push(batch);
    this.#next.bytes += batch.bytes.length;
    this.#parts.freeSpace.noteAppended(batch.log, batch.bytes.length);
    this.#wake();
  }

  /** Calls back, never at once, when everything added so far is durable. After a failure it never does. */
  afterSync(done: () => void): void {
    const round = this.#next.batches.length > 0 ? this.#next : this.#current;
    if (round) round.waiters.push(done);
    else if (this.#failure === undefined) queueMicrotask(done);
  }

  /** Resolves when a checkpoint holds the logs as they are now or later, or else when the disk has failed. */
  checkpoint(): Promise<void> {
    if (this.#failure !== undefined) return Promise.resolve();
    return new Promise((resolve) => {
      this.#wantCheckpoint.push(resolve);
      this.#wake();
    });
  }

  /** Asks for a checkpoint, and says whether it was written. It does not wait for a disk that is full. */
  checkpointUnlessFull(): Promise<boolean> {
    return new Promise((resolve) => {
      const done = (isWritten: boolean): void => {
        this.#awaitUnlessFull.delete(done);
        resolve(isWritten);
      };
      this.#awaitUnlessFull.add(done);
      if (this.#space.isFull) done(false);
      else void this.checkpoint().then(() => done(this.#failure === undefined));
    });
  }

  /** Stops acknowledging for good. A failed sync is never tried again: it could succeed without the bytes. */
  fail(error: unknown): void {
    if (this.#failure !== undefined) return;
    this.#failure = messageOf(error);
    this.#space.giveUp();
    for (const done of [...this.#wantCheckpoint.splice(0), ...this.#awaitCut.splice(0)]) done();
    this.#parts.onFailure(error);
  }

  /** Ends with a checkpoint if the disk allows one. Without it nothing is lost: the next start recovers. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.#space.giveUp();
    void this.checkpoint();
    while (this.#running ?? this.#checkpointing) await (this.#running ?? this.#checkpointing);
    clearTimeout(this.#idle);
  }

  #wake(): void {
    if (!this.#running && this.#hasWork()) this.#running = this.#run();
  }

  #hasWork(): boolean {
    if (this.#failure !== undefined) return false;
    return this.#next.batches.length > 0 || (this.#wantCheckpoint.length > 0 && !this.#checkpointing);
  }

  async #run(): Promise<void> {
    try {
      do {
        // Whatever else the sockets hold in this turn of the event loop joins the round.
        await new Promise(setImmediate);
        if (this.#checkpointing && (!this.#hasCheckpointed || this.#hasFilled(2))) await this.#checkpointing;
        if (this.#failure === undefined) await this.#commitNext();
      } while (this.#hasWork());
    } catch (error) {
      this.fail(error);
    }
    this.#running = undefined;
  }

  /** Whether the journal's half is used up, or the cache holds `halves` times as much. */
  #hasFilled(halves: number): boolean {
    const { journal, storage, tuning } = this.#parts;
    return journal.usedBytes >= tuning.halfBytes || storage.cache.bytes >= halves * tuning.halfBytes;
  }

  async #commitNext(): Promise<void> {
    const round = this.#next;
    this.#next = emptyRound();
    this.#current = round;
    this.#bytesSinceCut += round.bytes;
    const isDue =
      this.#wantCheckpoint.length > 0 ||
      this.#hasFilled(1) ||
      this.#bytesSinceCut >= this.#parts.tuning.checkpointBytes;
    // At this moment the logs hold this round and nothing later.
    const cut = isDue && !this.#checkpointing ? this.#takeCut() : undefined;

    const logs = new Set<PartitionLog>();
    for (const { log } of round.batches) logs.add(log);
    if (logs.size > 0) {
      // A quick write blocks the thread, so the followers' copies leave first and are synced meanwhile.
      if (this.#parts.storage.observer.onAppended(logs)) await new Promise(setImmediate);
      const startMs = performance.now();
      if (this.#failure === undefined) await this.#write(round);
      this.#parts.onSynced?.(performance.now() - startMs);
    }
    if (this.#failure !== undefined) return;
    this.#current = undefined;
    this.#publish(round, logs);
    if (cut) this.#startCheckpoint(cut);
  }

  async #write(round: Round): Promise<void> {
    const { journal, freeSpace } = this.#parts;
    // The journal holds a second copy, for which a disk that is nearly full has no room.
    if (!freeSpace.isLow && this.#suitsJournal(round)) {
      try {
        return await journal.write(round.batches, round.bytes);
      } catch (error) {
        if (!isDiskFull(error)) throw error;
      }
    }
    await inParallel(segmentEndsOf(round), FEW_FILES, ([segment, end]) =>
      this.#space.until(() => segment.persist(end)),
    );
  }

  #suitsJournal(round: Round): boolean {
    const { directBytes } = this.#parts.tuning;
    if (round.bytes < directBytes) return true;
    const files = segmentEndsOf(round).size;
    return round.bytes < files * (files <= FEW_FILES ? directBytes : 8 * directBytes);
  }

  /** For a write that has found the disk full. Says whether it has freed anything. */
  async #makeRoom(): Promise<boolean> {
    const { journal, freeSpace } = this.#parts;
    // Without a checkpoint under way, the write is a round's, and no cycle starts before that ends.
    return (!this.#checkpointing && (await journal.emptyOtherHalf())) || freeSpace.useReserve();
  }

  #publish({ batches, waiters }: Round, logs: ReadonlySet<PartitionLog>): void {
    // Only now: a consumer must never see what a power cut could take back.
    for (const { log, segment, position, bytes, endOffset } of batches) {
      segment.durableBytes = position + bytes.length;
      log.durableEnd = endOffset;
    }
    for (const log of logs) this.#parts.notes.note(log);
    this.#parts.storage.observer.onDurable(logs);
    for (const waiter of waiters) waiter();
    if (batches.length > 0) this.#idle.refresh();
  }

  #takeCut(): Cut {
    this.#awaitCut = this.#wantCheckpoint.splice(0);
    this.#bytesSinceCut = 0;
    return new Cut(this.#parts.logs(), this.#isClosing);
  }

  #startCheckpoint(cut: Cut): void {
    const { checkpointFile, journal, journalFolder } = this.#parts;
    this.#checkpointing = cut
      .write(checkpointFile, { cycle: journal.startCycle(), journalFolder }, this.#space)
      .catch((error) => this.fail(error))
      .then(() => {
        this.#hasCheckpointed = true;
        this.#checkpointing = undefined;
        for (const done of this.#awaitCut.splice(0)) done();
        this.#wake();
      });
  }
}

export function storageFailed(cause: string, outcome: Outcome): MetaqError {
  return new MetaqError('STORAGE_FAILED', `The broker is recovering from a disk error: ${cause}`, {
    outcome,
  });
}

function emptyRound(): Round {
  return { batches: [], bytes: 0, waiters: [] };
}

/** The position that the round reaches in each of its segments. */
function segmentEndsOf({ batches }: Round): Map<Segment, number> {
  const ends = new Map<Segment, number>();
  for (const { segment, position, bytes } of batches) ends.set(segment, position + bytes.length);
  return ends;
}
