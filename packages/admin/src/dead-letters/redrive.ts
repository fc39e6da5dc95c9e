import { A_FLAG, A_FUNCTION, type ClusterClient, readOptions } from '@metaq/common/client';
import { MetaqError, type Partition, quote } from '@metaq/common/protocol';
import type { LetterOrigin } from '@metaq/common/records';
import {
  codecs,
  paths,
  type RedriveRange,
  readNode,
  redriveKeyOf,
  updateNode,
  type ZNodeClient,
} from '@metaq/common/zookeeper';
import type { Execution } from '../execution.ts';
import type { LogState } from '../queries/log-states.ts';
import { checkGroup } from '../queries/nodes.ts';
import { orFailure } from '../queries/requests.ts';
import { describeLetterLogs, type LetterLog, readLetters } from './logs.ts';
import { DeadLetterRedriveStatus } from './redrive-state.ts';

export interface RedriveOptions extends Execution {
  /** Called with the number of dead letters read so far, and the number that are stored. */
  onProgress?: ((searched: number, total: number) => void) | undefined;
}

/** The dead letters that came from one partition. */
export interface RedrivePartition {
  topic: string;
  partition: Partition;
  /** How many dead letters no earlier redrive has requested. */
  letters: number;
  /** How many an earlier redrive has requested, and the group has not finished yet. */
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
  /** Letters from deleted topics are listed here, and are not included in the other counts. */
  orphaned: OrphanedLetters[];
}

export interface RedriveCancellation {
  group: string;
  /** The partitions in which requested letters had not been delivered yet. */
  partitions: { topic: string; partition: Partition }[];
}

interface OriginPlan extends RedrivePartition {
  /** The partition whose owner will deliver these letters. */
  deliveredBy: Partition;
  /** The ranges of offsets that cover the open letters, one for each dead-letter partition. */
  wanted: Map<string, RedriveRange>;
}

/**
 * Asks the owners of a group's partitions to deliver their dead letters again, up to the last one stored now. It copies
 * no message. It only extends offset ranges in ZooKeeper, so it can safely be repeated or interrupted.
 */
export async function redriveGroup(
  cluster: ClusterClient,
  group: string,
  given?: RedriveOptions,
): Promise<RedriveResult> {
  const options = readOptions('redriveGroup', given, { execute: A_FLAG, onProgress: A_FUNCTION });
  const { execute = false, onProgress } = options;
  await checkGroup(cluster.registry, group);
  const logs = new Map<LetterLog, LogState>();
  const letterTopics = await cluster.registry.children(paths.deadLetterTopics(group));
  for (const [log, state] of await describeLetterLogs(cluster, letterTopics)) {
    if (typeof state === 'string') throw unreadable(log, state);
    logs.set(log, state);
  }
  const stored = [...logs.values()].reduce((sum, { messages }) => sum + messages, 0);
  const plans = new Map<string, OriginPlan>();
  /** Counts the letters whose source topic has been deleted, by that topic. */
  const orphaned = new Map<string, number>();
  const states = new Map<string, DeadLetterRedriveStatus>();
  let searched = 0;
  const search = async (log: LetterLog, { startOffset, endOffset }: LogState): Promise<void> => {
    for await (const { letters } of readLetters(cluster, log, startOffset, endOffset)) {
      for (const [offset, origin] of letters.filter(([, origin]) => origin.group === group)) {
        const { topic } = origin;
        const scope = `${log.topicId}/${topic}`;
        const redrives =
          states.get(scope) ??
          (await DeadLetterRedriveStatus.read(cluster, { letterTopicId: log.topicId, group, topic }));
        states.set(scope, redrives);
        const state = redrives.stateOf({ origin: origin.partition, partition: log.partition, offset });
        if (state === 'orphaned') orphaned.set(topic, (orphaned.get(topic) ?? 0) + 1);
        else if (state === 'pending') planFor(plans, origin, redrives).pending++;
        else if (state === 'open') addToRange(planFor(plans, origin, redrives), log, offset);
      }

      searched += letters.length;
      onProgress?.(searched, stored);
    }
  };
  for (const [log, state] of logs) {
    const failure = await orFailure(search(log, state));
    if (failure instanceof MetaqError) throw unreadable(log, failure.message);
  }

  const origins = [...plans.values()];
  if (execute) await Promise.all(origins.map((counts) => writeRanges(cluster, group, counts)));
  const total = (field: 'letters' | 'pending'): number =>
    origins.reduce((sum, counts) => sum + counts[field], 0);
  return {
    group,
    executed: execute,
    letters: total('letters'),
    pending: total('pending'),
    partitions: origins.map(({ deliveredBy: _, wanted: __, ...counts }) => counts),
    orphaned: Array.from(orphaned, ([topic, letters]) => ({ topic, letters })),
  };
}

/** Returns the plan for the letters of one partition, and adds an empty one to `plans` if there is none yet. */
function planFor(
  plans: Map<string, OriginPlan>,
  { topic, partition }: LetterOrigin,
  state: DeadLetterRedriveStatus,
): OriginPlan {
  const key = `${partition}/${topic}`;
  const deliveredBy = state.deliveringPartitionOf(partition);
  const plan = plans.get(key) ?? { topic, partition, letters: 0, pending: 0, deliveredBy, wanted: new Map() };
  plans.set(key, plan);
  return plan;
}

function addToRange(plan: OriginPlan, { topic, topicId, partition }: LetterLog, offset: number): void {
  const letter = { topic, topicId, partition, start: offset, end: offset + 1 };
  const key = redriveKeyOf(letter);
  plan.letters++;
  plan.wanted.set(key, { ...(plan.wanted.get(key) ?? letter), end: letter.end });
}

async function writeRanges({ registry }: ClusterClient, group: string, plan: OriginPlan): Promise<void> {
  const { topic, partition: origin, deliveredBy: partition, wanted } = plan;
  if (wanted.size === 0) return;
  await Promise.all([
    registry.ensure(paths.allRedriven(group, topic)),
    registry.ensure(paths.redrives(group, topic)),
  ]);
  // The progress node is created first, because the partition's owner only updates it and never creates it.
  await updateNode(registry, paths.redriven(group, topic, partition), codecs.redriven, (node) =>
    node ? undefined : {},
  );
  await updateNode(registry, paths.redrive(group, topic, partition), codecs.redrive, (node) => {
    const ranges = new Map(node?.runs.map((range) => [redriveKeyOf(range), range]));
    for (const letters of wanted.values()) {
      const range = partition === origin ? letters : { ...letters, origin };
      const key = redriveKeyOf(range);
      const existing = ranges.get(key) ?? range;
      ranges.set(key, { ...existing, end: Math.max(existing.end, range.end) });
    }
    return { ...node, runs: [...ranges.values()] };
  });
}

function unreadable({ topic, partition }: LetterLog, reason: string): MetaqError {
  const text = `Nothing was redriven, since partition ${partition} of ${quote(topic)} cannot be read. ${reason}`;
  return new MetaqError('BROKER_UNAVAILABLE', text);
}

/**
 * Cuts each redrive range off at its progress so far, which leaves the rest for the next redrive. It needs no broker.
 */
export async function cancelRedrive(
  { registry }: ClusterClient,
  group: string,
): Promise<RedriveCancellation> {
  await checkGroup(registry, group);
  const partitions: RedriveCancellation['partitions'] = [];
  for (const topic of await registry.children(paths.child(paths.group(group), 'redrives'))) {
    const names = await registry.children(paths.redrives(group, topic));
    const wereDue = await Promise.all(
      names.map((partition) => truncateRanges(registry, group, topic, partition)),
    );
    partitions.push(...names.filter((_, at) => wereDue[at]).map((partition) => ({ topic, partition })));
  }
  return { group, partitions };
}

/** Truncates the redrive ranges of one partition, and returns whether any of them was unfinished. */
async function truncateRanges(
  tree: ZNodeClient,
  group: string,
  topic: string,
  partition: Partition,
): Promise<boolean> {
  const progress = await readNode(tree, paths.redriven(group, topic, partition), codecs.redriven);
  let wasDue = false;
  await updateNode(tree, paths.redrive(group, topic, partition), codecs.redrive, (node) => {
    const ranges = (node?.runs ?? []).map((range) => {
      const next = progress?.value[redriveKeyOf(range)] ?? range.start;
      wasDue ||= next < range.end;
      return { ...range, end: Math.min(range.end, next) };
    });
    return node && wasDue ? { ...node, runs: ranges } : undefined;
  });
  return wasDue;
}
