/**
 * Everything that the replication core needs from outside. The core reads no clock and does no I/O: messages, ticks and
 * completions come in, and actions go out through these interfaces, so a seeded simulator can drive it. No action may
 * call its `done` callback before it has returned.
 */
import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { EpochHistory, Hole } from '../../log/partition-log.ts';
import type { Chunk, DiskRoom, LogBatch, ReplicaMessage } from './messages.ts';

export type { Chunk, EpochHistory, Hole, LogBatch };

/** Identifies a replica's data folder. A replica whose folder was wiped comes back under a new storage id. */
export type StorageId = string;

export interface ReplicaLog {
  readonly key: string;
  readonly startOffset: number;
  readonly endOffset: number;
  readonly durableEnd: number;
  readonly epochs: EpochHistory;
  readonly holes: readonly Hole[];
  /** Every offset below this one is known to be committed. After a crash it may be a little lower than before. */
  readonly highWatermark: number;
  /** The log has reached this offset before. If the log now ends below it, its tail has been lost. */
  readonly floorOffset: number;
  /** Records whether every replica lacks the batches of one of the log's holes. */
  setLost(hole: Hole, isLost: boolean): void;
}

export interface LogOffset {
  readonly log: ReplicaLog;
  readonly offset: number;
}

export interface ReplicaLogs {
  /** Whether the disk is too full to accept producers' messages. */
  readonly isFull: boolean;
  /** The disk's room is measured only while some must be kept for releases or archives. */
  readonly room?: DiskRoom;
  all(): readonly ReplicaLog[];
  get(key: string): ReplicaLog | undefined;
  /** Describes the topics that the logs belong to. It returns a new object whenever the topics have changed. */
  catalog(): unknown;
  /** Creates the logs of another replica's catalog that are missing here. */
  ensureTopics(catalog: unknown): void;
  /** Raises the log's high watermark, at most to its durable end, and stores it soon. */
  advanceHighWatermark(log: ReplicaLog, offset: number): void;
  /** Truncates each log so that it ends at the given offset. */
  truncate(cuts: readonly LogOffset[]): void;
  /** Resets the log's `floorOffset`. The change is not synced, so a crash may bring the old value back. */
  clearFloor(log: ReplicaLog): void;
  /** Writes batches over a hole, which is a range of damaged offsets. `done` is told whether the hole has changed. */
  patch(log: ReplicaLog, hole: Hole, batches: readonly LogBatch[], done: (hasHelped: boolean) => void): void;
  /** Reads enough batches to fill one message. It stops at a hole, and returns gaps for offsets that retention deleted. */
  read(wanted: readonly LogOffset[], done: (chunks: Chunk[]) => void): void;
  /** Builds a gap: a batch with no records that stands for lost offsets. Within a log it may end before `toOffset`. */
  createGap(log: ReplicaLog, fromOffset: number, toOffset: number, epoch: number): LogBatch;
  append(log: ReplicaLog, batch: LogBatch): void;
  /** Calls back when all earlier changes are durable. The callbacks run in the order in which they were given. */
  afterSync(done: () => void): void;
}

/** The replica set's node in ZooKeeper, with the version at which it was read. */
export interface SetView {
  readonly set: ReplicaSetNode;
  readonly version: number;
}

/** Says whose ZooKeeper session owns the broker's ephemeral node, which marks the leader. */
export type NodeOwner = 'nobody' | 'us' | 'another';

export interface SetWrite extends SetView {
  /** Whether the same transaction takes the broker's ephemeral node, from whichever session owns it. */
  readonly takesNode: boolean;
}

/** After `unknown`, the write may have been applied already, or may still be applied later. */
export type WriteResult = 'written' | 'refused' | 'unknown';

export interface ReplicaSettings {
  readonly storageId: StorageId;
  /** This id is different each time that the replica starts. */
  readonly runId: string;
  /** The highest epoch that this replica is known to have seen. */
  readonly knownEpoch: number;
  readonly sessionTimeoutMs: number;
  readonly replicas: number | undefined;
  readonly minInSync: number | undefined;
  /** An operator has accepted the loss of the messages that only absent replicas hold. */
  readonly acceptsLoss: boolean;
}

export interface ReplicaEnvironment {
  readonly settings: ReplicaSettings;
  readonly logs: ReplicaLogs;
  /** Sends a message to another replica. It may be lost or arrive late. */
  send(to: StorageId, message: ReplicaMessage): void;
  /** Writes the replica set's node in ZooKeeper, if the node still has the version that `write` names. */
  writeSet(write: SetWrite, done: (result: WriteResult) => void): void;
  /** The wall clock is used only to choose new epochs, and may be wrong by any amount. */
  wallClockMs(): number;
  /** Whether a client is connected to this replica, and has been heard from lately. */
  hasClients(): boolean;
  /** Logs a warning that tells the operator of a decision. */
  warn(text: string): void;
  /** Is called when the leader has advanced the high watermarks of these logs. */
  onCommitted(logs: readonly ReplicaLog[]): void;
  /** Is called whenever the replica's `status` may have changed. */
  onStatus(): void;
}
