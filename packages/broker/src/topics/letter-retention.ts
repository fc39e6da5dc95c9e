import { KIB, type Partition, partitionName } from '@metaq/common/protocol';
import { type LetterOrigin, letterOriginsIn, unpackBatchOffThread } from '@metaq/common/records';
import {
  isRedriven,
  type RedriveRangeProgress,
  type Registry,
  readRedriveRanges,
} from '@metaq/common/zookeeper';
import { groupPositions } from '../cluster/keys/group-positions.ts';
import type { LogReader } from '../log/log-reader.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { StoredTopic } from './data-folder.ts';

const READ_BYTES = 256 * KIB;

/**
 * Finds how much of a dead-letter partition nobody needs any more: the letters before the first that has not been
 * redriven, or that a group has yet to read. Each replica works this out for itself, from its log and the registry.
 * Whatever the registry does not show to be redriven is kept, so an outage or a loss of ZooKeeper expires nothing.
 */
export class LetterRetention {
  readonly #registry: Registry;
  readonly #brokerId: number;
  /** All letters below have been redriven. A truncation replaces the log's reader, and so starts the search anew. */
  readonly #redrivenEnds = new WeakMap<LogReader, number>();

  constructor(registry: Registry, brokerId: number) {
    this.#registry = registry;
    this.#brokerId = brokerId;
  }

  /** The first offset that must be kept. It looks no further than `endOffset`. */
  async firstNeeded(topic: StoredTopic, log: PartitionLog, endOffset: number): Promise<number> {
    const registry = this.#registry;
    if (endOffset <= log.startOffset || !registry.connected) return 0;
    const partition = partitionName(this.#brokerId, log.spec.index);
    const firstOpen = await this.#findFirstOpen(topic, partition, log, endOffset);
    // Asking every group is the costly part, and is of no use while the first segment has to stay.
    if (log.segmentAt(firstOpen) === log.firstSegment) return 0;
    await registry.sync();
    const readers = await groupPositions(registry, topic.name, [partition]);
    return readers.reduce((first, { offsets }) => Math.min(first, ...offsets), firstOpen);
  }

  async #findFirstOpen(
    topic: StoredTopic,
    partition: Partition,
    log: PartitionLog,
    endOffset: number,
  ): Promise<number> {
    const { reader } = log;
    const runsByScope = new Map<string, RedriveRangeProgress[]>();
    const runsOf = async (origin: LetterOrigin): Promise<RedriveRangeProgress[]> => {
      // No name holds a line break.
      const key = `${origin.group}\n${origin.topic}`;
      const runs =
        runsByScope.get(key) ??
        (await readRedriveRanges(this.#registry, { ...origin, letterTopicId: topic.id }));
      runsByScope.set(key, runs);
      return runs;
    };

    let reached = Math.max(log.startOffset, this.#redrivenEnds.get(reader) ?? 0);
    // A broker that stops closes its registry first, which also ends a long search.
    while (reached < endOffset && this.#registry.connected) {
      const { batches, buffer, nextOffset, hole } = await reader.read(reached, endOffset, READ_BYTES);
      try {
        // Damaged letters may be open, and another replica may yet supply them.
        if (hole && !hole.isLost) return reached;
        if (log.reader !== reader) return 0;
        for (const batch of batches.filter(({ kind }) => kind === 'data')) {
          for (const [offset, origin] of letterOriginsIn(await unpackBatchOffThread(batch))) {
            if (!origin || !isRedriven(await runsOf(origin), { origin: origin.partition, partition, offset }))
              return offset;
          }
        }
      } finally {
        log.pool.give(buffer);
      }
      reached = nextOffset;
      this.#redrivenEnds.set(reader, reached);
    }
    return reached;
  }
}
