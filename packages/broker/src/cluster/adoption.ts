/** A registry that was lost took along the record of who was in sync. The first replica to adopt a new one is believed. */
import type { OpenStore } from '../log/open-store.ts';

/** More elections than any replica misses. */
const EPOCHS_PER_ADOPTION = 100_000;

export function lastEpochIn(store: OpenStore): number {
  return store.logs.reduce((highest, log) => Math.max(highest, log.epochs.at(-1)?.[0] ?? 0), 0);
}

/** Where a new set's epochs begin. Logs are compared by epoch, so none may be one that another replica has used. */
export function firstEpochFor(store: OpenStore): number {
  const last = lastEpochIn(store);
  return last === 0 ? 0 : last + EPOCHS_PER_ADOPTION;
}
