import { MetaqError, type Outcome } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { OpenLogStore } from '../log/open-log-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { DiskRoom } from './core/messages.ts';
import type { Replica } from './core/replica.ts';

export interface BatchLocation {
  readonly log: PartitionLog;
  readonly baseOffset: number;
}

interface CommitWaiter {
  locations: readonly BatchLocation[];
  /** The bytes that were appended since the previous waiter. */
  bytes: number;
  done(problem?: MetaqError): void;
}

/**
 * The broker's right to append during one leader epoch. Every new batch goes in through it, and it owns the callbacks
 * that wait for batches to be committed. Once the replica has stopped leading, it refuses every append.
 */
export class LeaderEpoch {
  readonly epoch: number;
  readonly #brokerId: number;
  readonly #store: OpenLogStore;
  readonly #replica: Replica;
  readonly #ending = new AbortController();
  #waiters: CommitWaiter[] = [];
  /** Each of these settles a call of `confirm`, if it can. */
  readonly #confirmations = new Set<() => void>();
  /** The bytes that have been appended since the last waiter was added. */
  #unawaitedBytes = 0;
  /** The sum of the waiters' bytes. The room that followers have reported does not allow for them yet. */
  #awaitedBytes = 0;
  #isFinishing = false;
  #hasEnded = false;

  constructor(brokerId: number, epoch: number, store: OpenLogStore, replica: Replica) {
    this.#brokerId = brokerId;
    this.epoch = epoch;
    this.#store = store;
    this.#replica = replica;
  }

  /** Aborts when the epoch ends. The logs may then be truncated, so any state derived from them must be dropped. */
  get signal(): AbortSignal {
    return this.#ending.signal;
  }

  /** Whether nothing can be committed until another replica is back. */
  get isShortOfReplicas(): boolean {
    return this.#replica.stall !== undefined;
  }

  /** Whether producers are refused because this disk is full, or that of a follower that commits depend on. */
  get isShortOfSpace(): boolean {
    return this.#problem('not-written')?.code === 'DISK_FULL';
  }

  /** The room on this disk, or on that of a follower that commits depend on, whichever is less. */
  get room(): DiskRoom {
    const own = this.#store.freeSpace;
    const { availableBytes, spareBytes } = this.#followerRoom ?? own;
    return {
      availableBytes: Math.min(own.availableBytes, availableBytes),
      spareBytes: Math.min(own.spareBytes, spareBytes),
    };
  }

  /**
   * Appends a validated batch to `log`, and returns its base offset. If it throws, nothing was written. `isAccepted`
   * marks a batch that moves messages which were acknowledged earlier, and may use the disk space reserved for that.
   */
  append(log: PartitionLog, batch: Batch, isAccepted = false): number {
    const outcome = isAccepted ? 'unknown' : 'not-written';
    const problem = this.#isFinishing ? this.#notLeader('not-written') : this.#problem(outcome);
    if (problem) throw problem;
    // The batch is dropped, as if it had arrived just before its topic was deleted.
    if (log.isDiscarded) return log.endOffset;
    log.producers.checkSequence(batch);
    const baseOffset = log.endOffset;
    this.#store.append(log, batch, this.epoch);
    this.#unawaitedBytes += batch.bytes.length;
    return baseOffset;
  }

  /**
   * Calls back once these batches are committed, or with an error once their commit is in doubt. In that case they stay
   * in the log, and the producer's retry finds out whether they were committed.
   */
  afterCommit(locations: readonly BatchLocation[], done: CommitWaiter['done']): void {
    const isDone = locations.every(isCommitted);
    const problem = isDone ? undefined : this.#problem('unknown');
    if (isDone || problem) done(problem);
    else this.#addWaiter(locations, done);
  }

  /** Resolves once the in-sync followers have stored the current catalog of topics, and still follow this leader. */
  confirm(): Promise<void> {
    const isConfirmed = this.#replica.confirmation();
    return new Promise((resolve, reject) => {
      const settle = (): void => {
        const problem = this.#leadershipProblem('unknown');
        if (problem) reject(problem);
        else if (isConfirmed?.()) resolve();
        else return;
        this.#confirmations.delete(settle);
      };
      this.#confirmations.add(settle);
      settle();
    });
  }

  /** Calls back the waiters whose batches are committed, and all of them if commits cannot go on. */
  answerWaiters(): void {
    if (this.#confirmations.size > 0) for (const settle of this.#confirmations) settle();
    if (this.#waiters.length === 0) return;
    const problem = this.#problem('unknown');
    // Batches are committed roughly in the order of their arrival, so the search stops at the first uncommitted one.
    const waiting = problem ? -1 : this.#waiters.findIndex(({ locations }) => !locations.every(isCommitted));
    if (waiting === 0) return;
    const answered = this.#waiters.splice(0, waiting < 0 ? this.#waiters.length : waiting);
    for (const { locations, bytes, done } of answered) {
      this.#awaitedBytes -= bytes;
      done(problem && !locations.every(isCommitted) ? problem : undefined);
    }
  }

  /** Refuses new batches, and resolves when every accepted batch has been answered. */
  finishAppends(): Promise<void> {
    this.#isFinishing = true;
    return new Promise((done) => {
      if (this.#waiters.length > 0) this.#addWaiter([], () => done());
      else done();
    });
  }

  end(): void {
    this.#hasEnded = true;
    // The waiters are answered first, because the abort tells clients that their unanswered requests had no effect.
    this.answerWaiters();
    this.#ending.abort();
  }

  #addWaiter(locations: readonly BatchLocation[], done: CommitWaiter['done']): void {
    this.#waiters.push({ locations, bytes: this.#unawaitedBytes, done });
    this.#awaitedBytes += this.#unawaitedBytes;
    this.#unawaitedBytes = 0;
  }

  /** Batches that are still on their way to the follower count as they will in its `DiskSpaceGuard`. */
  get #followerRoom(): DiskRoom | undefined {
    const room = this.#replica.followerRoom;
    const bytes = this.#awaitedBytes;
    return room && { availableBytes: room.availableBytes - bytes, spareBytes: room.spareBytes - 2 * bytes };
  }

  #problem(outcome: Outcome): MetaqError | undefined {
    const failure = this.#store.problem(outcome);
    if (failure) return failure;
    const isFollowerFull = this.#replica.needsFullFollower || (this.#followerRoom?.spareBytes ?? 0) < 0;
    // A follower's last space is kept for releasing staged messages, or it could never delete its staging logs.
    if (outcome === 'not-written' && isFollowerFull && !this.#hasEnded)
      return this.#refusal('DISK_FULL', 'the disk of a replica that it needs is full', outcome);
    return this.#leadershipProblem(outcome);
  }

  #leadershipProblem(outcome: Outcome): MetaqError | undefined {
    if (this.#hasEnded) return this.#notLeader(outcome);
    const { stall } = this.#replica;
    return stall === undefined ? undefined : this.#refusal('NOT_ENOUGH_REPLICAS', stall, outcome);
  }

  #refusal(code: MetaqError['code'], reason: string, outcome: Outcome): MetaqError {
    return new MetaqError(code, `Broker ${this.#brokerId} takes no messages: ${reason}.`, { outcome });
  }

  #notLeader(outcome: Outcome): MetaqError {
    const message = `This replica of broker ${this.#brokerId} has stopped leading.`;
    return new MetaqError('NOT_LEADER', message, { outcome });
  }
}

function isCommitted({ log, baseOffset }: BatchLocation): boolean {
  return baseOffset < log.highWatermark;
}
