import { type Deferred, deferred, inParallel, nextTurn } from '@metaq/common/async';
import { KIB, MetaqError, MIB, messageOf, type Outcome } from '@metaq/common/protocol';
import type { CheckpointFile, CheckpointWrite } from './checkpoint.ts';
import { isDiskFull } from './disk/disk.ts';
import { FullDiskRetry } from './disk/full-disk-retry.ts';
import type { DiskSpaceGuard } from './disk-space-guard.ts';
import { Journal } from './journal.ts';
import type { AppendedBatch, LocalLog } from './local-log.ts';
import type { Segment } from './segment/segment.ts';
import type { Storage } from './storage.ts';

export interface CommitTuning {
  /** A checkpoint starts when the journal or the write cache has grown by this much. Each can hold twice as much. */
  halfBytes: number;
  /** A checkpoint also starts when this much has been appended, which bounds how much a recovery reads. */
  checkpointBytes: number;
  /** A round that has this much for each of a few segments is written straight to them, without the journal. */
  directBytes: number;
  /** A checkpoint also starts when nothing has been appended for this long. */
  idleMs: number;
}

export const DEFAULT_TUNING: CommitTuning = {
  halfBytes: 24 * MIB,
  checkpointBytes: 128 * MIB,
  directBytes: 128 * KIB,
  idleMs: 1000,
};

export interface CommitOptions {
  tuning: CommitTuning;
  /** Receives the time that each round took to write and sync. */
  onSynced?(durationMs: number): void;
}

interface GroupCommitOptions extends CommitOptions {
  storage: Storage;
  logs(): readonly LocalLog[];
  lastCycle: number;
  freeSpace: DiskSpaceGuard;
  checkpointFile: CheckpointFile;
  onFailure(error: unknown): void;
}

/** A round is a group of batches that are synced together. */
interface Round {
  batches: AppendedBatch[];
  bytes: number;
  waiters: (() => void)[];
}

/** Node has this many threads, and so can sync this many files at once. */
const FEW_FILES = 4;

/**
 * Makes appended batches durable in rounds: all the batches that arrive during one sync share the next sync. It owns
 * the journal, and starts a checkpoint between two rounds when one is due.
 */
export class GroupCommit {
  readonly #options: GroupCommitOptions;
  readonly #journal: Journal;
  readonly #retry: FullDiskRetry;
  readonly #idleTimer: NodeJS.Timeout;
  #next: Round = emptyRound();
  #current: Round | undefined;
  /** This is the one loop that writes rounds and captures checkpoints. It runs only while it has work. */
  #running: Promise<void> | undefined;
  #checkpointing: Promise<void> | undefined;
  /** Until the first checkpoint, both halves of the journal may hold batches from before the recovery. */
  #hasCheckpointed = false;
  /** Is set when a checkpoint has been requested and not yet captured. */
  #requested: Deferred<void> | undefined;
  /** This is the request that the checkpoint in progress will answer. */
  #captured: Deferred<void> | undefined;
  /** These callers wait for a checkpoint only until the disk is full. */
  readonly #waitersUnlessFull = new Set<(isWritten: boolean) => void>();
  #bytesSinceCheckpoint = 0;
  #isClosing = false;
  #failure: string | undefined;

  constructor(options: GroupCommitOptions) {
    const { storage, tuning } = options;
    this.#options = options;
    this.#journal = new Journal(storage, options.lastCycle);
    const onFull = (): void => {
      storage.observer.onDiskFull();
      for (const done of this.#waitersUnlessFull) done(false);
    };
    this.#retry = new FullDiskRetry(storage.logger, onFull, () => this.#makeRoom());
    this.#idleTimer = setTimeout(
      () => this.#bytesSinceCheckpoint > 0 && this.checkpoint(),
      tuning.idleMs,
    ).unref();
    this.#startCheckpoint(this.#captureCheckpoint());
  }

  /**
   * Returns the reason why a batch cannot be made durable now, if any. While space is low, only a new batch, whose
   * outcome is `not-written`, is refused. A batch that has already been appended is still written.
   */
  problem(outcome: Outcome): MetaqError | undefined {
    if (this.#failure !== undefined) return storageFailed(this.#failure, outcome);
    if (!this.#retry.isFull && !(outcome === 'not-written' && this.#options.freeSpace.isLow))
      return undefined;
    const message = "The broker's disk is full. Free some space, or lower its retention.";
    return new MetaqError('DISK_FULL', message, { outcome });
  }

  add(batch: AppendedBatch): void {
    this.#next.batches.push(batch);
    this.#next.bytes += batch.bytes.length;
    this.#options.freeSpace.countAppend(batch.log, batch.bytes.length);
    this.#wake();
  }

  /** Calls `done` asynchronously when every batch added so far is durable. After a disk failure it never does. */
  afterSync(done: () => void): void {
    const round = this.#next.batches.length > 0 ? this.#next : this.#current;
    if (round) round.waiters.push(done);
    else if (this.#failure === undefined) queueMicrotask(done);
  }

  /** Resolves when a checkpoint holds the logs as they are now or later, or when the disk has failed. */
  checkpoint(): Promise<void> {
    if (this.#failure !== undefined) return Promise.resolve();
    this.#requested ??= deferred();
    this.#wake();
    return this.#requested.promise;
  }

  /** Resolves to whether a checkpoint was written. It does not wait for a full disk to have space. */
  checkpointUnlessFull(): Promise<boolean> {
    if (this.#retry.isFull) return Promise.resolve(false);
    const { promise, resolve } = deferred<boolean>();
    this.#waitersUnlessFull.add(resolve);
    void this.checkpoint().then(() => resolve(this.#failure === undefined));
    return promise.finally(() => this.#waitersUnlessFull.delete(resolve));
  }

  /** Stops all acknowledgements for good. A failed sync is never retried, since it could succeed without the bytes. */
  fail(error: unknown): void {
    if (this.#failure !== undefined) return;
    this.#failure = messageOf(error);
    this.#retry.giveUp();
    this.#requested?.resolve();
    this.#captured?.resolve();
    this.#options.onFailure(error);
  }

  /** Writes a last checkpoint if the disk allows it. Nothing is lost without one, since the next start recovers. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.#retry.giveUp();
    void this.checkpoint();
    while (this.#running ?? this.#checkpointing) await (this.#running ?? this.#checkpointing);
    clearTimeout(this.#idleTimer);
    await this.#journal.close();
  }

  #wake(): void {
    if (!this.#running && this.#hasWork()) this.#running = this.#run();
  }

  #hasWork(): boolean {
    if (this.#failure !== undefined) return false;
    return this.#next.batches.length > 0 || (this.#requested !== undefined && !this.#checkpointing);
  }

  async #run(): Promise<void> {
    try {
      do {
        // The other requests that the sockets deliver in this turn of the event loop join the round.
        await nextTurn();
        if (this.#checkpointing && (!this.#hasCheckpointed || this.#hasFilled(2))) await this.#checkpointing;
        if (this.#failure === undefined) await this.#commitNext();
      } while (this.#hasWork());
    } catch (error) {
      this.fail(error);
    }
    this.#running = undefined;
  }

  /** Returns whether the journal's current half is used up, or the write cache holds `halves` times as much. */
  #hasFilled(halves: number): boolean {
    const { storage, tuning } = this.#options;
    return this.#journal.usedBytes >= tuning.halfBytes || storage.cache.bytes >= halves * tuning.halfBytes;
  }

  async #commitNext(): Promise<void> {
    const { storage, tuning, onSynced } = this.#options;
    const round = this.#next;
    this.#next = emptyRound();
    this.#current = round;
    this.#bytesSinceCheckpoint += round.bytes;
    const isDue =
      this.#requested || this.#hasFilled(1) || this.#bytesSinceCheckpoint >= tuning.checkpointBytes;
    // At this moment the logs hold this round's batches and no later ones.
    const writeCheckpoint = isDue && !this.#checkpointing ? this.#captureCheckpoint() : undefined;

    const logs = new Set<LocalLog>();
    for (const { log } of round.batches) logs.add(log);
    if (logs.size > 0) {
      // A quick write blocks the thread, so the followers' copies are sent first and are synced in the meantime.
      if (storage.observer.onAppended(logs)) await nextTurn();
      const startMs = performance.now();
      if (this.#failure === undefined) await this.#write(round);
      onSynced?.(performance.now() - startMs);
    }
    if (this.#failure !== undefined) return;
    this.#current = undefined;
    // The batches become visible only after the sync, so a consumer never sees what a power cut could take back.
    for (const batch of round.batches) batch.log.markDurable(batch);
    storage.observer.onDurable(logs);
    for (const waiter of round.waiters) waiter();
    if (logs.size > 0) this.#idleTimer.refresh();
    if (writeCheckpoint) this.#startCheckpoint(writeCheckpoint);
  }

  async #write(round: Round): Promise<void> {
    if (this.#suitsJournal(round) && this.#options.freeSpace.allowsJournal()) {
      try {
        return await this.#journal.write(round.batches, round.bytes);
      } catch (error) {
        if (!isDiskFull(error)) throw error;
      }
    }
    await inParallel(segmentEndsOf(round), FEW_FILES, ([segment, end]) =>
      this.#retry.run(() => segment.flush(end)),
    );
  }

  #suitsJournal(round: Round): boolean {
    const { directBytes } = this.#options.tuning;
    if (round.bytes < directBytes) return true;
    const files = segmentEndsOf(round).size;
    return round.bytes < files * (files <= FEW_FILES ? directBytes : 8 * directBytes);
  }

  /** Frees space for a write that has found the disk full. Resolves to whether it freed any. */
  async #makeRoom(): Promise<boolean> {
    // With no checkpoint in progress, the write is a round's, and the journal cannot change halves before it ends.
    return (
      (!this.#checkpointing && (await this.#journal.emptyOtherHalf())) || this.#options.freeSpace.useReserve()
    );
  }

  #captureCheckpoint(): CheckpointWrite {
    this.#captured = this.#requested;
    this.#requested = undefined;
    this.#bytesSinceCheckpoint = 0;
    return this.#options.checkpointFile.capture(this.#options.logs(), this.#isClosing);
  }

  #startCheckpoint(write: CheckpointWrite): void {
    const { journalFolder } = this.#options.storage;
    this.#checkpointing = write({ cycle: this.#journal.startCycle(), journalFolder }, this.#retry)
      .catch((error) => this.fail(error))
      .then(() => {
        this.#hasCheckpointed = true;
        this.#checkpointing = undefined;
        this.#captured?.resolve();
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

/** Returns the position that the round reaches in each of its segments. */
function segmentEndsOf({ batches }: Round): Map<Segment, number> {
  const ends = new Map<Segment, number>();
  for (const { segment, position, bytes } of batches) ends.set(segment, position + bytes.length);
  return ends;
}
