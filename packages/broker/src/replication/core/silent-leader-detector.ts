import type { StorageId } from './environment.ts';
import type { ReplicaMessage } from './messages.ts';
import { minInSyncOf, type ReplicaSetState } from './replica-set-state.ts';

/**
 * Detects a leader that keeps its ZooKeeper session but is cut off from its followers. Followers that have not heard
 * from it for a session timeout tell each other so. One takes over only if they number at least `minInSync`, or else a
 * broken network would keep moving the leadership.
 */
export class SilentLeaderDetector {
  readonly #state: ReplicaSetState;
  /** When each peer last said that it does not hear from the leader of this epoch. */
  readonly #toldMs = new Map<StorageId, number>();
  #epoch = 0;
  #epochSinceMs = 0;

  constructor(state: ReplicaSetState) {
    this.#state = state;
  }

  get shouldReplaceLeader(): boolean {
    if (!this.#isSilentHere) return false;
    const { nowMs, set, env } = this.#state;
    const recent = [...this.#toldMs.values()].filter(
      (toldMs) => nowMs - toldMs < env.settings.sessionTimeoutMs / 4,
    );
    return 1 + recent.length >= minInSyncOf(set, env.settings);
  }

  tick(): void {
    const { nowMs, set, peers, env } = this.#state;
    if (set.epoch !== this.#epoch) {
      this.#epoch = set.epoch;
      this.#epochSinceMs = nowMs;
      this.#toldMs.clear();
    }
    if (!this.#isSilentHere) return;
    for (const peer of peers) if (peer !== set.leader) env.send(peer, { type: 'orphaned', epoch: set.epoch });
  }

  onLeaderSilent(from: StorageId, { epoch }: ReplicaMessage<'orphaned'>): void {
    if (epoch === this.#epoch) this.#toldMs.set(from, this.#state.nowMs);
  }

  get #isSilentHere(): boolean {
    const state = this.#state;
    const { storageId, sessionTimeoutMs } = state.env.settings;
    const { leader, epoch } = state.set;
    if (leader === storageId || epoch !== this.#epoch || state.nodeOwner !== 'another') return false;
    return state.nowMs - Math.max(this.#epochSinceMs, state.heardMs(leader) ?? 0) > sessionTimeoutMs;
  }
}
