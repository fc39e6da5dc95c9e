import { commonEnd, gapIn, holds, holeEnd } from './history.ts';
import type { Batches } from './messages.ts';
import type { SetState } from './set-state.ts';
import type { Entry, Hole, ReplicaLog, ReplicaName } from './world.ts';

/** The search for a hole's first batch. When the hole's start moves, a new one begins. */
interface Search {
  readonly log: ReplicaLog;
  readonly hole: Hole;
  readonly offset: number;
  /** When each replica said that it lacks that batch, and from where on it may have others. */
  readonly lacking: Map<ReplicaName, { atMs: number; resumeOffset: number }>;
  isSecondRound?: boolean;
  /** The hole's first bytes have no room for a gap. */
  refusesGap?: boolean;
}

const TIMEOUT_MS = 500;
/** What a replica lacked it may have since got, by a repair of its own. */
const RECHECK_MS = 10_000;

/** Fills this replica's holes from the others, whatever its role. An offset is lost only when all of them lack it. */
export class Repairs {
  readonly #state: SetState;
  readonly #damaged = new Set<ReplicaLog>();
  readonly #searchOf = new WeakMap<Hole, Search>();
  #request: { id: string; search: Search; peer: ReplicaName; sentMs: number } | undefined;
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
    return this.#searches().some(
      ({ hole, lacking }) => !hole.isLost && peers.some((peer) => !lacking.has(peer)),
    );
  }

  step(): void {
    if (this.#damaged.size === 0) return;
    const searches = this.#searches();
    for (const search of searches) this.#giveUpIfLost(search);
    const state = this.#state;
    if (this.#isPatching || (this.#request && state.nowMs - this.#request.sentMs < TIMEOUT_MS)) return;

    const questions = searches.flatMap((search) =>
      state.peers
        .filter((peer) => state.nowMs - (search.lacking.get(peer)?.atMs ?? -RECHECK_MS) >= RECHECK_MS)
        .map((peer) => ({ search, peer })),
    );
    const answerable = questions.filter(({ peer }) => !state.isGone(peer));
    const choices = answerable.length > 0 ? answerable : questions;
    const question = choices[this.#turn++ % choices.length];
    this.#request = question && { ...question, id: state.newId(), sentMs: state.nowMs };
    if (!this.#request) return;
    const { id, peer, search } = this.#request;
    state.world.send(peer, { type: 'read', id, wanted: [[search.log.key, search.offset]] });
  }

  onBatches({ id, chunks, logs: [summary] }: Batches): void {
    if (id !== this.#request?.id) return;
    const { search, peer } = this.#request;
    const { log, hole, offset, lacking } = search;
    this.#request = undefined;
    const sharedEnd = Math.min(commonEnd(log, summary), hole.toOffset);
    const offered = chunks[0]?.entries ?? [];
    const firstUseless = offered.findIndex(
      (entry) => entry.endOffset > sharedEnd || entry.kind === 'gap' || !(summary && holds(summary, entry)),
    );
    const entries = firstUseless < 0 ? offered : offered.slice(0, firstUseless);
    const lacksUpTo = (end = sharedEnd): unknown =>
      lacking.set(peer, { atMs: this.#state.nowMs, resumeOffset: end < sharedEnd ? end : hole.toOffset });

    if (entries.length > 0) this.#patch(search, entries, lacksUpTo);
    else lacksUpTo(offered[0]?.kind === 'gap' ? offered[0].endOffset : summary && holeEnd(summary, offset));
  }

  #giveUpIfLost(search: Search): void {
    const state = this.#state;
    const { log, hole, offset, lacking } = search;
    if (hole.isUnreadable) return;
    const asked = state.peers.filter((peer) => !(state.world.settings.acceptsLoss && state.isGone(peer)));
    if (!asked.every((peer) => lacking.has(peer))) return;
    if (asked.length > 0 && !search.isSecondRound) {
      // One that answered early may since have copied the batch from one that has then lost it.
      search.isSecondRound = true;
      lacking.clear();
      return;
    }
    const ends = [...lacking.values()].map(({ resumeOffset }) => resumeOffset);
    const toOffset = Math.min(hole.toOffset, ...ends);
    if (toOffset === hole.toOffset || search.refusesGap) {
      log.setLost(hole, true);
    } else if (!this.#isPatching) {
      // A replica has what comes later, and a gap in place of the start lets the repair go on to that.
      const gap = gapIn(state.world.logs, log, log, offset, toOffset);
      this.#patch(search, [gap], () => (search.refusesGap = true));
    }
  }

  #patch({ log, hole }: Search, entries: readonly Entry[], onUseless: () => void): void {
    this.#isPatching = true;
    this.#request = undefined;
    this.#state.world.logs.patch(log, hole, entries, (hasHelped) => {
      this.#isPatching = false;
      if (hasHelped) this.#turn = Math.max(0, this.#turn - 1);
      else onUseless();
      this.step();
    });
  }

  #searches(): Search[] {
    for (const log of this.#damaged) if (log.holes.length === 0) this.#damaged.delete(log);
    return [...this.#damaged].flatMap((log) =>
      log.holes.map((hole) => {
        const known = this.#searchOf.get(hole);
        if (known?.offset === hole.fromOffset) return known;
        const search = { log, hole, offset: hole.fromOffset, lacking: new Map() };
        this.#searchOf.set(hole, search);
        log.setLost(hole, false);
        return search;
      }),
    );
  }
}
