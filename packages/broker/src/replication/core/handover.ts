import type { Feed } from './feed.ts';
import { minInSyncOf, type SetState } from './set-state.ts';

/**
 * Asks a follower to take over from a leader that cannot serve: its disk is full, or clients cannot reach it.
 *
 * The leader goes on leading until the follower has raised the epoch, so a request that comes to nothing costs nothing.
 * It asks only a follower that has shown that it lacks the same fault, so a fault that all share moves nothing.
 */
export class Handover {
  readonly #state: SetState;
  #hadSpaceMs: number;
  #askedMs = Number.NEGATIVE_INFINITY;

  constructor(state: SetState) {
    this.#state = state;
    this.#hadSpaceMs = state.nowMs;
  }

  /** `followers` are those that are in sync and answering. `isServing` is false while the leader is still gathering. */
  tick(followers: readonly Feed[], isServing: boolean): void {
    const { nowMs, world, set } = this.#state;
    const { sessionTimeoutMs } = world.settings;
    if (!world.logs.isFull) this.#hadSpaceMs = nowMs;
    if (nowMs - this.#askedMs < sessionTimeoutMs) return;
    const withSpace = followers.filter(({ fullMs }) => nowMs - fullMs > sessionTimeoutMs / 2);

    // Retention may free space in a moment. A leader that serves reads yields only to replicas that can commit without it.
    const needed = isServing ? minInSyncOf(set, world.settings) : 1;
    if (nowMs - this.#hadSpaceMs > sessionTimeoutMs / 2 && withSpace.length >= needed) {
      this.#ask(withSpace, 'The disk is full');
    } else if (isServing) {
      const sought = withSpace.filter(({ isSoughtByClients }) => isSoughtByClients);
      if (sought.length > 0 && !world.hasClients()) this.#ask(sought, 'No client can reach this replica');
    }
  }

  #ask(candidates: readonly Feed[], why: string): void {
    const state = this.#state;
    const { peer } = (candidates.find(({ pace }) => !pace.isSlow) ?? candidates[0]) as Feed;
    this.#askedMs = state.nowMs;
    state.world.warn(`${why}, so ${state.describe([peer])} is asked to take over`);
    state.world.send(peer, { type: 'leaving' });
  }
}
