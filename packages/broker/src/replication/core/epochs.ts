/** The clock's seconds are counted from here. */
const ORIGIN_MS = Date.UTC(2026, 0, 1);
/** A batch holds its epoch in 32 bits. A clock that would use more than half of them is wrong. */
const MAX_CLOCK_EPOCH = 2 ** 31;
/** Replicas whose ids differ by less than this never choose the same epoch. */
const LANES = 8;

/**
 * The epoch in which a replica that has peers asks to lead.
 *
 * Logs are compared by their epochs, so two leaders must never append in the same one. ZooKeeper ensures that until it
 * is restored from a snapshot, which forgets the latest epochs. So a new epoch is also no lower than the clock's seconds,
 * which puts it above the forgotten ones. In case the clock is wrong too, each replica chooses from numbers of its own.
 */
export function nextEpoch(lastEpoch: number, replicaId: number, wallClockMs: number): number {
  const seconds = Math.floor((wallClockMs - ORIGIN_MS) / 1000);
  const lowest = Math.max(lastEpoch + 1, seconds < MAX_CLOCK_EPOCH ? seconds : 0);
  return lowest + ((LANES + (replicaId % LANES) - (lowest % LANES)) % LANES);
}
