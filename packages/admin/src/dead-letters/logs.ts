/** Finds and reads the partitions that hold dead letters. */
import type { Cluster } from '@metaq/common/client';
import { type LetterOrigin, letterOriginsIn, unpackBatch } from '@metaq/common/records';
import { codecs, paths } from '@metaq/common/zookeeper';
import { logReader, scanForwards } from '../queries/log-scan.ts';
import { describeLogs, type LogState } from '../queries/log-states.ts';
import { type PartitionPlace, placesOf, readEach } from '../queries/nodes.ts';

export interface LetterLog extends PartitionPlace {
  topic: string;
}

/** What one fetch has brought. */
export interface LetterChunk {
  letters: [offset: number, origin: LetterOrigin][];
  endOffset: number;
  bytes: number;
}

/** The partitions of those of these topics that exist, each with its state or with why that is not known. */
export async function describeLetterLogs(
  cluster: Cluster,
  topics: readonly string[],
): Promise<Map<LetterLog, LogState | string>> {
  const nodes = await readEach(cluster.registry, paths.topics, topics, codecs.topic);
  const logs = [...nodes].flatMap(([topic, node]) => placesOf(node).map((place) => ({ ...place, topic })));
  return describeLogs(cluster, logs);
}

/** The groups' letters from `start` up to `end`, or a little further. */
export async function* readLetters(
  cluster: Cluster,
  log: LetterLog,
  start: number,
  end: number,
): AsyncGenerator<LetterChunk> {
  for await (const extents of scanForwards(logReader(cluster, log), start, end)) {
    const batches = extents.flatMap(({ batch }) => (batch?.kind === 'data' ? [unpackBatch(batch)] : []));
    const letters = batches
      .flatMap((batch) => [...letterOriginsIn(batch)])
      .filter((letter): letter is [number, LetterOrigin] => letter[0] >= start && letter[1] !== undefined);
    const bytes = batches.reduce((sum, { records }) => sum + records.length, 0);
    yield { letters, bytes, endOffset: extents.at(-1)?.endOffset ?? end };
  }
}
