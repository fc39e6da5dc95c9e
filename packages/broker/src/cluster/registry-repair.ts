/**
 * Brings a registry that was restored from an older copy, or replaced by an empty one, up to date with what one data
 * folder knows, and logs what was lost. Every replica does this as it starts, before it hosts a topic. Each step may be
 * repeated, after a crash or by another replica.
 */

import { inParallel } from '@metaq/common/async';
import { type Logger, quote } from '@metaq/common/protocol';
import {
  beginOperations,
  codecs,
  forgetTopic,
  isRefused,
  paths,
  type Registry,
  readNode,
  repeatIfLost,
  type TopicNode,
  updateNode,
  type Versioned,
  withEpochsAbove,
} from '@metaq/common/zookeeper';
import type { DataFolder, StoredTopic } from '../topics/data-folder.ts';
import type { Admission } from './admission.ts';
import type { CounterState } from './rollback-counter.ts';

export interface RepairParts {
  brokerId: number;
  registry: Registry;
  folder: DataFolder;
  /** What the folder remembers of the registry. A folder that only version 0.1.0 has used remembers nothing. */
  remembered: Readonly<CounterState> | undefined;
  logger: Logger;
}

const PARALLEL_REQUESTS = 32;

export async function repairRegistry(parts: RepairParts, { stamp, restored }: Admission): Promise<void> {
  const { registry, remembered, logger } = parts;
  const asOf = restored?.timeMs === undefined ? undefined : new Date(restored.timeMs).toISOString();
  logger.error(
    { asOf },
    asOf === undefined
      ? "ZooKeeper has no record of this replica's last run. Groups' offsets and key layouts from that run may be lost"
      : `ZooKeeper has been restored to about ${asOf}. Groups' offsets and key layouts have gone back to that time, so ` +
          'groups repeat what they have read since',
  );
  await repeatIfLost(async () => {
    await repeatDeletions(parts);
    await inParallel(stamp.topics, PARALLEL_REQUESTS, (topic) => repairTopic(parts, topic));
    await reportLostGroups(parts);
    await repairDrain(parts);
    await restorePrepared(parts);
  });
  // This write comes last, because brokers distrust exactly those transactions whose nodes are older than it.
  await updateNode(
    registry,
    paths.cluster,
    codecs.cluster,
    (cluster) => cluster && withEpochsAbove(cluster, remembered?.claimEpoch ?? 0),
  );
}

/** Deletes again the topics that have come back, and brings back the tombstones of all deleted topics. */
async function repeatDeletions(parts: RepairParts): Promise<void> {
  const { registry, folder } = parts;
  if (folder.deletedTopicIds.size === 0) return;
  await registry.ensure(paths.deletedTopics);
  await inParallel(await registry.children(paths.topics), PARALLEL_REQUESTS, (name) =>
    deleteIfReturned(parts, name),
  );
  const listed = new Set((await registry.children(paths.deletedTopics)).map(Number));
  const missing = [...folder.deletedTopicIds].filter((id) => !listed.has(id));
  await inParallel(missing, PARALLEL_REQUESTS, (id) => registry.ensure(paths.deletedTopic(id)));
}

async function deleteIfReturned({ registry, folder, logger }: RepairParts, name: string): Promise<void> {
  const forgetOffsets = async (): Promise<void> => {
    for (const group of await registry.children(paths.groups)) await forgetTopic(registry, group, name);
  };
  for (;;) {
    const node = await readTopic(registry, name);
    if (!node || !folder.deletedTopicIds.has(node.value.id)) return;
    try {
      // The offsets go first, or a crash would leave them to a later topic of the same name.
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

/** A missing node is only logged here. Hosting the topic creates it again, under the id that the folder has. */
async function repairTopic({ registry, logger }: RepairParts, stored: StoredTopic): Promise<void> {
  const { name, id, overrides } = stored;
  if (!(await readTopic(registry, name))) {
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

async function reportLostGroups({ registry, remembered, logger }: RepairParts): Promise<void> {
  const listed = new Set(await registry.children(paths.groups));
  for (const group of remembered?.groups.filter((name) => !listed.has(name)) ?? []) {
    logger.warn(
      { group },
      `ZooKeeper has lost group ${quote(group)}. It starts from its "from" option, unless "metaq groups reset" puts it back`,
    );
  }
}

/** The operator decides about a drain. But one that has come back must not say that the broker can be stopped. */
async function repairDrain({ brokerId, registry, remembered, logger }: RepairParts): Promise<void> {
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

/** Without its node, a prepared transaction counts as aborted, and its messages would be discarded. */
async function restorePrepared({ registry, remembered, logger }: RepairParts): Promise<void> {
  for (const [token, node] of remembered?.prepared ?? []) {
    const subject = `The prepared transaction ${quote(node.id)}`;
    const fields = { transaction: node.id, token };
    const standing = await readNode(registry, paths.transaction(token), codecs.transaction);
    if (standing && standing.value.state !== 'open') continue;
    try {
      if (standing)
        await registry.write(paths.transaction(token), codecs.transaction.encode(node), standing.version);
      else await registry.transact(beginOperations(token, node));
    } catch (error) {
      if (!isRefused(error, 'node-exists', 'bad-version', 'no-node')) throw error;
      // If the first operation was refused, another replica has just put it back.
      if (error.index > 0)
        logger.error(fields, `${subject} is lost, because ZooKeeper holds another transaction with that id`);
      continue;
    }
    logger.warn(fields, `${subject} was missing from ZooKeeper, and has been put back`);
  }
}

function readTopic(registry: Registry, name: string): Promise<Versioned<TopicNode> | undefined> {
  return readNode(registry, paths.topic(name), codecs.topic);
}
