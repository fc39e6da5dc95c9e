/** Reads which dead letters have been delivered again. Brokers let those expire, and a later redrive skips them. */
import type { Partition } from '../protocol/index.ts';
import { codecs } from './codecs.ts';
import { type RedriveRange, redriveKeyOf } from './nodes.ts';
import { paths } from './paths.ts';
import { readNode, updateNode } from './update.ts';
import type { ZNodeClient } from './znode-client.ts';

/** Selects the dead letters that one group has made of one topic's messages, within one dead-letter topic. */
export interface LetterScope {
  letterTopicId: number;
  group: string;
  topic: string;
}

/** The range's letters below `next` have been delivered again, and those from there up to `end` are still to be. */
export interface RedriveRangeProgress extends RedriveRange {
  origin: Partition;
  next: number;
  /** The owner of this partition delivers the letters. A range that has outlived its group or its topic has no holder. */
  holder?: Partition;
}

/** Reads every redrive range that has ever been requested for these dead letters. */
export async function readRedriveRanges(
  tree: ZNodeClient,
  { letterTopicId, group, topic }: LetterScope,
): Promise<RedriveRangeProgress[]> {
  const current = await readCurrentRanges(tree, group, topic);
  // The archive is read second, because a deletion copies ranges there before it removes them.
  const past = await readNode(tree, paths.pastRedrives(letterTopicId, group, topic), codecs.redrive);
  return [
    ...current.filter(({ topicId }) => topicId === letterTopicId),
    ...(past?.value.runs ?? []).map((range) => ({
      ...range,
      origin: range.origin as Partition,
      next: range.end,
    })),
  ];
}

/**
 * Locates a dead letter by its message's source partition, and by its own partition and offset in the dead-letter
 * topic.
 */
export interface LetterLocation {
  origin: Partition;
  partition: Partition;
  offset: number;
}

export function rangesContaining(
  runs: readonly RedriveRangeProgress[],
  { origin, partition, offset }: LetterLocation,
): RedriveRangeProgress[] {
  return runs.filter(
    (range) =>
      range.origin === origin && range.partition === partition && range.start <= offset && offset < range.end,
  );
}

export function isRedriven(runs: readonly RedriveRangeProgress[], letter: LetterLocation): boolean {
  return rangesContaining(runs, letter).some(({ next }) => letter.offset < next);
}

/**
 * Archives a group's finished redrive ranges for a topic. Call it before removing the group's nodes for that topic. The
 * dead letters outlive those nodes, and without a record the redriven ones would never expire, and a later redrive
 * would repeat them.
 */
export async function archiveRedrivenRanges(tree: ZNodeClient, group: string, topic: string): Promise<void> {
  const runs = (await readCurrentRanges(tree, group, topic)).filter(({ start, next }) => start < next);
  for (const [letterTopicId, letterTopic] of new Map(runs.map((range) => [range.topicId, range.topic]))) {
    if ((await readNode(tree, paths.topic(letterTopic), codecs.topic))?.value.id !== letterTopicId) continue;
    const finished = runs
      .filter(({ topicId }) => topicId === letterTopicId)
      .map(({ holder: _, next, ...range }) => ({ ...range, end: next }));
    await tree.ensure(paths.child(paths.pastRedrivesIn(letterTopicId), group));
    await updateNode(tree, paths.pastRedrives(letterTopicId, group, topic), codecs.redrive, (node) => {
      const all = [...(node?.runs ?? []), ...finished];
      return {
        ...node,
        runs: [...new Map(all.map((range) => [`${redriveKeyOf(range)} ${range.start}`, range])).values()],
      };
    });
  }
}

async function readCurrentRanges(
  tree: ZNodeClient,
  group: string,
  topic: string,
): Promise<RedriveRangeProgress[]> {
  const holders = (await tree.children(paths.redrives(group, topic))).map(async (holder) => {
    const [asked, progress] = await Promise.all([
      readNode(tree, paths.redrive(group, topic, holder), codecs.redrive),
      readNode(tree, paths.redriven(group, topic, holder), codecs.redriven),
    ]);
    return (asked?.value.runs ?? []).map((range) => {
      const next = progress?.value[redriveKeyOf(range)] ?? range.start;
      // When a cancellation lowers the end, the owner still finishes the letters that it has begun.
      return { ...range, origin: range.origin ?? holder, holder, next, end: Math.max(range.end, next) };
    });
  });
  return (await Promise.all(holders)).flat();
}
