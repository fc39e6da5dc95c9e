import { inspect } from 'node:util';
import { performance } from '@metaq/common/async';
import type { HealthProblem } from '@metaq/common/client';
import { type Logger, MetaqError } from '@metaq/common/protocol';
import { describeFailure } from '../events.ts';
import { Loop } from '../retrying-task.ts';
import { describePlace, placeOf } from '../topic-partition.ts';
import type { OffsetStore } from './offset-store.ts';
import type { Claim } from './ownership.ts';

export interface StoreHost {
  store: OffsetStore;
  group: string;
  logger: Logger;
  /** Where a partition begins when the store has no offset for it. Unknown while its broker does not answer. */
  startOf(claim: Claim): number | undefined;
  /** Whether what the store gave belongs to a deleted topic of the same name. */
  isStale(claim: Claim, storedOffset: number | undefined): Promise<boolean>;
  /** The claim's finished offset is now the store's, so it may be read. */
  onOpen(claim: Claim): void;
}

/** Nothing waits longer for a commit. After half of it, the call shows in `health()`. */
export const SLOW_STORE_MS = 5000;

/** One claim's dealings with the offset store: a call at a time, first `claim` until it succeeds and then commits. */
export class StoredClaim {
  readonly #claim: Claim;
  readonly #host: StoreHost;
  readonly #loop: Loop;
  /** Absent until the store has been claimed. */
  #storedOffset: number | undefined;
  #callingSinceMs: number | undefined;
  #isClosed = false;

  constructor(claim: Claim, host: StoreHost) {
    this.#claim = claim;
    this.#host = host;
    this.#loop = new Loop(() => (this.isOpen ? this.#commit() : this.#open()), host.logger);
  }

  get isOpen(): boolean {
    return this.#storedOffset !== undefined;
  }

  get isBehind(): boolean {
    const { store } = this.#host;
    return this.isOpen && store.commit !== undefined && this.#storedOffset !== this.#claim.finishedOffset;
  }

  /** Resolves after the next call that is due, however that went. */
  sync(): Promise<void> {
    return this.#loop.wake();
  }

  problems(): HealthProblem[] {
    const isSlow = performance.now() - (this.#callingSinceMs ?? Number.POSITIVE_INFINITY) > SLOW_STORE_MS / 2;
    const problems = isSlow ? [{ reason: 'The offset store has not answered.' }] : this.#loop.problems();
    return problems.map(({ reason }) => ({ ...placeOf(this.#claim), reason }));
  }

  close(): void {
    this.#isClosed = true;
    this.#loop.stop();
  }

  async #open(): Promise<void> {
    const claim = this.#claim;
    const { store, group } = this.#host;
    const offset = await this.#call('claim', async () => {
      const stored = await store.claim(group, claim.topic, claim.partition, claim.epoch);
      if (stored === undefined || (Number.isSafeInteger(stored) && stored >= 0)) return stored;
      throw new Error(`it gave ${inspect(stored)}, which is neither a whole number nor undefined.`);
    });
    const isStale = !this.#isClosed && (await this.#host.isStale(claim, offset));
    if (this.#isClosed) return;
    // In place of a stale offset, the claim keeps the one from ZooKeeper, which was deleted along with the topic.
    const start = isStale ? claim.finishedOffset : (offset ?? this.#host.startOf(claim));
    if (start === undefined) {
      throw new MetaqError('BROKER_UNAVAILABLE', `The start of ${describePlace(claim)} is not known yet.`);
    }
    claim.finishedOffset = start;
    this.#storedOffset = offset ?? start;
    this.#host.onOpen(claim);
  }

  async #commit(): Promise<void> {
    if (!this.isBehind) return;
    const { store, group } = this.#host;
    const { topic, partition, epoch, finishedOffset } = this.#claim;
    await this.#call('commit', async () => store.commit?.(group, topic, partition, epoch, finishedOffset));
    this.#storedOffset = finishedOffset;
  }

  async #call<T>(verb: string, call: () => Promise<T>): Promise<T> {
    this.#callingSinceMs = performance.now();
    try {
      return await call();
    } catch (cause) {
      const text = `The offset store failed to ${verb} ${describePlace(this.#claim)}: ${describeFailure(cause)}`;
      throw new MetaqError('OFFSET_STORE_FAILED', text, { cause });
    } finally {
      this.#callingSinceMs = undefined;
    }
  }
}
