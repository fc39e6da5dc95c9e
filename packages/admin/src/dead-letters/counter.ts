import { performance } from '@metaq/common/async';
import { type ClusterClient, CounterRateMeter } from '@metaq/common/client';
import { MetaqError, MIB, type Partition, quote } from '@metaq/common/protocol';
import type { LetterOrigin } from '@metaq/common/records';
import { paths } from '@metaq/common/zookeeper';
import type { LogState } from '../queries/log-states.ts';
import { orFailure } from '../queries/requests.ts';
import { describeLetterLogs, type LetterLog, readLetters } from './logs.ts';
import { DeadLetterRedriveStatus, type LetterState } from './redrive-state.ts';

export type { LetterState };
export type LetterCounts = Record<LetterState, number>;

/** Says that in a dead-letter partition, the letters from `origin` have this state from `start` to the next span. */
export interface LetterSpan {
  partition: Partition;
  origin: Partition;
  start: number;
  state: LetterState;
}

/** Counts the dead letters that one group made from one topic, within one dead-letter partition. */
export interface LetterSource {
  topic: string;
  letterTopic: string;
  counts: LetterCounts;
  /** How many of these dead letters are written each second. */
  rate: number | null;
  /** The spans of each origin partition are in ascending order of offset. */
  spans: LetterSpan[];
}

export interface GroupLetters {
  group: string;
  /** The dead-letter topics that the group has written to, and that still exist. */
  letterTopics: string[];
  sources: LetterSource[];
  /** Why there may be more letters than are counted. */
  problem: string | null;
}

/** One call of `count` reads about this much, so a large topic is read over many calls and loads its broker little. */
const BYTES_PER_COUNT = 4 * MIB;
/** This bounds the counter's memory, since it keeps 8 bytes for each dead letter. */
const MAX_LETTERS = 2_000_000;

/**
 * Counts each group's dead letters by redrive state. Only a letter's headers name its group, so this reads every letter
 * once and remembers its offset. The redrive states are read from ZooKeeper again at each count.
 */
export class DeadLetterCounter {
  #indexes = new Map<string, DeadLetterIndex>();

  /** Calls must not overlap, because each one updates the indexes. */
  async count(cluster: ClusterClient): Promise<GroupLetters[]> {
    const { registry } = cluster;
    const groups = await Promise.all(
      (await registry.children(paths.groups)).map(async (group) => ({
        group,
        topics: await registry.children(paths.deadLetterTopics(group)),
      })),
    );
    const logs = await describeLetterLogs(cluster, [...new Set(groups.flatMap(({ topics }) => topics))]);
    const before = this.#indexes;
    this.#indexes = new Map();
    const byTopic = new Map<string, DeadLetterIndex[]>();
    const budget = { bytes: BYTES_PER_COUNT, letters: MAX_LETTERS };
    for (const { size } of before.values()) budget.letters -= size;
    for (const [log, state] of logs) {
      const key = `${log.topicId}/${log.partition}`;
      const index = before.get(key) ?? new DeadLetterIndex(log);
      this.#indexes.set(key, index);
      byTopic.set(log.topic, [...(byTopic.get(log.topic) ?? []), index]);
      await index.update(cluster, state, budget);
    }

    const counted = groups.map(async ({ group, topics }): Promise<GroupLetters> => {
      const indexes = topics.flatMap((topic) => byTopic.get(topic) ?? []);
      return {
        group,
        letterTopics: topics.filter((topic) => byTopic.has(topic)),
        sources: (await Promise.all(indexes.map((index) => index.sourcesOf(cluster, group)))).flat(),
        problem: indexes.find(({ problem }) => problem)?.problem ?? null,
      };
    });
    return (await Promise.all(counted)).filter(({ letterTopics }) => letterTopics.length > 0);
  }
}

/** How much more one call of `count` may read. */
type Budget = Record<'bytes' | 'letters', number>;

/** Indexes the dead letters that one group made from one topic. */
interface SourceIndex {
  /** The letters' offsets in ascending order, by the partition that each came from. */
  offsets: Map<Partition, number[]>;
  /** How many letters were ever indexed, including those that retention has deleted since. */
  found: number;
  rate: CounterRateMeter;
}

/** Indexes one dead-letter partition by the group, topic and partition that each letter came from. */
class DeadLetterIndex {
  /** Why the index may be missing some of the partition's letters. */
  problem: string | undefined;
  size = 0;
  readonly #log: LetterLog;
  /** The indexes are keyed by group, and then by source topic. */
  readonly #groups = new Map<string, Map<string, SourceIndex>>();
  #startOffset = 0;
  #endOffset = 0;

  constructor(log: LetterLog) {
    this.#log = log;
  }

  /** Indexes the letters written since the last update, and subtracts what it reads from the budget. */
  async update(cluster: ClusterClient, state: LogState | string, budget: Budget): Promise<void> {
    const subject = `partition ${this.#log.partition} of ${quote(this.#log.topic)}`;
    const failure = typeof state === 'string' ? state : await orFailure(this.#read(cluster, state, budget));
    if (typeof state === 'string' || failure instanceof MetaqError)
      this.problem = `The letters in ${subject} cannot be read. ${failure instanceof MetaqError ? failure.message : failure}`;
    else if (this.#endOffset >= state.endOffset) this.problem = undefined;
    else if (budget.letters > 0) this.problem = `The letters in ${subject} are still being counted.`;
    else
      this.problem = `Only the first ${MAX_LETTERS.toLocaleString('en')} letters of the cluster are counted.`;
    // Letters that are found while catching up on old ones say nothing about the rate of new ones.
    if (this.problem) return;
    for (const { rate, found } of this.#sources()) rate.add(performance.now(), found);
  }

  sourcesOf(cluster: ClusterClient, group: string): Promise<LetterSource[]> {
    const { topicId: letterTopicId, topic: letterTopic, partition } = this.#log;
    const sources = Array.from(this.#groups.get(group) ?? [], async ([topic, { offsets, rate }]) => {
      const redrives = await DeadLetterRedriveStatus.read(cluster, { letterTopicId, group, topic });
      const counts: LetterCounts = { open: 0, pending: 0, redriven: 0, orphaned: 0 };
      const spans: LetterSpan[] = [];
      for (const [origin, stored] of offsets) {
        const starts = redrives.boundariesOf({ origin, partition });
        for (const [at, start] of starts.entries()) {
          const state = redrives.stateOf({ origin, partition, offset: start });
          counts[state] +=
            countBelow(stored, starts[at + 1] ?? Number.POSITIVE_INFINITY) - countBelow(stored, start);
          spans.push({ partition, origin, start, state });
        }
      }
      // While the partition cannot be read to its end, the last rate that was measured is out of date.
      return { topic, letterTopic, counts, spans, rate: this.problem ? null : (rate.perSecond ?? null) };
    });
    return Promise.all(sources);
  }

  async #read(cluster: ClusterClient, { startOffset, endOffset }: LogState, budget: Budget): Promise<void> {
    if (startOffset > this.#startOffset) this.#forgetBelow(startOffset);
    if (budget.bytes <= 0 || budget.letters <= 0) return;
    for await (const chunk of readLetters(cluster, this.#log, this.#endOffset, endOffset)) {
      for (const [offset, origin] of chunk.letters) this.#add(offset, origin);
      this.#endOffset = chunk.endOffset;
      budget.bytes -= chunk.bytes;
      budget.letters -= chunk.letters.length;
      if (budget.bytes <= 0 || budget.letters <= 0) return;
    }
  }

  #add(offset: number, { group, topic, partition }: LetterOrigin): void {
    const topics = this.#groups.get(group) ?? new Map<string, SourceIndex>();
    this.#groups.set(group, topics);
    const source = topics.get(topic) ?? { offsets: new Map(), found: 0, rate: new CounterRateMeter() };
    topics.set(topic, source);
    if (!source.offsets.get(partition)?.push(offset)) source.offsets.set(partition, [offset]);
    source.found++;
    this.size++;
  }

  #forgetBelow(startOffset: number): void {
    this.#startOffset = startOffset;
    this.#endOffset = Math.max(this.#endOffset, startOffset);
    for (const topics of this.#groups.values()) {
      for (const [topic, { offsets }] of topics) {
        for (const [origin, stored] of offsets) {
          this.size -= stored.splice(0, countBelow(stored, startOffset)).length;
          if (stored.length === 0) offsets.delete(origin);
        }
        if (offsets.size === 0) topics.delete(topic);
      }
    }
  }

  #sources(): SourceIndex[] {
    return [...this.#groups.values()].flatMap((topics) => [...topics.values()]);
  }
}

function countBelow(sorted: readonly number[], limit: number): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((sorted[middle] as number) < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}
