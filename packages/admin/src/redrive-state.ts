import type { Cluster } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import { codecs, paths, redriveKeyOf } from '@metaq/common/registry';
import { readChildren } from './nodes.ts';

/** Of one partition's letters in one log: those below `next` have come again, and those below `end` will. */
export interface Reach {
  next: number;
  end: number;
}

/** What earlier redrives have done with the letters of one topic. */
export interface RedriveState {
  /** The partition whose owner delivers the letters of this one. It is another once their broker has left. */
  heirOf(origin: Partition): Partition;
  reachOf(origin: Partition, log: { topicId: number; partition: Partition }): Reach;
}

export async function readRedriveState(
  { registry, routes }: Cluster,
  group: string,
  topic: string,
): Promise<RedriveState> {
  const [route, nodes, progress] = await Promise.all([
    routes.refresh(topic),
    readChildren(registry, paths.redrives(group, topic), codecs.redrive),
    readChildren(registry, paths.allRedriven(group, topic), codecs.redriven),
  ]);
  const readable = new Set(route?.readable);
  const heirOf = (origin: Partition): Partition =>
    readable.has(origin) ? origin : (route?.readable[0] ?? origin);
  const reaches = new Map<string, Reach>();
  for (const [holder, { runs }] of nodes) {
    for (const run of runs) {
      const next = progress.get(holder)?.[redriveKeyOf(run)] ?? run.start;
      // What a partition had not finished when it left has to be asked for again.
      const end = heirOf(holder) === holder ? run.end : next;
      const key = keyOf(run.origin ?? holder, run);
      const known = reaches.get(key) ?? UNTOUCHED;
      reaches.set(key, { next: Math.max(known.next, next), end: Math.max(known.end, end) });
    }
  }
  return { heirOf, reachOf: (origin, log) => reaches.get(keyOf(origin, log)) ?? UNTOUCHED };
}

const UNTOUCHED: Reach = { next: 0, end: 0 };

function keyOf(origin: Partition, { topicId, partition }: { topicId: number; partition: Partition }): string {
  return `${origin} ${topicId} ${partition}`;
}
