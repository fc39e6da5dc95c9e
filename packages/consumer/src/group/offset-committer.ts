import type { TransactionOutcome } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import { codecs, type Operation, paths, type Session, type ZNode } from '@metaq/common/zookeeper';
import { allEnded } from '../all-ended.ts';
import { Acknowledgements, type OffsetNode } from '../partition/transaction-commits.ts';
import type { MemberName } from './membership.ts';
import type { Claim, OwnershipListener } from './ownership.ts';
import { inTransactions, settle, untilAnswered } from './requests.ts';

/** A partition that was free when its offset node was read. Without `version`, it has no such node yet. */
export interface Vacancy {
  partition: Partition;
  offset: number;
  version: number | undefined;
  /** It comes from ZooKeeper's id of the node's last write. Every claim is a write, so it rises from one to the next. */
  epoch: number;
}

/**
 * A version is 32 bits and wraps, after which -1 would match any. Transactions can get a node there in weeks, so one
 * that is half way is given up, and the next claim replaces it.
 */
export const WORN_VERSION = 2 ** 30;

interface Entry extends Claim {
  /** The fence: what the offset node's version is unless someone else has written it. */
  version: number;
  committedOffset: number;
  /** Someone set the offset under this owner. Theirs stands, so this claim writes no more. */
  isOverruled: boolean;
  /** The end of this partition's queue of writes. */
  lastWrite: Promise<unknown> | undefined;
}

/**
 * The partitions that one session owns, and every write to their nodes.
 *
 * Each claim raises the offset node's version, and each write names the version that it expects. So a
 * former owner can neither commit nor release, whatever it believes.
 */
export class Ledger {
  readonly session: Session;
  readonly #name: MemberName;
  readonly #listener: Pick<OwnershipListener, 'onClaimed' | 'onLost'>;
  readonly #entries = new Map<Claim, Entry>();

  constructor(session: Session, name: MemberName, listener: Pick<OwnershipListener, 'onClaimed' | 'onLost'>) {
    this.session = session;
    this.#name = name;
    this.#listener = listener;
  }

  get claims(): Claim[] {
    return [...this.#entries.keys()];
  }

  /** Resolves to whether it got them all. If not, something has changed since they were seen vacant. */
  async claim(topic: string, vacancies: readonly Vacancy[]): Promise<boolean> {
    return (await allEnded(inTransactions(vacancies).map((some) => this.#claim(topic, some)))).every(Boolean);
  }

  async commit(): Promise<void> {
    await this.#enqueue([...this.#entries.values()].filter(isUncommitted), 'commit');
    const worn = [...this.#entries.values()].filter(({ version }) => version >= WORN_VERSION);
    if (worn.length > 0) this.#listener.onLost(worn);
  }

  async release(claims: readonly Claim[]): Promise<void> {
    await this.#enqueue(
      claims.flatMap((claim) => this.#entries.get(claim) ?? []),
      'release',
    );
  }

  async #claim(topic: string, vacancies: Vacancy[]): Promise<boolean> {
    const { session } = this;
    const { group, consumerId } = this.#name;
    const operations = vacancies.flatMap(({ partition, offset, version }): Operation[] => {
      const node = { path: paths.offset(group, topic, partition), data: codecs.offset.encode(offset) };
      return [
        { type: 'create', path: paths.owner(group, topic, partition), data: consumerId, ephemeral: true },
        ...rewriteOf(node, version),
      ];
    });
    const conflict = await settle(session, operations);
    if (conflict) {
      // A transaction lands whole, so one owner node tells for all.
      const path = (operations[0] as Operation).path;
      const owner = conflict.isInDoubt ? await untilAnswered(session, () => session.read(path)) : undefined;
      if (owner?.owner !== session.id) return false;
    }
    if (session.ended) return false;

    const entries = vacancies.map(
      ({ partition, offset, version, epoch }): Entry => ({
        topic,
        partition,
        epoch,
        lease: session,
        finishedOffset: offset,
        version: version === undefined || version >= WORN_VERSION ? 0 : version + 1,
        committedOffset: offset,
        isOverruled: false,
        lastWrite: undefined,
      }),
    );
    for (const entry of entries) {
      entry.acknowledgements = new Acknowledgements(entry, this.#nodeOf(entry));
      this.#entries.set(entry, entry);
    }
    this.#listener.onClaimed(entries);
    return true;
  }

  /** A producer's transaction writes the node in this ledger's place, under the same fence and in the same queue. */
  #nodeOf(entry: Entry): OffsetNode {
    return {
      enqueue(until) {
        const earlier = Promise.allSettled([entry.lastWrite]);
        entry.lastWrite = earlier.then(() => until);
        return earlier;
      },
      writeOf: (offset) =>
        this.#entries.has(entry) && !entry.isOverruled
          ? this.#operationsOf({ entry, offset }, 'commit')[0]
          : undefined,
      onWritten: (offset) => noteCommit({ entry, offset }),
      resolve: (offset) => this.#resolve(entry, offset).catch(() => 'unknown'),
      lose: () => this.#listener.onLost([entry]),
    };
  }

  /** Of the transaction's write and one that changes nothing, only one can land. */
  async #resolve(entry: Entry, offset: number): Promise<TransactionOutcome> {
    const rival = { entry, offset: entry.committedOffset };
    const conflict = await settle(this.session, this.#operationsOf(rival, 'commit'));
    if (conflict) {
      const [node, owner] = await this.#readNodes(entry);
      if (owner?.owner !== this.session.id || node?.version !== entry.version + 1 || offset === rival.offset)
        return 'unknown';
      if (node.data === codecs.offset.encode(offset)) return 'committed';
      if (node.data !== codecs.offset.encode(rival.offset)) return 'unknown';
    }
    noteCommit(rival);
    return 'aborted';
  }

  /** Partitions share transactions, yet each sees its own writes one at a time. */
  #enqueue(entries: Entry[], purpose: Purpose): Promise<unknown> {
    return allEnded(
      inTransactions(entries).map((some) => {
        const earlier = Promise.allSettled(new Set(some.map(({ lastWrite }) => lastWrite)));
        const write = earlier.then(() => this.#write(some, purpose));
        for (const entry of some) entry.lastWrite = write;
        return write;
      }),
    );
  }

  async #write(candidates: Entry[], purpose: Purpose): Promise<void> {
    for (;;) {
      const writes = candidates
        .filter((entry) => this.#entries.has(entry) && (purpose === 'release' || isUncommitted(entry)))
        .map((entry) => ({ entry, offset: committableOffset(entry) }));
      if (writes.length === 0) return;
      const conflict = await settle(
        this.session,
        writes.flatMap((write) => this.#operationsOf(write, purpose)),
      );
      if (conflict) {
        await this.#review(writes, conflict.isInDoubt);
        continue;
      }
      for (const write of writes) {
        if (purpose === 'release') this.#entries.delete(write.entry);
        else noteCommit(write);
      }
      return;
    }
  }

  #operationsOf({ entry, offset }: Write, purpose: Purpose): Operation[] {
    const { topic, partition, version, isOverruled } = entry;
    const path = paths.offset(this.#name.group, topic, partition);
    const commit: Operation = { type: 'write', path, data: codecs.offset.encode(offset), version };
    if (purpose === 'commit') return [commit];
    const remove: Operation = { type: 'remove', path: paths.owner(this.#name.group, topic, partition) };
    // A node that is gone has no version to check.
    if (isOverruled) return version < 0 ? [remove] : [{ type: 'check', path, version }, remove];
    return [commit, remove];
  }

  /** Finds out why a transaction was refused, partition by partition. */
  async #review(writes: Write[], isInDoubt: boolean): Promise<void> {
    const readings = await Promise.all(writes.map(({ entry }) => this.#readNodes(entry)));
    const lost: Entry[] = [];
    for (const [index, write] of writes.entries()) {
      const { entry, offset } = write;
      const [node, owner] = readings[index] ?? [];
      if (owner?.owner !== this.session.id) {
        this.#entries.delete(entry);
        lost.push(entry);
      } else if (
        isInDoubt &&
        node?.version === entry.version + 1 &&
        node.data === codecs.offset.encode(offset)
      ) {
        noteCommit(write);
      } else if (node?.version !== entry.version) {
        entry.version = node?.version ?? -1;
        entry.isOverruled = true;
        lost.push(entry);
      }
    }
    if (lost.length > 0) this.#listener.onLost(lost);
  }

  /** In this order: if the owner node is still this session's afterwards, no other claim made that version. */
  #readNodes({ topic, partition }: Entry): Promise<[offset: ZNode | undefined, owner: ZNode | undefined]> {
    const { session } = this;
    const { group } = this.#name;
    return untilAnswered(session, () =>
      Promise.all([
        session.read(paths.offset(group, topic, partition)),
        session.read(paths.owner(group, topic, partition)),
      ]),
    );
  }
}

type Purpose = 'commit' | 'release';

interface Write {
  entry: Entry;
  offset: number;
}

function rewriteOf(node: { path: string; data: string }, version: number | undefined): Operation[] {
  const create: Operation = { type: 'create', ...node };
  if (version === undefined) return [create];
  if (version >= WORN_VERSION) return [{ type: 'remove', path: node.path, version }, create];
  return [{ type: 'write', ...node, version }];
}

function committableOffset({ acknowledgements, finishedOffset }: Entry): number {
  return acknowledgements?.committableOffset ?? finishedOffset;
}

function isUncommitted(entry: Entry): boolean {
  return committableOffset(entry) !== entry.committedOffset && !entry.isOverruled;
}

function noteCommit({ entry, offset }: Write): void {
  entry.version++;
  entry.committedOffset = offset;
}
