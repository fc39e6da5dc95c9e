import type { FollowerLink } from './follower-link.ts';
import { minInSyncOf, type ReplicaSetState } from './replica-set-state.ts';

/**
 * Asks a follower to take over from a leader whose disk is full, or that clients cannot reach.
 *
 * The leader keeps leading until the follower has raised the epoch, so an ignored request does no harm. Only a follower
 * that is free of the same fault is asked, so a fault that all replicas share does not move the leadership.
 */
export class LeaderHandover {
  readonly #state: ReplicaSetState;
  #hadSpaceMs: number;
  #askedMs = Number.NEGATIVE_INFINITY;

  constructor(state: ReplicaSetState) {
    this.#state = state;
    this.#hadSpaceMs = state.nowMs;
  }

  /** `followers` are those that are in sync and answering. `isServing` is false during leader recovery. */
  tick(followers: readonly FollowerLink[], isServing: boolean): void {
    const { nowMs, env, set } = this.#state;
    const { sessionTimeoutMs } = env.settings;
    if (!env.logs.isFull) this.#hadSpaceMs = nowMs;
    if (nowMs - this.#askedMs < sessionTimeoutMs) return;
    const withSpace = followers.filter((link) => !link.wasFullWithin(sessionTimeoutMs / 2));

    // Retention may soon free space, so a serving leader hands over only if the followers can commit without it.
    const needed = isServing ? minInSyncOf(set, env.settings) : 1;
    if (nowMs - this.#hadSpaceMs > sessionTimeoutMs / 2 && withSpace.length >= needed) {
      this.#ask(withSpace, 'The disk is full');
    } else if (isServing) {
      const sought = withSpace.filter(({ isSoughtByClients }) => isSoughtByClients);
      if (sought.length > 0 && !env.hasClients()) this.#ask(sought, 'No client can reach this replica');
    }
  }

  #ask(candidates: readonly FollowerLink[], why: string): void {
    const state = this.#state;
    const { peer } = (candidates.find(({ speed }) => !speed.isSlow) ?? candidates[0]) as FollowerLink;
    this.#askedMs = state.nowMs;
    state.env.warn(`${why}, so ${state.describe([peer])} is asked to take over`);
    state.env.send(peer, { type: 'leaving' });
  }
}
