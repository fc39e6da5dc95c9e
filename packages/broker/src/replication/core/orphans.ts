import type { Orphaned } from './messages.ts';
import { minInSyncOf, type SetState } from './set-state.ts';
import type { ReplicaName } from './world.ts';

/**
 * The replicas that have not heard from their leader for a session timeout, though it keeps its node. They tell
 * each other so. One may take over only if they are enough to commit, or a broken network would just pass the
 * lead around.
 */
export class Orphans {
  readonly #state: SetState;
  /** When each of the others last said that it is one, in this epoch. */
  readonly #toldMs = new Map<ReplicaName, number>();
  #epoch = 0;
  #epochSinceMs = 0;

  constructor(state: SetState) {
    this.#state = state;
  }

  get areEnough(): boolean {
    if (!this.#includeThisReplica) return false;
    const { nowMs, set, world } = this.#state;
    const recent = [...this.#toldMs.values()].filter(
      (toldMs) => nowMs - toldMs < world.settings.sessionTimeoutMs / 4,
    );
    return 1 + recent.length >= minInSyncOf(set, world.settings);
  }

  tick(): void {
    const { nowMs, set, peers, world } = this.#state;
    if (set.epoch !== this.#epoch) {
      this.#epoch = set.epoch;
      this.#epochSinceMs = nowMs;
      this.#toldMs.clear();
    }
    if (!this.#includeThisReplica) return;
    for (const peer of peers)
      if (peer !== set.leader) world.send(peer, { type: 'orphaned', epoch: set.epoch });
  }

  onOrphaned(from: ReplicaName, { epoch }: Orphaned): void {
    if (epoch === this.#epoch) this.#toldMs.set(from, this.#state.nowMs);
  }

  get #includeThisReplica(): boolean {
    const state = this.#state;
    const { name, sessionTimeoutMs } = state.world.settings;
    const { leader, epoch } = state.set;
    if (leader === name || epoch !== this.#epoch || state.holder !== 'another') return false;
    return state.nowMs - Math.max(this.#epochSinceMs, state.heardMs(leader) ?? 0) > sessionTimeoutMs;
  }
}
