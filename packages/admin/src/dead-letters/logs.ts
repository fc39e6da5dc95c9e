/** Finds and reads the partitions that hold dead letters. */
import type { ClusterClient } from '@metaq/common/client';
import { type LetterOrigin, letterOriginsIn, unpackBatch } from '@metaq/common/records';
import { codecs, paths } from '@metaq/common/zookeeper';
import { logReader, scanForwards } from '../queries/log-scan.ts';
import { describeLogs, type LogState } from '../queries/log-states.ts';
import { locationsOf, type PartitionLocation, readChildren } from '../queries/nodes.ts';

export interface LetterLog extends PartitionLocation {
  topic: string;
}

/** The dead letters that one fetch returned. */
export interface LetterChunk {
  letters: [offset: number, origin: LetterOrigin][];
  endOffset: number;
  bytes: number;
}

/** Maps each partition of these topics to its state, or to the reason why it is unknown. Missing topics are skipped. */
export async function describeLetterLogs(
  cluster: ClusterClient,
  topics: readonly string[],
): Promise<Map<LetterLog, LogState | string>> {
  const nodes = await readChildren(cluster.registry, paths.topics, codecs.topic, topics);
  const logs = [...nodes].flatMap(([topic, node]) =>
    locationsOf(node).map((location) => ({ ...location, topic })),
  );
  return describeLogs(cluster, logs);
}

/** Yields the offset and origin of each dead letter from `start` to `end`. The last chunk may go past `end`. */
export async function* readLetters(
  cluster: ClusterClient,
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
