import { inParallel } from '@metaq/common/async';
import { isPartition, type Logger, parsePartition } from '@metaq/common/protocol';
import {
  codecs,
  decodeReadOffset,
  paths,
  type Registry,
  readNode,
  repeatIfLost,
} from '@metaq/common/zookeeper';
import { offsetAfterLosses } from '../log/lost-offsets.ts';
import { markerBatch } from '../log/marker-batch.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { LeaderEpoch } from '../replication/leader-epoch.ts';
import type { HostedTopics } from '../topics/hosted-topics.ts';

/** Running consumers reconnect within this long. A later fetch past the end of a log is more likely a mistake. */
const READERS_RETURN_MS = 60_000;
const PARALLEL_REQUESTS = 16;

/**
 * Detects that a log has lost its tail although the files show no sign of it, from consumers that have read past its
 * end. That happens when damage coincides with a power cut, or when a snapshot from the broker's last second is
 * restored. The broker uses it only after an unclean stop.
 */
export class TailLossDetector {
  readonly #logger: Logger;
  readonly #untilMs = performance.now() + READERS_RETURN_MS;
  /** The logs to which a fetch has added a gap. That is allowed once for each, so that no client can use up the offsets. */
  readonly #moved = new WeakSet<PartitionLog>();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** Raises the floor of each log that ends below a group's offset or a published seal. Call it before leading. */
  async checkStoredOffsets(
    registry: Registry,
    brokerId: number,
    storageId: string,
    topics: HostedTopics,
  ): Promise<void> {
    const highest = new Map<PartitionLog, number>();
    const note = (name: string, partition: string, readOffset: number): void => {
      const topic = topics.named(name);
      const parsed = isPartition(partition) ? parsePartition(partition) : undefined;
      if (parsed?.brokerId !== brokerId || !topic || parsed.index >= topic.stored.partitions) return;
      const log = topic.log(parsed.index);
      if (readOffset > (highest.get(log) ?? 0)) highest.set(log, readOffset);
    };
    await repeatIfLost(async () => {
      await inParallel(await registry.children(paths.groups), PARALLEL_REQUESTS, async (group) => {
        const names = await registry.children(paths.groupOffsets(group));
        await inParallel(names, PARALLEL_REQUESTS, async (name) => {
          const progress = topics.named(name) ? await readProgress(registry, group, name, brokerId) : [];
          for (const [partition, offset] of progress) note(name, partition, offset);
        });
      });
      await inParallel(topics.catalog, PARALLEL_REQUESTS, async ({ name }) => {
        const keys = (await readNode(registry, paths.topic(name), codecs.topic))?.value.keys;
        for (const { seals = {} } of keys?.generations ?? [])
          for (const [partition, offset] of Object.entries(seals)) note(name, partition, offset);
      });
    });
    // A replica that has left the in-sync set meanwhile is merely behind its leader.
    const set = await repeatIfLost(() => readNode(registry, paths.replicaSet(brokerId), codecs.replicaSet));
    if (!set?.value.inSync.includes(storageId)) return;
    for (const [log, readOffset] of highest) log.raiseFloor(this.#offsetAfter(log, readOffset) ?? 0);
  }

  /** Appends a gap because a consumer has fetched past the end of `log`. Call it only on a broker without replicas. */
  onFetchPastEnd(leaderEpoch: LeaderEpoch, log: PartitionLog, readOffset: number): void {
    if (performance.now() > this.#untilMs || this.#moved.has(log)) return;
    const nextOffset = this.#offsetAfter(log, readOffset);
    if (nextOffset === undefined) return;
    leaderEpoch.append(log, markerBatch('gap', { span: nextOffset - log.endOffset, reason: 'damage' }));
    this.#moved.add(log);
  }

  #offsetAfter(log: PartitionLog, readOffset: number): number | undefined {
    const knownEnd = Math.max(log.endOffset, log.floorOffset);
    const nextOffset = offsetAfterLosses(knownEnd, [{ baseOffset: readOffset - 1 }]);
    if (nextOffset === knownEnd) return undefined;
    this.#logger.error(
      { partition: log.key, fromOffset: log.endOffset, toOffset: nextOffset, position: readOffset },
      'A reader has read past the end of this log, so its last messages are lost. Consumers are told of a gap',
    );
    return nextOffset;
  }
}

/** Returns how far a group has read each of the broker's partitions of a topic, including ranges above its offset. */
async function readProgress(
  registry: Registry,
  group: string,
  topic: string,
  brokerId: number,
): Promise<[partition: string, offset: number][]> {
  const parent = paths.offsets(group, topic);
  const withRanges = await registry.children(paths.allFinishedRanges(group, topic));
  const own = (await registry.children(parent)).filter((partition) => partition.startsWith(`${brokerId}-`));
  const progress = own.filter(isPartition).map(async (partition): Promise<[string, number]> => {
    const node = await registry.read(paths.child(parent, partition));
    const rangesPath = paths.finishedRanges(group, topic, partition);
    const ranges = withRanges.includes(partition) ? await registry.read(rangesPath) : undefined;
    // Clients write these nodes, so one that holds no number must not keep the broker from starting.
    return [partition, decodeReadOffset(node, ranges)];
  });
  return Promise.all(progress);
}
