/**
 * All that the replication core knows of the world. The core reads no clock and does no I/O: messages, ticks
 * and completions come in, and actions go out through these interfaces. So a seeded simulator can drive it.
 * No action calls its `done` before it has returned.
 */
import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { EpochHistory, Hole } from '../../log/partition-log.ts';
import type { Message } from './messages.ts';

export type { EpochHistory, Hole };

/** A replica's storage id. A wiped replica comes back under a new one. */
export type ReplicaName = string;

/** A stamped batch. An epoch and an offset name one batch, in every log that has them. */
export interface Entry {
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly epoch: number;
  readonly kind: string | undefined;
}

export interface ReplicaLog {
  readonly key: string;
  readonly startOffset: number;
  readonly endOffset: number;
  readonly durableEnd: number;
  readonly epochs: EpochHistory;
  readonly holes: readonly Hole[];
  /** The high watermark: what lies below is known to have been committed. After a crash it may be a little lower. */
  readonly highWatermark: number;
  /** The log has reached this far before. If it ends lower now, its tail was lost. */
  readonly floorOffset: number;
  /** Records whether every replica lacks the batches of one of the log's holes. */
  setLost(hole: Hole, isLost: boolean): void;
}

export interface Chunk {
  /** The memory that it holds, if it was read from the disk. */
  readonly bytes?: number;
  readonly key: string;
  /** Consecutive, from the one that holds the offset asked for. */
  readonly entries: readonly Entry[];
  /** Hands the entries' memory back, once they have been sent. */
  readonly release?: () => void;
}

export interface Wanted {
  readonly log: ReplicaLog;
  readonly offset: number;
}

export interface Logs {
  /** Whether the disk is too full to take producers' messages. */
  readonly isFull: boolean;
  all(): readonly ReplicaLog[];
  get(key: string): ReplicaLog | undefined;
  /** The topics that the logs belong to. The value is replaced when they change. */
  catalog(): unknown;
  /** Creates the logs of another replica's catalog that are missing here. */
  host(catalog: unknown): void;
  /** Raises the log's high watermark, at most to its durable end, and stores it soon. */
  commit(log: ReplicaLog, offset: number): void;
  /** Cuts each log back to end at its offset. */
  truncate(cuts: readonly Wanted[]): void;
  /** Forgets how far the log has reached before. After a crash it may remember again. */
  clearFloor(log: ReplicaLog): void;
  /** Writes entries over a hole, which then shrinks or goes. `done` hears whether they were of any use. */
  patch(log: ReplicaLog, hole: Hole, entries: readonly Entry[], done: (hasHelped: boolean) => void): void;
  /** Reads a message's worth, in the order given. It stops at a hole, and gives a gap for what retention took. */
  read(wanted: readonly Wanted[], done: (chunks: Chunk[]) => void): void;
  /** An entry that stands for lost offsets. In mid-log it may end sooner than asked. */
  gap(log: ReplicaLog, fromOffset: number, toOffset: number, epoch: number): Entry;
  append(log: ReplicaLog, entry: Entry): void;
  /** Calls back when all earlier changes have been made and are durable. Calls come back in order. */
  afterSync(done: () => void): void;
}

export interface SetView {
  readonly set: ReplicaSetNode;
  readonly version: number;
}

/** Who has the broker's ephemeral node: nobody, this process's present session, or another session. */
export type Holder = 'nobody' | 'us' | 'another';

export interface SetWrite extends SetView {
  /** Takes the broker's node in the same transaction, from whoever has it. */
  readonly takesNode: boolean;
}

/** After `unknown`, the write may have happened or may still. */
export type WriteResult = 'written' | 'refused' | 'unknown';

export interface ReplicaSettings {
  readonly name: ReplicaName;
  /** Differs from one start to the next. */
  readonly run: string;
  /** The highest epoch that this replica is known to have seen. */
  readonly knownEpoch: number;
  readonly sessionTimeoutMs: number;
  readonly replicas: number | undefined;
  readonly minInSync: number | undefined;
  /** An operator has accepted losing whatever only the absent replicas hold. */
  readonly acceptsLoss: boolean;
}

export interface World {
  readonly settings: ReplicaSettings;
  readonly logs: Logs;
  /** The message may be lost or late. */
  send(to: ReplicaName, message: Message): void;
  /** Writes the set's node if it still has that version. */
  writeSet(write: SetWrite, done: (result: WriteResult) => void): void;
  /** It only spreads epochs apart, and may be wrong by any amount. */
  wallClockMs(): number;
  /** Whether a client is connected to this replica, and has been heard from lately. */
  hasClients(): boolean;
  /** Tells the operator of a decision. */
  warn(text: string): void;
  /** The leader has committed more of these logs. */
  onCommitted(logs: readonly ReplicaLog[]): void;
  /** The replica's `status` may have changed. */
  onStatus(): void;
}
