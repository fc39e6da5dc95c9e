import { inspect } from 'node:util';
import { performance } from '@metaq/common/async';
import type { HealthProblem } from '@metaq/common/client';
import { type Logger, MetaqError } from '@metaq/common/protocol';
import { describeFailure } from '../events.ts';
import type { Claim } from '../partition/claim.ts';
import { RetryingTask } from '../retrying-task.ts';
import { describePartition, topicPartitionOf } from '../topic-partition.ts';
import type { OffsetStore } from './offset-store.ts';

export interface OffsetStoreContext {
  store: OffsetStore;
  group: string;
  logger: Logger;
  /** Returns where a partition begins if the store has no offset for it, or nothing while its broker does not answer. */
  startOf(claim: Claim): number | undefined;
  /** Whether the store's offset belongs to a deleted topic of the same name. */
  isStale(claim: Claim, storedOffset: number | undefined): Promise<boolean>;
  /** The claim's progress now starts at the store's offset, so the partition may be read. */
  onOpen(claim: Claim): void;
}

/** A commit to the offset store is awaited for this long at most. After half of that, it shows in `health()`. */
export const SLOW_STORE_MS = 5000;

/**
 * Makes the offset store's calls for one claimed partition, one at a time: `claim` until it succeeds, and then commits.
 */
export class ExternalOffsetStoreCommitter {
  readonly #claim: Claim;
  readonly #context: OffsetStoreContext;
  readonly #task: RetryingTask;
  /** The offset that the store holds. It is absent until the store's `claim` has succeeded. */
  #storedOffset: number | undefined;
  #callingSinceMs: number | undefined;
  #isClosed = false;

  constructor(claim: Claim, context: OffsetStoreContext) {
    this.#claim = claim;
    this.#context = context;
    this.#task = new RetryingTask(() => (this.isOpen ? this.#commit() : this.#open()), context.logger);
  }

  get isOpen(): boolean {
    return this.#storedOffset !== undefined;
  }

  get isBehind(): boolean {
    if (!this.isOpen || this.#context.store.commit === undefined) return false;
    // A commit that is under way may be about to overwrite the offset to which a seek has returned.
    return this.#callingSinceMs !== undefined || this.#storedOffset !== this.#claim.progress.finishedOffset;
  }

  /** Makes the call that is due, and resolves after it whether it succeeded or not. */
  sync(): Promise<void> {
    return this.#task.run();
  }

  problems(): HealthProblem[] {
    const isSlow = performance.now() - (this.#callingSinceMs ?? Number.POSITIVE_INFINITY) > SLOW_STORE_MS / 2;
    const problems = isSlow ? [{ reason: 'The offset store has not answered.' }] : this.#task.problems();
    return problems.map(({ reason }) => ({ ...topicPartitionOf(this.#claim), reason }));
  }

  close(): void {
    this.#isClosed = true;
    this.#task.stop();
  }

  async #open(): Promise<void> {
    const claim = this.#claim;
    const { store, group } = this.#context;
    const offset = await this.#call('claim', async () => {
      const stored = await store.claim(group, claim.topic, claim.partition, claim.epoch);
      if (stored === undefined || (Number.isSafeInteger(stored) && stored >= 0)) return stored;
      throw new Error(`it gave ${inspect(stored)}, which is neither a whole number nor undefined.`);
    });
    const isStale = !this.#isClosed && (await this.#context.isStale(claim, offset));
    if (this.#isClosed) return;
    // The offset from ZooKeeper replaces a stale one. It cannot be stale itself, since it is deleted along with the
    // topic.
    const start = isStale ? claim.progress.finishedOffset : (offset ?? this.#context.startOf(claim));
    if (start === undefined) {
      throw new MetaqError(
        'BROKER_UNAVAILABLE',
        `The start of ${describePartition(claim)} is not known yet.`,
      );
    }
    claim.progress.seek(start);
    this.#storedOffset = offset ?? start;
    this.#context.onOpen(claim);
  }

  async #commit(): Promise<void> {
    if (!this.isBehind) return;
    const { store, group } = this.#context;
    const { topic, partition, epoch, progress } = this.#claim;
    const { finishedOffset } = progress;
    await this.#call('commit', async () => store.commit?.(group, topic, partition, epoch, finishedOffset));
    this.#storedOffset = finishedOffset;
  }

  async #call<T>(verb: string, call: () => Promise<T>): Promise<T> {
    this.#callingSinceMs = performance.now();
    try {
      return await call();
    } catch (cause) {
      const text = `The offset store failed to ${verb} ${describePartition(this.#claim)}: ${describeFailure(cause)}`;
      throw new MetaqError('OFFSET_STORE_FAILED', text, { cause });
    } finally {
      this.#callingSinceMs = undefined;
    }
  }
}
