import { A_FLAG, A_FUNCTION, type Cluster, readOptions } from '@metaq/common/client';
import { MetaqError, type Partition, quote } from '@metaq/common/protocol';
import { codecs, paths, type RedriveRange, redriveKeyOf, updateNode } from '@metaq/common/zookeeper';
import type { LogState } from '../queries/log-states.ts';
import { checkGroup } from '../queries/nodes.ts';
import { orFailure } from '../queries/requests.ts';
import { describeLetterLogs, type LetterChunk, type LetterLog, readLetters } from './logs.ts';
import { RedriveState } from './redrive-state.ts';

export interface RedriveOptions {
  /** Without it, nothing changes. */
  execute?: boolean | undefined;
  /** Hears how many of the stored letters have been looked at. */
  onProgress?: ((searched: number, total: number) => void) | undefined;
}

/** The dead letters that came from one partition. */
export interface RedrivePartition {
  topic: string;
  partition: Partition;
  /** Those that no earlier redrive had asked for. */
  letters: number;
  /** Those that one had, and the group has not finished yet. */
  pending: number;
}

/** The dead letters that came from a topic that has been deleted. They can be redriven once it exists again. */
export interface OrphanedLetters {
  topic: string;
  letters: number;
}

export interface RedriveResult {
  group: string;
  executed: boolean;
  letters: number;
  pending: number;
  partitions: RedrivePartition[];
  /** These are in none of the other figures. */
  orphaned: OrphanedLetters[];
}

interface Tally extends RedrivePartition {
  /** The partition whose owner is to deliver them. */
  heir: Partition;
  /** The runs that the open letters call for. */
  wanted: Map<string, RedriveRange>;
}

/**
 * Asks the owners of a group's partitions to read their dead letters back, up to the last that is stored now.
 * It moves no message. It only raises the ends of runs, so it may be repeated or interrupted at any point.
 */
export async function redriveGroup(
  cluster: Cluster,
  group: string,
  given?: RedriveOptions,
): Promise<RedriveResult> {
  const options = readOptions('redriveGroup', given, { execute: A_FLAG, onProgress: A_FUNCTION });
  const { execute = false, onProgress } = options;
  await checkGroup(cluster.registry, group);
  const logs = await readableLogs(cluster, group);
  const stored = [...logs.values()].reduce((sum, { messages }) => sum + messages, 0);
  const plan = new RedrivePlan(cluster, group);
  let searched = 0;
  const search = async (log: LetterLog, { startOffset, endOffset }: LogState): Promise<void> => {
    for await (const { letters } of readLetters(cluster, log, startOffset, endOffset)) {
      await plan.add(log, letters);
      searched += letters.length;
      onProgress?.(searched, stored);
    }
  };
  for (const [log, state] of logs) {
    const failure = await orFailure(search(log, state));
    if (failure instanceof MetaqError) throw unreadable(log, failure.message);
  }

  const tallies = [...plan.tallies.values()];
  if (execute) await Promise.all(tallies.map((tally) => ask(cluster, group, tally)));
  const total = (field: 'letters' | 'pending'): number =>
    tallies.reduce((sum, tally) => sum + tally[field], 0);
  return {
    group,
    executed: execute,
    letters: total('letters'),
    pending: total('pending'),
    partitions: tallies.map(({ heir: _, wanted: __, ...counts }) => counts),
    orphaned: Array.from(plan.orphaned, ([topic, letters]) => ({ topic, letters })),
  };
}

/** Sorts a group's letters by what a redrive has to do about them. */
class RedrivePlan {
  /** By the partition and the topic that the letters came from. */
  readonly tallies = new Map<string, Tally>();
  /** By topic. */
  readonly orphaned = new Map<string, number>();
  readonly #cluster: Cluster;
  readonly #group: string;
  readonly #states = new Map<string, RedriveState>();

  constructor(cluster: Cluster, group: string) {
    this.#cluster = cluster;
    this.#group = group;
  }

  async add(log: LetterLog, letters: LetterChunk['letters']): Promise<void> {
    for (const [offset, { group, topic, partition: origin }] of letters) {
      if (group !== this.#group) continue;
      const scope = `${log.topicId}/${topic}`;
      const known =
        this.#states.get(scope) ??
        (await RedriveState.read(this.#cluster, { letterTopicId: log.topicId, group, topic }));
      this.#states.set(scope, known);
      const state = known.stateOf({ origin, partition: log.partition, offset });
      if (state === 'orphaned') this.orphaned.set(topic, (this.orphaned.get(topic) ?? 0) + 1);
      else if (state === 'pending') this.#tallyOf(topic, origin, known).pending++;
      else if (state === 'open') want(this.#tallyOf(topic, origin, known), log, offset);
    }
  }

  #tallyOf(topic: string, partition: Partition, state: RedriveState): Tally {
    const key = `${partition}/${topic}`;
    const tally = this.tallies.get(key) ?? {
      topic,
      partition,
      letters: 0,
      pending: 0,
      heir: state.heirOf(partition),
      wanted: new Map(),
    };
    this.tallies.set(key, tally);
    return tally;
  }
}

function want(tally: Tally, { topic, topicId, partition }: LetterLog, offset: number): void {
  const letter = { topic, topicId, partition, start: offset, end: offset + 1 };
  const key = redriveKeyOf(letter);
  tally.letters++;
  tally.wanted.set(key, { ...(tally.wanted.get(key) ?? letter), end: letter.end });
}

async function readableLogs(cluster: Cluster, group: string): Promise<Map<LetterLog, LogState>> {
  const topics = await cluster.registry.children(paths.deadLetterTopics(group));
  const logs = new Map<LetterLog, LogState>();
  for (const [log, state] of await describeLetterLogs(cluster, topics)) {
    if (typeof state === 'string') throw unreadable(log, state);
    logs.set(log, state);
  }
  return logs;
}

async function ask({ registry }: Cluster, group: string, tally: Tally): Promise<void> {
  const { topic, partition: origin, heir: partition, wanted } = tally;
  if (wanted.size === 0) return;
  await Promise.all([
    registry.ensure(paths.allRedriven(group, topic)),
    registry.ensure(paths.redrives(group, topic)),
  ]);
  // First, since the owner only ever rewrites it.
  await updateNode(registry, paths.redriven(group, topic, partition), codecs.redriven, (node) =>
    node ? undefined : {},
  );
  await updateNode(registry, paths.redrive(group, topic, partition), codecs.redrive, (node) => {
    const runs = new Map(node?.runs.map((run) => [redriveKeyOf(run), run]));
    for (const letters of wanted.values()) {
      const run = partition === origin ? letters : { ...letters, origin };
      const key = redriveKeyOf(run);
      const standing = runs.get(key) ?? run;
      runs.set(key, { ...standing, end: Math.max(standing.end, run.end) });
    }
    return { ...node, runs: [...runs.values()] };
  });
}

function unreadable({ topic, partition }: LetterLog, reason: string): MetaqError {
  const text = `Nothing was redriven, since partition ${partition} of ${quote(topic)} cannot be read. ${reason}`;
  return new MetaqError('BROKER_UNAVAILABLE', text);
}
