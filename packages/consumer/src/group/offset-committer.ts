import { allEnded, Mutex } from '@metaq/common/async';
import type { TransactionOutcome } from '@metaq/common/client';
import { MetaqError, type Partition } from '@metaq/common/protocol';
import {
  codecs,
  decodeFinishedRanges,
  encodeFinishedRanges,
  fencedWrite,
  type Operation,
  paths,
  retryRequest,
  splitIntoRequests,
  untilSessionEnds,
  type WriteConflict,
  type ZooKeeperSession,
} from '@metaq/common/zookeeper';
import type { Claim, ProgressNode } from '../partition/claim.ts';
import { OffsetSet } from '../partition/offset-set.ts';
import { type Commit, PartitionProgress } from '../partition/progress.ts';
import { describePartition, type TopicPartition } from '../topic-partition.ts';
import type { MemberName } from './membership.ts';
import type { OwnershipListener } from './ownership.ts';

/** A partition that had no owner when its offset node was read. Without `version`, it has no such node yet. */
export interface UnownedPartition {
  partition: Partition;
  committed: OffsetSet;
  version: number | undefined;
  /** The epoch comes from the zxid of the node's last write. Every claim is a write, so it rises from one to the next. */
  epoch: number;
}

/**
 * A node's version is 32 bits and wraps, after which -1 would match any version. Transactions can get a node there in
 * weeks, so the owner gives up a node that is half way, and the next claim replaces it.
 */
export const MAX_NODE_VERSION = 2 ** 30;

/** What the committer knows of a partition that it owns. */
interface OwnedPartition {
  readonly claim: Claim;
  /** The fence: the offset node has this version unless someone else has written it. */
  version: number;
  /** Someone has set the offset under this owner. Their offset stands, so this claim writes no more. */
  isOverruled: boolean;
  /** The progress's generation at the latest write. */
  writtenGeneration: number;
  /** Whether the node for finished ranges is known to exist. */
  hasRangesNode: boolean;
  readonly writeLock: Mutex;
}

interface PartitionWrite {
  owned: OwnedPartition;
  commit: Commit;
}

type Purpose = 'commit' | 'release';

/**
 * Commits a member's offsets in one ZooKeeper session. Only a partition's owner may commit, so it also claims and
 * releases partitions. It makes every write to their offset nodes, owner nodes and finished ranges.
 *
 * Each claim raises the offset node's version, and each write names the version that it expects. So a former owner can
 * neither commit nor release, whatever it believes.
 */
export class OffsetCommitter {
  readonly session: ZooKeeperSession;
  readonly #name: MemberName;
  readonly #listener: Pick<OwnershipListener, 'onClaimed' | 'onLost'>;
  readonly #isCopy: boolean;
  readonly #owned = new Map<Claim, OwnedPartition>();

  /** With `isCopy`, an offset store has the real offsets, so there are no finished ranges and no transactions. */
  constructor(
    session: ZooKeeperSession,
    name: MemberName,
    listener: Pick<OwnershipListener, 'onClaimed' | 'onLost'>,
    isCopy = false,
  ) {
    this.session = session;
    this.#name = name;
    this.#listener = listener;
    this.#isCopy = isCopy;
  }

  get claims(): Claim[] {
    return [...this.#owned.keys()];
  }

  /** Resolves to whether it got them all. If not, something has changed since they were read. */
  async claim(topic: string, partitions: readonly UnownedPartition[]): Promise<boolean> {
    const requests = splitIntoRequests(partitions, ({ committed }) => rangeBytesOf(committed));
    return (await allEnded(requests.map((some) => this.#claim(topic, some)))).every(Boolean);
  }

  async commit(): Promise<void> {
    const changed = [...this.#owned.values()].filter((owned) => isChange(writeOf(owned)));
    await this.#writeLocked(changed, 'commit');
    const worn = [...this.#owned.values()].filter(({ version }) => version >= MAX_NODE_VERSION);
    if (worn.length > 0) this.#listener.onLost(worn.map(({ claim }) => claim));
  }

  async release(claims: readonly Claim[]): Promise<void> {
    await this.#writeLocked(
      claims.flatMap((claim) => this.#owned.get(claim) ?? []),
      'release',
    );
  }

  async #claim(topic: string, partitions: UnownedPartition[]): Promise<boolean> {
    const { session } = this;
    const { group, consumerId } = this.#name;
    const operations = partitions.flatMap(({ partition, committed, version }): Operation[] => [
      { type: 'create', path: paths.owner(group, topic, partition), data: consumerId, ephemeral: true },
      ...rewriteOf(paths.offset(group, topic, partition), codecs.offset.encode(committed.offset), version),
      ...this.#rangesWriteOf({ topic, partition }, committed),
    ]);
    const conflict = await this.#send(operations);
    if (conflict) {
      // A transaction is applied whole, so one owner node tells for all.
      const { path } = operations[0] as Operation;
      const owner = conflict.isInDoubt ? await this.#retry(() => session.read(path)) : undefined;
      if (owner?.owner !== session.id) return false;
    }
    if (session.ended) return false;
    this.#listener.onClaimed(partitions.map((partition) => this.#own(topic, partition)));
    return true;
  }

  #own(topic: string, { partition, committed, version, epoch }: UnownedPartition): Claim {
    const name = describePartition({ topic, partition });
    const progress = new PartitionProgress(name, committed, this.#isCopy ? 0 : undefined);
    // A producer's transaction writes in this committer's place, under the same fence and the same lock.
    const node: ProgressNode = {
      lock: () => owned.writeLock.acquire(),
      operationsFor: async (commit) => {
        await this.#ensureRangesNode({ owned, commit });
        if (!this.#owned.has(claim) || owned.isOverruled) throw notOwned(claim);
        return this.#operationsOf({ owned, commit }, 'commit');
      },
      onWritten: (commit) => noteWritten({ owned, commit }),
      resolve: (commit) => this.#resolve({ owned, commit }),
      lose: () => this.#listener.onLost([claim]),
    };
    const claim: Claim = {
      topic,
      partition,
      epoch,
      lease: this.session,
      progress,
      node: this.#isCopy ? undefined : node,
    };
    const owned: OwnedPartition = {
      claim,
      version: version === undefined || isWorn(version) ? 0 : version + 1,
      isOverruled: false,
      writtenGeneration: progress.generation,
      hasRangesNode: committed.bounds.length > 0,
      writeLock: new Mutex(),
    };
    this.#owned.set(claim, owned);
    return claim;
  }

  /** Races a transaction's write with one that changes nothing. Both expect one version, so only one is applied. */
  async #resolve({ owned, commit }: PartitionWrite): Promise<TransactionOutcome> {
    const { progress } = owned.claim;
    const unchanged = { owned, commit: progress.unchangedCommit() };
    owned.hasRangesNode = false;
    if (await this.#send(this.#operationsOf(unchanged, 'commit'))) {
      const { isOwner, version, holds } = await this.#readNodes(owned);
      if (!isOwner || version !== owned.version + 1 || progress.isStored(commit)) return 'unknown';
      if (holds(commit)) return 'committed';
      if (!holds(unchanged.commit)) return 'unknown';
    }
    noteWritten(unchanged);
    return 'aborted';
  }

  /** Partitions share requests, yet each has one write at a time. All locks are asked for at once, so none deadlock. */
  #writeLocked(partitions: OwnedPartition[], purpose: Purpose): Promise<unknown> {
    return allEnded(
      splitIntoRequests(partitions).map(async (some) => {
        const unlocks = await Promise.all(some.map(({ writeLock }) => writeLock.acquire()));
        try {
          await this.#write(new Set(some), purpose);
        } finally {
          for (const unlock of unlocks) unlock();
        }
      }),
    );
  }

  async #write(pending: Set<OwnedPartition>, purpose: Purpose): Promise<void> {
    for (;;) {
      const due = Array.from(pending, writeOf).filter(
        (write) => this.#owned.has(write.owned.claim) && (purpose === 'release' || isChange(write)),
      );
      const [writes] = splitIntoRequests(due, ({ commit }) => rangeBytesOf(commit.offsets));
      if (!writes) return;
      await Promise.all(writes.map((write) => this.#ensureRangesNode(write)));
      const conflict = await this.#send(writes.flatMap((write) => this.#operationsOf(write, purpose)));
      if (conflict) {
        await this.#findCause(writes, conflict);
        continue;
      }
      for (const write of writes) {
        pending.delete(write.owned);
        if (purpose === 'release') this.#owned.delete(write.owned.claim);
        else noteWritten(write);
      }
    }
  }

  async #ensureRangesNode({ owned, commit }: PartitionWrite): Promise<void> {
    if (owned.hasRangesNode || owned.isOverruled || commit.offsets.bounds.length === 0) return;
    const { topic, partition } = owned.claim;
    await this.#retry(() => this.session.ensure(paths.finishedRanges(this.#name.group, topic, partition)));
    owned.hasRangesNode = true;
  }

  #operationsOf({ owned, commit: { offsets } }: PartitionWrite, purpose: Purpose): Operation[] {
    const { claim, version, isOverruled } = owned;
    const path = paths.offset(this.#name.group, claim.topic, claim.partition);
    const writes: Operation[] = [
      { type: 'write', path, data: codecs.offset.encode(offsets.offset), version },
      ...this.#rangesWriteOf(claim, offsets),
    ];
    if (purpose === 'commit') return writes;
    const remove: Operation = {
      type: 'remove',
      path: paths.owner(this.#name.group, claim.topic, claim.partition),
    };
    // A node that is gone has no version to check.
    if (isOverruled) return version < 0 ? [remove] : [{ type: 'check', path, version }, remove];
    return [...writes, remove];
  }

  /** Ranges count only if they were written with the offset, so a commit that has none need not clear the old ones. */
  #rangesWriteOf({ topic, partition }: TopicPartition, { offset, bounds }: OffsetSet): Operation[] {
    if (bounds.length === 0) return [];
    const path = paths.finishedRanges(this.#name.group, topic, partition);
    return [{ type: 'write', path, data: encodeFinishedRanges(offset, bounds) }];
  }

  /** Finds out why a request was refused, partition by partition, and reports the partitions that are lost. */
  async #findCause(writes: PartitionWrite[], { isInDoubt }: WriteConflict): Promise<void> {
    const lost: Claim[] = [];
    const review = async ({ owned, commit }: PartitionWrite): Promise<void> => {
      const { isOwner, version, holds } = await this.#readNodes(owned);
      owned.hasRangesNode = false;
      if (isOwner && version === owned.version) return;
      if (isOwner && isInDoubt && version === owned.version + 1 && holds(commit))
        return noteWritten({ owned, commit });
      if (!isOwner) this.#owned.delete(owned.claim);
      owned.version = version;
      owned.isOverruled = true;
      lost.push(owned.claim);
    };
    try {
      await allEnded(writes.map(review));
    } finally {
      if (lost.length > 0) this.#listener.onLost(lost);
    }
  }

  /** The owner node is read last: if it is still this session's, no other claim made the offset node's version. */
  async #readNodes({
    claim: { topic, partition },
  }: OwnedPartition): Promise<{ isOwner: boolean; version: number; holds(commit: Commit): boolean }> {
    const [node, ranges, owner] = await this.#retry(() =>
      Promise.all(
        [paths.offset, paths.finishedRanges, paths.owner].map((pathOf) =>
          this.session.read(pathOf(this.#name.group, topic, partition)),
        ),
      ),
    );
    const stored = new OffsetSet(Number(node?.data), decodeFinishedRanges(node, ranges));
    return {
      isOwner: owner?.owner === this.session.id,
      version: node?.version ?? -1,
      holds: ({ offsets }) => offsets.equals(stored),
    };
  }

  #send(operations: readonly Operation[]): Promise<WriteConflict | undefined> {
    return fencedWrite(this.session, operations, untilSessionEnds(this.session));
  }

  #retry<T>(request: () => Promise<T>): Promise<T> {
    return retryRequest(untilSessionEnds(this.session), request);
  }
}

/** Kafka's commits name no version, so they may have taken a node past the wrap. */
function isWorn(version: number): boolean {
  return version >= MAX_NODE_VERSION || version < 0;
}

function rewriteOf(path: string, data: string, version: number | undefined): Operation[] {
  const create: Operation = { type: 'create', path, data };
  if (version === undefined) return [create];
  if (isWorn(version)) return [{ type: 'remove', path, version }, create];
  return [{ type: 'write', path, data, version }];
}

/** Returns at least the size of the ranges' write: a long path, and for each bound 16 digits and a comma. */
function rangeBytesOf({ bounds }: OffsetSet): number {
  return bounds.length === 0 ? 0 : 2000 + 17 * bounds.length;
}

function writeOf(owned: OwnedPartition): PartitionWrite {
  return { owned, commit: owned.claim.progress.commit() };
}

/** A seek is written even if its offset is the stored one, since a write that is under way may be about to move that. */
function isChange({ owned, commit }: PartitionWrite): boolean {
  if (owned.isOverruled) return false;
  return commit.generation > owned.writtenGeneration || !owned.claim.progress.isStored(commit);
}

function noteWritten({ owned, commit }: PartitionWrite): void {
  owned.version++;
  owned.writtenGeneration = Math.max(owned.writtenGeneration, commit.generation);
  owned.claim.progress.onCommitted(commit);
}

export function notOwned(partition: TopicPartition): MetaqError {
  const text = `The transaction was aborted: ${describePartition(partition)} is no longer owned by the consumer.`;
  return new MetaqError('TRANSACTION_ABORTED', text, { outcome: 'not-written' });
}
