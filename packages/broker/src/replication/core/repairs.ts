import { commonEnd, holds } from './history.ts';
import type { Batches } from './messages.ts';
import type { SetState } from './set-state.ts';
import type { Hole, ReplicaLog, ReplicaName } from './world.ts';

interface Request {
  id: string;
  log: ReplicaLog;
  hole: Hole;
  peer: ReplicaName;
  sentMs: number;
}

const TIMEOUT_MS = 500;
/** What a replica lacked it may have since got, by a repair of its own. */
const RECHECK_MS = 10_000;

/** Fills this replica's holes from the others, whatever its role. A hole is lost only when all of them lack it. */
export class Repairs {
  readonly #state: SetState;
  readonly #damaged = new Set<ReplicaLog>();
  /** When each replica said that it lacks a hole's batches. */
  readonly #lacking = new WeakMap<Hole, Map<ReplicaName, number>>();
  #request: Request | undefined;
  #isPatching = false;
  #turn = 0;

  constructor(state: SetState) {
    this.#state = state;
    for (const log of state.world.logs.all()) this.onDamage(log);
  }

  onDamage(log: ReplicaLog): void {
    if (log.holes.length > 0) this.#damaged.add(log);
  }

  /** Whether one of `peers` has yet to be asked for one of the holes. */
  mayGainFrom(peers: readonly ReplicaName[]): boolean {
    return this.#holes().some(
      ({ hole }) => !hole.isLost && peers.some((peer) => !this.#lacking.get(hole)?.has(peer)),
    );
  }

  step(): void {
    if (this.#damaged.size === 0 || this.#isPatching) return;
    const state = this.#state;
    if (this.#request && state.nowMs - this.#request.sentMs < TIMEOUT_MS) return;

    const questions = this.#holes().flatMap(({ log, hole }) => {
      const lacking = this.#lacking.get(hole);
      const mayHave = (peer: ReplicaName): boolean =>
        !lacking?.has(peer) && !(state.world.settings.acceptsLoss && state.isGone(peer));
      hole.isLost ||= !state.peers.some(mayHave);
      const isDue = (peer: ReplicaName): boolean =>
        state.nowMs - (lacking?.get(peer) ?? -RECHECK_MS) >= RECHECK_MS;
      return state.peers.filter(isDue).map((peer) => ({ log, hole, peer }));
    });
    const answerable = questions.filter(({ peer }) => !state.isGone(peer));
    const choices = answerable.length > 0 ? answerable : questions;
    const question = choices[this.#turn++ % choices.length];
    this.#request = question && { ...question, id: state.newId(), sentMs: state.nowMs };
    if (!this.#request) return;
    const { id, peer, log, hole } = this.#request;
    state.world.send(peer, { type: 'read', id, wanted: [[log.key, hole.fromOffset]] });
  }

  onBatches({ id, chunks, logs }: Batches): void {
    if (id !== this.#request?.id) return;
    const { log, hole, peer } = this.#request;
    this.#request = undefined;
    const [summary] = logs;
    const sharedEnd = Math.min(commonEnd(log, summary), hole.toOffset);
    const offered = chunks[0]?.entries ?? [];
    const firstUseless = offered.findIndex(
      (entry) => entry.endOffset > sharedEnd || entry.kind === 'gap' || !(summary && holds(summary, entry)),
    );
    const entries = firstUseless < 0 ? offered : offered.slice(0, firstUseless);

    const conclude = (hasHelped: boolean): void => {
      this.#isPatching = false;
      if (hasHelped) this.#turn--;
      else this.#lacking.set(hole, (this.#lacking.get(hole) ?? new Map()).set(peer, this.#state.nowMs));
      this.step();
    };
    this.#isPatching = true;
    if (entries.length > 0) this.#state.world.logs.patch(log, hole, entries, conclude);
    else conclude(false);
  }

  #holes(): { log: ReplicaLog; hole: Hole }[] {
    for (const log of this.#damaged) if (log.holes.length === 0) this.#damaged.delete(log);
    return [...this.#damaged].flatMap((log) => log.holes.map((hole) => ({ log, hole })));
  }
}
