/**
 * Repairs ZooKeeper's data after it was restored from a snapshot or lost, from what one data folder knows, and logs
 * what cannot be repaired. Each replica does so at startup, before it hosts a topic. Every step is safe to repeat.
 */

import { inParallel } from '@metaq/common/async';
import { type Logger, quote } from '@metaq/common/protocol';
import {
  beginOperations,
  codecs,
  forgetTopicInGroups,
  isRefused,
  paths,
  type Registry,
  readNode,
  repeatIfLost,
  type TopicNode,
  updateNode,
  withEpochsAbove,
} from '@metaq/common/zookeeper';
import type { DataFolder, StoredTopic } from '../topics/data-folder.ts';
import type { Admission } from './admission.ts';
import type { CounterState } from './rollback-counter.ts';

export interface RepairOptions {
  brokerId: number;
  registry: Registry;
  folder: DataFolder;
  /** The folder's copy of ZooKeeper's metadata. A folder that only release 0.1.0 has used has none. */
  remembered: Readonly<CounterState> | undefined;
  logger: Logger;
}

const PARALLEL_REQUESTS = 32;

export async function repairRegistry(options: RepairOptions, { stamp, restored }: Admission): Promise<void> {
  const { registry, remembered, logger } = options;
  const asOf = restored?.timeMs === undefined ? undefined : new Date(restored.timeMs).toISOString();
  logger.error(
    { asOf },
    asOf === undefined
      ? "ZooKeeper has no record of this replica's last run. Groups' offsets and key layouts from that run may be lost"
      : `ZooKeeper has been restored to about ${asOf}. Groups' offsets and key layouts have gone back to that time, so ` +
          'groups repeat what they have read since',
  );
  await repeatIfLost(async () => {
    await repeatDeletions(options);
    await inParallel(stamp.topics, PARALLEL_REQUESTS, (topic) => repairTopic(options, topic));
    if (remembered?.clusterId === stamp.clusterId) await restoreOtherTopics(options);
    await reportLostGroups(options);
    await repairDrain(options);
    await restorePrepared(options);
  });
  // This write comes last, because brokers treat exactly the transactions whose nodes are older than it as restored.
  const epoch = remembered?.claimEpoch ?? 0;
  await updateNode(registry, paths.cluster, codecs.cluster, (node) => node && withEpochsAbove(node, epoch));
}

/** Deletes the topics that the restore has brought back, and recreates the tombstones of all deleted topics. */
async function repeatDeletions(options: RepairOptions): Promise<void> {
  const { registry, folder } = options;
  if (folder.deletedTopicIds.size === 0) return;
  await registry.ensure(paths.deletedTopics);
  const names = await registry.children(paths.topics);
  await inParallel(names, PARALLEL_REQUESTS, (name) => deleteIfReturned(options, name));
  const listed = new Set((await registry.children(paths.deletedTopics)).map(Number));
  const missing = [...folder.deletedTopicIds].filter((id) => !listed.has(id));
  await inParallel(missing, PARALLEL_REQUESTS, (id) => registry.ensure(paths.deletedTopic(id)));
}

async function deleteIfReturned({ registry, folder, logger }: RepairOptions, name: string): Promise<void> {
  const forgetOffsets = (): Promise<void> => forgetTopicInGroups(registry, name);
  for (;;) {
    const node = await readNode(registry, paths.topic(name), codecs.topic);
    if (!node || !folder.deletedTopicIds.has(node.value.id)) return;
    try {
      // The offsets are deleted first, or a crash would leave them to a later topic of the same name.
      await forgetOffsets();
      await registry.ensure(paths.deletedTopic(node.value.id));
      await registry.remove(paths.topic(name), node.version);
      // A consumer that was left running may have written its offsets again meanwhile.
      await forgetOffsets();
      logger.warn(
        { topic: name },
        `Topic ${quote(name)} had been deleted since the copy of ZooKeeper. It is deleted again, with its groups' offsets`,
      );
    } catch (error) {
      if (!isRefused(error, 'bad-version', 'no-node', 'not-empty')) throw error;
    }
  }
}

/** Restores a topic's settings. A missing node is only logged, since hosting the topic recreates it under its old id. */
async function repairTopic({ registry, logger }: RepairOptions, stored: StoredTopic): Promise<void> {
  const { name, id, overrides } = stored;
  if (!(await readNode(registry, paths.topic(name), codecs.topic))) {
    logger.warn(
      { topic: name },
      `ZooKeeper has lost topic ${quote(name)}. Its messages stay. Its groups have no offsets, and its keys may get other partitions`,
    );
    return;
  }
  const lacksSettings = (node: TopicNode | undefined): node is TopicNode =>
    node?.id === id && (node.overrides?.revision ?? 0) < (overrides?.revision ?? 0);
  await updateNode(registry, paths.topic(name), codecs.topic, (node) =>
    lacksSettings(node) ? { ...node, overrides } : undefined,
  );
}

/** Recreates the nodes of the topics that leave this broker out. Their own brokers list their partitions there again. */
async function restoreOtherTopics({ registry, folder, remembered }: RepairOptions): Promise<void> {
  await inParallel(remembered?.otherTopics ?? [], PARALLEL_REQUESTS, async ([name, node]) => {
    if (folder.deletedTopicIds.has(node.id) || (await registry.read(paths.deletedTopic(node.id)))) return;
    await updateNode(registry, paths.topic(name), codecs.topic, (existing) => (existing ? undefined : node));
  });
}

async function reportLostGroups({ registry, remembered, logger }: RepairOptions): Promise<void> {
  const listed = new Set(await registry.children(paths.groups));
  for (const group of remembered?.groups.filter((name) => !listed.has(name)) ?? []) {
    logger.warn(
      { group },
      `ZooKeeper has lost group ${quote(group)}. It starts from its "from" option, unless "metaq groups reset" puts it back`,
    );
  }
}

/** Warns of a drain that the restore has lost or brought back. One that is back must not claim to be finished. */
async function repairDrain({ brokerId, registry, remembered, logger }: RepairOptions): Promise<void> {
  if (!remembered) return;
  const drain = await updateNode(registry, paths.drain(brokerId), codecs.drain, (node) =>
    node?.isDone && !remembered.isDraining ? { ...node, isDone: false } : undefined,
  );
  if (!drain && remembered.isDraining) {
    logger.warn(
      {},
      `ZooKeeper has lost the drain of broker ${brokerId}, which is back in service. Run "metaq brokers drain ${brokerId}" again`,
    );
  } else if (drain && !remembered.isDraining) {
    logger.warn(
      {},
      `A drain of broker ${brokerId} has come back. If it had been cancelled, run "metaq brokers drain ${brokerId} --cancel" again`,
    );
  }
}

/** Recreates the nodes of prepared transactions. One without a node counts as aborted, and its messages are discarded. */
async function restorePrepared({ registry, remembered, logger }: RepairOptions): Promise<void> {
  for (const [token, node] of remembered?.prepared ?? []) {
    const subject = `The prepared transaction ${quote(node.id)}`;
    const fields = { transaction: node.id, token };
    const existing = await readNode(registry, paths.transaction(token), codecs.transaction);
    if (existing && existing.value.state !== 'open') continue;
    try {
      if (existing)
        await registry.write(paths.transaction(token), codecs.transaction.encode(node), existing.version);
      else await registry.transact(beginOperations(token, node));
    } catch (error) {
      if (!isRefused(error, 'node-exists', 'bad-version', 'no-node')) throw error;
      // If it was the first operation that failed, another replica has just recreated the node.
      if (error.index > 0)
        logger.error(fields, `${subject} is lost, because ZooKeeper holds another transaction with that id`);
      continue;
    }
    logger.warn(fields, `${subject} was missing from ZooKeeper, and has been put back`);
  }
}
