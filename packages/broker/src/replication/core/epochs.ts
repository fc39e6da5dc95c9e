/** An epoch that is taken from the clock counts the seconds since this time. */
const ORIGIN_MS = Date.UTC(2026, 0, 1);
/** A batch stores its epoch in 32 bits. A clock that would use more than half of that range is ignored as wrong. */
const MAX_CLOCK_EPOCH = 2 ** 31;
/** Replicas whose ids differ by less than this never choose the same epoch. */
const EPOCH_STRIDE = 8;

/**
 * Chooses the leader epoch for a replica that has peers.
 *
 * Logs are compared by their epochs, so two leaders must never append in the same one. ZooKeeper ensures that, unless a
 * restore makes it forget the latest epochs. So a new epoch is also at least the clock's seconds, which puts it above
 * the forgotten ones. In case the clock is wrong too, the epoch equals the replica's id modulo `EPOCH_STRIDE`.
 */
export function nextEpoch(lastEpoch: number, replicaId: number, wallClockMs: number): number {
  const seconds = Math.floor((wallClockMs - ORIGIN_MS) / 1000);
  const lowest = Math.max(lastEpoch + 1, seconds < MAX_CLOCK_EPOCH ? seconds : 0);
  return lowest + ((EPOCH_STRIDE + (replicaId % EPOCH_STRIDE) - (lowest % EPOCH_STRIDE)) % EPOCH_STRIDE);
}
