import { inParallel } from '@metaq/common/async';
import { isPartition, type Logger, parsePartition } from '@metaq/common/protocol';
import { codecs, paths, type Registry, readNode, repeatIfLost } from '@metaq/common/zookeeper';
import { offsetAfterLosses } from '../log/lost-offsets.ts';
import { markerBatch } from '../log/marker-batch.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { LeaderEpoch } from '../replication/leader-epoch.ts';
import type { HostedTopics } from '../topics/hosted-topics.ts';

/** Readers that were running come back within seconds. A later position past the end is more likely a mistake. */
const READERS_RETURN_MS = 60_000;
const PARALLEL_REQUESTS = 16;

/**
 * Finds messages that a broker has lost although its folder shows no sign of them, by readers that have read
 * past the end of a log. That happens after damage together with a power cut, and after the restore of a
 * snapshot from the broker's last second. It exists only in a run that follows an unclean stop.
 */
export class TailLossDetector {
  readonly #logger: Logger;
  readonly #untilMs = performance.now() + READERS_RETURN_MS;
  /** Each log is moved on by a reader once, so that no reader can use up its offsets. */
  readonly #moved = new WeakSet<PartitionLog>();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** Makes each log that ends below a group's offset or a published seal owe a gap. Call it before the broker can lead. */
  async checkStoredOffsets(
    registry: Registry,
    brokerId: number,
    storageId: string,
    topics: HostedTopics,
  ): Promise<void> {
    const highest = new Map<PartitionLog, number>();
    const note = (name: string, partition: string, position: number): void => {
      const topic = topics.named(name);
      const place = isPartition(partition) ? parsePartition(partition) : undefined;
      if (place?.brokerId !== brokerId || !topic || place.index >= topic.stored.partitions) return;
      const log = topic.log(place.index);
      if (position > (highest.get(log) ?? 0)) highest.set(log, position);
    };
    await repeatIfLost(async () => {
      await inParallel(await registry.children(paths.groups), PARALLEL_REQUESTS, async (group) => {
        const names = (await registry.children(paths.groupOffsets(group))).filter((name) =>
          topics.named(name),
        );
        await inParallel(names, PARALLEL_REQUESTS, async (name) => {
          const parent = paths.offsets(group, name);
          const own = (await registry.children(parent)).filter((each) => each.startsWith(`${brokerId}-`));
          // Clients write these nodes, so one that holds no number must not keep the broker from starting.
          const nodes = await Promise.all(
            own.map((partition) => registry.read(paths.child(parent, partition))),
          );
          for (const [at, partition] of own.entries())
            note(name, partition, Number.parseInt(nodes[at]?.data ?? '', 10));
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
    for (const [log, position] of highest) log.raiseFloor(this.#offsetAfter(log, position) ?? 0);
  }

  /** For a fetch at `position`, which lies past the end of `log`. It appends a gap, so it is only for a broker without replicas. */
  onFetchPastEnd(leaderEpoch: LeaderEpoch, log: PartitionLog, position: number): void {
    if (performance.now() > this.#untilMs || this.#moved.has(log)) return;
    const nextOffset = this.#offsetAfter(log, position);
    if (nextOffset === undefined) return;
    leaderEpoch.append(log, markerBatch('gap', { span: nextOffset - log.endOffset, reason: 'damage' }));
    this.#moved.add(log);
  }

  #offsetAfter(log: PartitionLog, position: number): number | undefined {
    const knownEnd = Math.max(log.endOffset, log.floorOffset);
    const nextOffset = offsetAfterLosses(knownEnd, [{ baseOffset: position - 1 }]);
    if (nextOffset === knownEnd) return undefined;
    this.#logger.error(
      { partition: log.key, fromOffset: log.endOffset, toOffset: nextOffset, position },
      'A reader has read past the end of this log, so its last messages are lost. Consumers are told of a gap',
    );
    return nextOffset;
  }
}
