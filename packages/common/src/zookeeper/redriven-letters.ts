/** Which dead letters have been delivered again. Brokers let those expire, and a redrive leaves them out. */
import type { Partition } from '../protocol/index.ts';
import { codecs } from './codecs.ts';
import { type RedriveRange, redriveKeyOf } from './nodes.ts';
import { paths } from './paths.ts';
import type { ZNodeTree } from './tree.ts';
import { readNode, updateNode } from './update.ts';

/** The letters that one group has made of one topic's messages, in one dead-letter topic. */
export interface LetterScope {
  letterTopicId: number;
  group: string;
  topic: string;
}

/** A run's letters below `next` have been delivered again, and those from there up to `end` have been asked for. */
export interface RedriveRangeProgress extends RedriveRange {
  origin: Partition;
  next: number;
  /** The partition whose owner delivers them. A run that has outlived its group or its topic has none. */
  holder?: Partition;
}

/** Every run that has been asked for in a scope. */
export async function readRedriveRanges(
  tree: ZNodeTree,
  { letterTopicId, group, topic }: LetterScope,
): Promise<RedriveRangeProgress[]> {
  const current = await readCurrentRuns(tree, group, topic);
  // Second, since a deletion copies runs here before it removes them.
  const past = await readNode(tree, paths.pastRedrives(letterTopicId, group, topic), codecs.redrive);
  return [
    ...current.filter(({ topicId }) => topicId === letterTopicId),
    ...(past?.value.runs ?? []).map((run) => ({ ...run, origin: run.origin as Partition, next: run.end })),
  ];
}

/** A letter by the partition that its message came from, and by its own place in the dead-letter topic. */
export interface LetterLocation {
  origin: Partition;
  partition: Partition;
  offset: number;
}

/** The runs that take in a letter. */
export function rangesContaining(
  runs: readonly RedriveRangeProgress[],
  { origin, partition, offset }: LetterLocation,
): RedriveRangeProgress[] {
  return runs.filter(
    (run) => run.origin === origin && run.partition === partition && run.start <= offset && offset < run.end,
  );
}

export function isRedriven(runs: readonly RedriveRangeProgress[], letter: LetterLocation): boolean {
  return rangesContaining(runs, letter).some(({ next }) => letter.offset < next);
}

/**
 * Call it before removing what a group keeps for a topic. Its letters outlive that, and without a record those that
 * it has delivered again would count as open: they would never expire, and a later redrive would repeat them.
 */
export async function archiveRedrivenRanges(tree: ZNodeTree, group: string, topic: string): Promise<void> {
  const runs = (await readCurrentRuns(tree, group, topic)).filter(({ start, next }) => start < next);
  for (const [letterTopicId, letterTopic] of new Map(runs.map((run) => [run.topicId, run.topic]))) {
    if ((await readNode(tree, paths.topic(letterTopic), codecs.topic))?.value.id !== letterTopicId) continue;
    const finished = runs
      .filter(({ topicId }) => topicId === letterTopicId)
      .map(({ holder: _, next, ...run }) => ({ ...run, end: next }));
    await tree.ensure(paths.child(paths.pastRedrivesIn(letterTopicId), group));
    await updateNode(tree, paths.pastRedrives(letterTopicId, group, topic), codecs.redrive, (node) => {
      const all = [...(node?.runs ?? []), ...finished];
      return {
        ...node,
        runs: [...new Map(all.map((run) => [`${redriveKeyOf(run)} ${run.start}`, run])).values()],
      };
    });
  }
}

async function readCurrentRuns(
  tree: ZNodeTree,
  group: string,
  topic: string,
): Promise<RedriveRangeProgress[]> {
  const holders = (await tree.children(paths.redrives(group, topic))).map(async (holder) => {
    const [asked, progress] = await Promise.all([
      readNode(tree, paths.redrive(group, topic, holder), codecs.redrive),
      readNode(tree, paths.redriven(group, topic, holder), codecs.redriven),
    ]);
    return (asked?.value.runs ?? []).map((run) => {
      const next = progress?.value[redriveKeyOf(run)] ?? run.start;
      // The owner finishes the letters that it has in hand when a cancellation lowers the end.
      return { ...run, origin: run.origin ?? holder, holder, next, end: Math.max(run.end, next) };
    });
  });
  return (await Promise.all(holders)).flat();
}
