import { A_FLAG, A_FUNCTION, type Cluster, checkOptions, Fetcher, type Stretch } from '@metaq/common/client';
import {
  type LetterOrigin,
  MetaqError,
  MIB,
  type Partition,
  quote,
  readLetterOrigin,
  readRecordHeaders,
  recordEnd,
} from '@metaq/common/protocol';
import { codecs, paths, type RedriveRun, readNode, redriveKeyOf, updateNode } from '@metaq/common/registry';
import { clearTimeout, setTimeout } from '@metaq/common/timers';
import { describeLogs, type LogState } from './logs.ts';
import { checkGroup, type PartitionPlace, placesOf } from './nodes.ts';
import { type RedriveState, readRedriveState } from './redrive-state.ts';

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

export interface RedriveResult {
  group: string;
  executed: boolean;
  letters: number;
  pending: number;
  partitions: RedrivePartition[];
}

interface Tally extends RedrivePartition {
  state: RedriveState;
  /** The runs that the letters found call for. */
  wanted: Map<string, RedriveRun>;
}

interface LetterLog {
  topic: string;
  place: PartitionPlace;
  state: LogState;
}

const SCAN_BUFFER_BYTES = 16 * MIB;
const SCAN_PATIENCE_MS = 10_000;

/**
 * Asks the owners of a group's partitions to read their dead letters back, up to the last that is stored now.
 * It moves no message. It only raises the ends of runs, so it may be repeated or interrupted at any point.
 */
export async function redriveGroup(
  cluster: Cluster,
  group: string,
  options?: RedriveOptions,
): Promise<RedriveResult> {
  checkOptions<RedriveOptions>('redriveGroup', options, { execute: A_FLAG, onProgress: A_FUNCTION });
  const { execute = false, onProgress } = options ?? {};
  const { registry } = cluster;
  await checkGroup(registry, group);
  const logs = await letterLogs(cluster, group);
  const stored = logs.reduce((sum, { state }) => sum + state.endOffset - state.startOffset, 0);
  let searched = 0;
  const states = new Map<string, RedriveState>();
  const tallies = new Map<string, Tally>();
  for (const { topic, place, state } of logs) {
    const { topicId, partition } = place;
    for await (const [offset, origin] of lettersIn(cluster, topic, place, state)) {
      onProgress?.(++searched, stored);
      if (origin.group !== group) continue;
      const key = `${origin.partition}/${origin.topic}`;
      const known = states.get(origin.topic) ?? (await readRedriveState(cluster, group, origin.topic));
      states.set(origin.topic, known);
      const tally = tallies.get(key) ?? emptyTally(origin, known);
      tallies.set(key, tally);
      count(tally, { topic, topicId, partition, start: offset, end: offset + 1 });
    }
  }
  const due = [...tallies.values()].filter(({ letters, pending }) => letters + pending > 0);
  if (execute) await Promise.all(due.map((tally) => ask(cluster, group, tally)));
  const total = (field: 'letters' | 'pending'): number => due.reduce((sum, tally) => sum + tally[field], 0);
  const partitions = due.map(({ topic, partition, letters, pending }) => ({
    topic,
    partition,
    letters,
    pending,
  }));
  return { group, executed: execute, letters: total('letters'), pending: total('pending'), partitions };
}

async function letterLogs(cluster: Cluster, group: string): Promise<LetterLog[]> {
  const { registry } = cluster;
  const logs: LetterLog[] = [];
  for (const topic of await registry.children(paths.deadLetterTopics(group))) {
    const node = await readNode(registry, paths.topic(topic), codecs.topic);
    for (const [place, state] of await describeLogs(cluster, node ? placesOf(node.value) : [])) {
      if (typeof state === 'string') throw unreadable(topic, place, state);
      logs.push({ topic, place, state });
    }
  }
  return logs;
}

function emptyTally({ topic, partition }: LetterOrigin, state: RedriveState): Tally {
  return { topic, partition, letters: 0, pending: 0, state, wanted: new Map() };
}

function count(tally: Tally, letter: RedriveRun): void {
  const key = redriveKeyOf(letter);
  const { next, end } = tally.state.reachOf(tally.partition, letter);
  if (letter.start < next) return;
  if (letter.start >= end) {
    tally.letters++;
    tally.wanted.set(key, { ...(tally.wanted.get(key) ?? letter), end: letter.end });
  } else tally.pending++;
}

async function ask({ registry }: Cluster, group: string, tally: Tally): Promise<void> {
  const { topic, partition: origin, state, wanted } = tally;
  if (wanted.size === 0) return;
  const partition = state.heirOf(origin);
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

async function* lettersIn(
  cluster: Cluster,
  topic: string,
  place: PartitionPlace,
  { startOffset, endOffset }: LogState,
): AsyncGenerator<[offset: number, origin: LetterOrigin]> {
  let wake = (): void => {};
  const fetcher = new Fetcher(cluster, { group: undefined, maxBufferBytes: SCAN_BUFFER_BYTES });
  const feed = fetcher.open(place, startOffset, { onData: () => wake(), onDrop() {}, onError() {} });
  const moreData = (): Promise<void> =>
    new Promise((resolve, reject) => {
      const giveUp = (): void =>
        reject(unreadable(topic, place, feed.error?.message ?? 'Its broker is silent.'));
      const timer = setTimeout(giveUp, SCAN_PATIENCE_MS);
      wake = () => resolve(clearTimeout(timer));
    });
  try {
    for (let reached = startOffset; reached < endOffset; feed.shift()) {
      while (!feed.head()) await moreData();
      const { batch, endOffset: next } = feed.head() as Stretch;
      for (let index = 0, position = 0; batch && index < batch.recordCount; index++) {
        const origin = readLetterOrigin(readRecordHeaders(batch.records, position));
        if (origin) yield [batch.baseOffset + index, origin];
        position = recordEnd(batch.records, position);
      }
      reached = next;
    }
  } finally {
    feed.close();
  }
}

function unreadable(topic: string, { partition }: PartitionPlace, reason: string): MetaqError {
  const text = `Nothing was redriven, since partition ${partition} of ${quote(topic)} cannot be read. ${reason}`;
  return new MetaqError('BROKER_UNAVAILABLE', text);
}
