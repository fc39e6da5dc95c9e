import { KIB, type Partition, partitionName } from '@metaq/common/protocol';
import { type LetterOrigin, letterOriginsIn, unpackBatchOffThread } from '@metaq/common/records';
import {
  isRedriven,
  type RedriveRangeProgress,
  type Registry,
  readRedriveRanges,
} from '@metaq/common/zookeeper';
import type { PartitionLog } from '../log/partition-log.ts';
import type { StoredTopic } from './data-folder.ts';
import { groupPositions } from './group-positions.ts';

const READ_BYTES = 256 * KIB;

/**
 * Finds how much of a dead-letter partition may expire: the dead letters before the first one that has not been
 * redriven or that a group has yet to read. Each replica decides this from its own log and ZooKeeper. A dead letter is
 * kept unless ZooKeeper shows it as redriven, so an outage or a loss of ZooKeeper expires nothing.
 */
export class DeadLetterRetention {
  readonly #registry: Registry;
  readonly #brokerId: number;
  /** Remembers for each log the offset below which all dead letters are redriven. A truncation invalidates it. */
  readonly #redrivenEnds = new WeakMap<PartitionLog, { offset: number; rewriteCount: number }>();

  constructor(registry: Registry, brokerId: number) {
    this.#registry = registry;
    this.#brokerId = brokerId;
  }

  /** Resolves to the first offset that must be kept. The search stops at `endOffset`. */
  async firstNeeded(topic: StoredTopic, log: PartitionLog, endOffset: number): Promise<number> {
    const registry = this.#registry;
    if (endOffset <= log.startOffset || !registry.connected) return 0;
    const partition = partitionName(this.#brokerId, log.spec.index);
    const firstPending = await this.#findFirstPending(topic, partition, log, endOffset);
    // Reading every group's offset is costly, and is of no use while the first segment has to stay.
    if (log.segmentAt(firstPending) === log.segments[0]) return 0;
    await registry.sync();
    const readers = await groupPositions(registry, topic.name, [partition]);
    return readers.reduce((first, { offsets }) => Math.min(first, ...offsets), firstPending);
  }

  async #findFirstPending(
    topic: StoredTopic,
    partition: Partition,
    log: PartitionLog,
    endOffset: number,
  ): Promise<number> {
    const { rewriteCount } = log;
    const rangesByOrigin = new Map<string, RedriveRangeProgress[]>();
    const rangesOf = async (origin: LetterOrigin): Promise<RedriveRangeProgress[]> => {
      // A name cannot contain a line break, so the key is unambiguous.
      const key = `${origin.group}\n${origin.topic}`;
      const ranges =
        rangesByOrigin.get(key) ??
        (await readRedriveRanges(this.#registry, { ...origin, letterTopicId: topic.id }));
      rangesByOrigin.set(key, ranges);
      return ranges;
    };

    const known = this.#redrivenEnds.get(log);
    let reached = Math.max(log.startOffset, known?.rewriteCount === rewriteCount ? known.offset : 0);
    // A broker that stops closes its ZooKeeper connection first, which also ends a long search.
    while (reached < endOffset && this.#registry.connected) {
      const { batches, buffer, nextOffset, hole } = await log.read(reached, endOffset, READ_BYTES);
      try {
        // Damaged dead letters may still need a redrive, and another replica may yet supply them.
        if (hole && !hole.isLost) return reached;
        if (log.rewriteCount !== rewriteCount) return 0;
        for (const batch of batches.filter(({ kind }) => kind === 'data')) {
          for (const [offset, origin] of letterOriginsIn(await unpackBatchOffThread(batch))) {
            if (
              !origin ||
              !isRedriven(await rangesOf(origin), { origin: origin.partition, partition, offset })
            )
              return offset;
          }
        }
      } finally {
        log.pool.give(buffer);
      }
      reached = nextOffset;
      this.#redrivenEnds.set(log, { offset: reached, rewriteCount });
    }
    return reached;
  }
}
