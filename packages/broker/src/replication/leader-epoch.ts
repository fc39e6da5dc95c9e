import { MetaqError, type Outcome } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { OpenStore } from '../log/open-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { Replica } from './core/replica.ts';

export interface BatchLocation {
  readonly log: PartitionLog;
  readonly baseOffset: number;
}

interface Waiter {
  places: readonly BatchLocation[];
  done(problem?: MetaqError): void;
}

/** One spell of leading, from when the broker may serve until it may not. Every new batch goes in through it. */
export class LeaderEpoch {
  readonly epoch: number;
  readonly #brokerId: number;
  readonly #store: OpenStore;
  readonly #replica: Replica;
  readonly #ending = new AbortController();
  #waiters: Waiter[] = [];
  #isDraining = false;
  #hasEnded = false;

  constructor(brokerId: number, epoch: number, store: OpenStore, replica: Replica) {
    this.#brokerId = brokerId;
    this.epoch = epoch;
    this.#store = store;
    this.#replica = replica;
  }

  /** Aborts when the leader epoch ends. Logs and whatever was learned from them must then be let go of. */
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

  /**
   * Copies a checked batch to the end of `log`, and gives its base offset. It throws if it has written nothing.
   * A batch that moves messages which were accepted earlier may use the disk space that is kept for that.
   */
  append(log: PartitionLog, batch: Batch, isAccepted = false): number {
    const outcome = isAccepted ? 'unknown' : 'not-written';
    const problem = this.#isDraining ? this.#notLeader('not-written') : this.#problem(outcome);
    if (problem) throw problem;
    // As if it had come just before its topic was deleted.
    if (log.isDiscarded) return log.endOffset;
    log.producers.checkSequence(batch);
    const baseOffset = log.endOffset;
    this.#store.append(log, batch, this.epoch);
    return baseOffset;
  }

  /**
   * Calls back once the batches at these places are committed, or with a problem once that is in doubt. They
   * then stay in the log, and a retry learns what became of them.
   */
  afterCommit(places: readonly BatchLocation[], done: Waiter['done']): void {
    const isDone = places.every(isCommitted);
    const problem = isDone ? undefined : this.#problem('unknown');
    if (isDone || problem) done(problem);
    else this.#waiters.push({ places, done });
  }

  /** Answers the waiters that can be answered now. */
  review(): void {
    if (this.#waiters.length === 0) return;
    const problem = this.#problem('unknown');
    // They are committed much in the order in which they came, so the first that is not ends the search.
    const waiting = problem ? -1 : this.#waiters.findIndex(({ places }) => !places.every(isCommitted));
    if (waiting === 0) return;
    for (const { places, done } of this.#waiters.splice(0, waiting < 0 ? this.#waiters.length : waiting)) {
      done(problem && !places.every(isCommitted) ? problem : undefined);
    }
  }

  /** Refuses new batches, and resolves when those that it has accepted have their answers. */
  drain(): Promise<void> {
    this.#isDraining = true;
    return new Promise((done) => {
      if (this.#waiters.length > 0) this.#waiters.push({ places: [], done: () => done() });
      else done();
    });
  }

  end(): void {
    this.#hasEnded = true;
    // First: those who hear of the end tell clients that whatever is still unanswered did nothing.
    this.review();
    this.#ending.abort();
  }

  #problem(outcome: Outcome): MetaqError | undefined {
    const failure = this.#store.problem(outcome);
    if (failure) return failure;
    if (this.#hasEnded) return this.#notLeader(outcome);
    const { stall } = this.#replica;
    if (stall === undefined && !this.#replica.needsFullFollower) return undefined;
    const refusal = `Broker ${this.#brokerId} takes no messages`;
    // The follower's last space is for releases, without which nothing that is staged could be deleted there.
    if (outcome === 'not-written' && this.#replica.needsFullFollower)
      return new MetaqError('DISK_FULL', `${refusal}: the disk of a replica that it needs is full.`, {
        outcome,
      });
    if (stall === undefined) return undefined;
    return new MetaqError('NOT_ENOUGH_REPLICAS', `${refusal}: ${stall}.`, { outcome });
  }

  #notLeader(outcome: Outcome): MetaqError {
    return new MetaqError('NOT_LEADER', `This replica of broker ${this.#brokerId} has stopped leading.`, {
      outcome,
    });
  }
}

function isCommitted({ log, baseOffset }: BatchLocation): boolean {
  return baseOffset < log.highWatermark;
}
