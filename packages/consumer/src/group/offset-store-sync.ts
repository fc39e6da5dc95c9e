import { waitAtMost } from '@metaq/common/async';
import type { HealthProblem } from '@metaq/common/client';
import type { Claim } from '../partition/claim.ts';
import { describePartition, topicPartitionOf } from '../topic-partition.ts';
import {
  ExternalOffsetStoreCommitter,
  type OffsetStoreContext,
  SLOW_STORE_MS,
} from './offset-store-committer.ts';

/** A partition whose `claim` in the store takes longer than this opens later, and holds up no other partition. */
const OPEN_TIMEOUT_MS = 1000;

/**
 * Keeps the progress of a consumer's claims in the application's offset store. ZooKeeper still decides who owns a
 * partition and numbers the epochs, and the offsets that are committed there are a copy.
 */
export class ExternalOffsetStoreSync {
  readonly #context: OffsetStoreContext;
  readonly #claims = new Map<Claim, ExternalOffsetStoreCommitter>();
  #openings: Promise<void>[] = [];

  constructor(context: OffsetStoreContext) {
    this.#context = context;
  }

  /** Claims that ZooKeeper has granted and no reader has yet. */
  get unopened(): Claim[] {
    return [...this.#claims].flatMap(([claim, stored]) => (stored.isOpen ? [] : [claim]));
  }

  add(claims: readonly Claim[]): void {
    for (const claim of claims) {
      const stored = new ExternalOffsetStoreCommitter(claim, this.#context);
      this.#claims.set(claim, stored);
      this.#openings.push(stored.sync());
    }
  }

  /** Waits a short time for the store to open the claims that were added since the last call. */
  opened(): Promise<unknown> {
    return waitAtMost(OPEN_TIMEOUT_MS, Promise.all(this.#openings.splice(0)), { ref: false });
  }

  commitSoon(): void {
    for (const stored of this.#claims.values()) if (stored.isBehind) void stored.sync();
  }

  /** Commits to the store. Resolves to the reason why some finished work was not stored, if any was not. */
  async commit(claims: Iterable<Claim> = this.#claims.keys()): Promise<string | undefined> {
    const behind = [...claims]
      .flatMap((claim) => this.#claims.get(claim) ?? [])
      .filter(({ isBehind }) => isBehind);
    await waitAtMost(SLOW_STORE_MS, Promise.all(behind.map((stored) => stored.sync())), { ref: false });
    return behind.flatMap((stored) => stored.problems())[0]?.reason;
  }

  /** A store that fails cannot hold a handover up for long: the next owner repeats the work. */
  async release(claims: readonly Claim[]): Promise<void> {
    this.forget(claims.filter((claim) => !this.#claims.get(claim)?.isOpen));
    await this.commit(claims);
    for (const claim of claims.filter((claim) => this.#claims.get(claim)?.isBehind)) {
      const text = `The offset store did not take the last finished work of ${describePartition(claim)}, which will be delivered again.`;
      this.#context.logger.warn(topicPartitionOf(claim), text);
    }
    this.forget(claims);
  }

  /** Makes no more calls to the store for these claims. */
  forget(claims: Iterable<Claim> = this.#claims.keys()): void {
    for (const claim of claims) {
      this.#claims.get(claim)?.close();
      this.#claims.delete(claim);
    }
  }

  problems(): HealthProblem[] {
    return [...this.#claims.values()].flatMap((stored) => stored.problems());
  }
}
