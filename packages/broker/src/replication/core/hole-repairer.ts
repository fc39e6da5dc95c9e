import type { Hole, LogBatch, ReplicaLog, StorageId } from './environment.ts';
import { containsBatch, divergenceOffset, gapWithinEpoch, holeEnd } from './history.ts';
import type { ReplicaMessage } from './messages.ts';
import type { ReplicaSetState } from './replica-set-state.ts';

/** The search among the peers for a hole's first batch. A new search begins whenever the hole's start moves. */
interface HoleSearch {
  readonly log: ReplicaLog;
  readonly hole: Hole;
  readonly offset: number;
  /** For each peer that lacks the batch: when it said so, and the offset from which it may have later batches. */
  readonly lacking: Map<StorageId, { atMs: number; resumeOffset: number }>;
  isSecondRound?: boolean;
  /** The damaged bytes at the hole's start are too few to hold a gap batch. */
  refusesGap?: boolean;
}

const TIMEOUT_MS = 500;
/** A peer that lacked a batch is asked again after this long, since it may have repaired its own copy. */
const RECHECK_MS = 10_000;

/**
 * Repairs holes, which are ranges of damaged batches in this replica's logs, by copying the batches from its peers. It
 * runs in every role, and marks a hole as lost only when all the peers lack its batches.
 */
export class DamagedRangeRepairer {
  readonly #state: ReplicaSetState;
  readonly #damaged = new Set<ReplicaLog>();
  readonly #searchOf = new WeakMap<Hole, HoleSearch>();
  #request: { id: string; search: HoleSearch; peer: StorageId; sentMs: number } | undefined;
  #isPatching = false;
  #turn = 0;

  constructor(state: ReplicaSetState) {
    this.#state = state;
    for (const log of state.env.logs.all()) this.onDamage(log);
  }

  onDamage(log: ReplicaLog): void {
    if (log.holes.length > 0) this.#damaged.add(log);
  }

  /** Whether any of `peers` has not been asked yet for one of the holes. */
  mayRepairFrom(peers: readonly StorageId[]): boolean {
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
    state.env.send(peer, { type: 'read', id, wanted: [[search.log.key, search.offset]] });
  }

  onReadReply({ id, chunks, logs: [summary] }: ReplicaMessage<'batches'>): void {
    if (id !== this.#request?.id) return;
    const { search, peer } = this.#request;
    const { log, hole, offset, lacking } = search;
    this.#request = undefined;
    const sharedEnd = Math.min(divergenceOffset(log, summary), hole.toOffset);
    const offered = chunks[0]?.batches ?? [];
    const firstUseless = offered.findIndex(
      (batch) =>
        batch.endOffset > sharedEnd || batch.kind === 'gap' || !(summary && containsBatch(summary, batch)),
    );
    const batches = firstUseless < 0 ? offered : offered.slice(0, firstUseless);
    const lacksUpTo = (end = sharedEnd): unknown =>
      lacking.set(peer, { atMs: this.#state.nowMs, resumeOffset: end < sharedEnd ? end : hole.toOffset });

    if (batches.length > 0) this.#patch(search, batches, lacksUpTo);
    else lacksUpTo(offered[0]?.kind === 'gap' ? offered[0].endOffset : summary && holeEnd(summary, offset));
  }

  #giveUpIfLost(search: HoleSearch): void {
    const state = this.#state;
    const { log, hole, offset, lacking } = search;
    if (hole.isUnreadable) return;
    const asked = state.peers.filter((peer) => !(state.env.settings.acceptsLoss && state.isGone(peer)));
    if (!asked.every((peer) => lacking.has(peer))) return;
    if (asked.length > 0 && !search.isSecondRound) {
      // Ask everyone again: a peer that answered early may since have copied the batch from one that then lost it.
      search.isSecondRound = true;
      lacking.clear();
      return;
    }
    const ends = [...lacking.values()].map(({ resumeOffset }) => resumeOffset);
    const toOffset = Math.min(hole.toOffset, ...ends);
    if (toOffset === hole.toOffset || search.refusesGap) {
      log.setLost(hole, true);
    } else if (!this.#isPatching) {
      // A peer has the later batches. Writing a gap over the lost start of the hole lets the repair reach them.
      const gap = gapWithinEpoch(state.env.logs, log, log, offset, toOffset);
      this.#patch(search, [gap], () => (search.refusesGap = true));
    }
  }

  #patch({ log, hole }: HoleSearch, batches: readonly LogBatch[], onUseless: () => void): void {
    this.#isPatching = true;
    this.#request = undefined;
    this.#state.env.logs.patch(log, hole, batches, (hasHelped) => {
      this.#isPatching = false;
      if (hasHelped) this.#turn = Math.max(0, this.#turn - 1);
      else onUseless();
      this.step();
    });
  }

  #searches(): HoleSearch[] {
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
