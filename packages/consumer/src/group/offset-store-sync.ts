import { sleep } from '@metaq/common/async';
import type { HealthProblem } from '@metaq/common/client';
import { describePlace, placeOf } from '../topic-partition.ts';
import { SLOW_STORE_MS, StoredClaim, type StoreHost } from './offset-store-claim.ts';
import type { Claim } from './ownership.ts';

/** A claim that takes longer opens by itself later, and holds up no other partition. */
const OPENING_PATIENCE_MS = 1000;

/**
 * Stands between the ledger and the readers when offsets are kept in a store. ZooKeeper still decides who owns a
 * partition and numbers the epochs, and what the ledger commits there is a copy.
 */
export class StoredOffsets {
  readonly #host: StoreHost;
  readonly #claims = new Map<Claim, StoredClaim>();
  #openings: Promise<void>[] = [];

  constructor(host: StoreHost) {
    this.#host = host;
  }

  /** Claims that ZooKeeper has granted and no reader has yet. */
  get unopened(): Claim[] {
    return [...this.#claims].flatMap(([claim, stored]) => (stored.isOpen ? [] : [claim]));
  }

  add(claims: readonly Claim[]): void {
    for (const claim of claims) {
      const stored = new StoredClaim(claim, this.#host);
      this.#claims.set(claim, stored);
      this.#openings.push(stored.sync());
    }
  }

  /** Waits a little for the claims that were added since the last call. */
  opened(): Promise<void> {
    return within(OPENING_PATIENCE_MS, this.#openings.splice(0));
  }

  commitSoon(): void {
    for (const stored of this.#claims.values()) if (stored.isBehind) void stored.sync();
  }

  /** Resolves to why some finished work was not stored, if any was not. */
  async commit(claims: Iterable<Claim> = this.#claims.keys()): Promise<string | undefined> {
    const behind = [...claims]
      .flatMap((claim) => this.#claims.get(claim) ?? [])
      .filter(({ isBehind }) => isBehind);
    await within(
      SLOW_STORE_MS,
      behind.map((stored) => stored.sync()),
    );
    return behind.flatMap((stored) => stored.problems())[0]?.reason;
  }

  /** A store that fails cannot hold a handover up for long: the next owner repeats the work. */
  async release(claims: readonly Claim[]): Promise<void> {
    this.forget(claims.filter((claim) => !this.#claims.get(claim)?.isOpen));
    await this.commit(claims);
    for (const claim of claims.filter((claim) => this.#claims.get(claim)?.isBehind)) {
      const text = `The offset store did not take the last finished work of ${describePlace(claim)}, which will be delivered again.`;
      this.#host.logger.warn(placeOf(claim), text);
    }
    this.forget(claims);
  }

  /** The store hears no more of these. */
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

async function within(patienceMs: number, calls: unknown[]): Promise<void> {
  if (calls.length > 0) await Promise.race([Promise.all(calls), sleep(patienceMs, { ref: false })]);
}
