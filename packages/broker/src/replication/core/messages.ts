/** The messages between replicas. Any of them may be lost, duplicated or reordered. The field names are the wire format. */
import {
  having,
  isCount,
  isFlag,
  isNumber,
  isText,
  listOf,
  type ObjectOf,
  optional,
  type Shape,
  tupleOf,
} from '@metaq/common/protocol';

/** What the core needs of a record batch. An epoch and an offset identify the same batch in every replica's log. */
export interface LogBatch {
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly epoch: number;
  readonly kind: string | undefined;
}

/** Consecutive batches of the log that `key` names. The first one contains the offset that was asked for. */
export interface Chunk {
  readonly key: string;
  readonly batches: readonly LogBatch[];
  /** The size of the buffer that holds the batches, if they were read from the disk. */
  readonly bytes?: number;
  /** Returns that buffer to the pool. Call it once the batches have been sent. */
  readonly release?: () => void;
}

const isAnything: Shape = () => true;
const pairs = listOf(tupleOf(isCount, isCount));
/** A list of logs, each given by its key, with one number for each. */
export const perLog = listOf(tupleOf(isText, isCount));

const logSummary = {
  key: isText,
  endOffset: isCount,
  /** A replica of release 0.1.0 does not send its high watermark. */
  highWatermark: optional(isCount),
  /** Each pair is a leader epoch and its first offset. */
  epochs: pairs,
  /** Each pair is the start and the end of a range of damaged offsets. */
  holes: pairs,
};

const logSummaries = listOf(having(logSummary, 'drop'));

/** The bytes that can still be written to a replica's disk, and how many of those producers may use. */
const diskRoom = { availableBytes: isNumber, spareBytes: isNumber };
export type DiskRoom = ObjectOf<typeof diskRoom>;

/** These fields tell a leader how much the follower can take, and whether it would serve better. Release 0.1.0 sends none. */
const health = {
  isFull: optional(isFlag),
  room: optional(having(diskRoom, 'drop')),
  /** Clients keep connecting to the follower, because they cannot find or reach the leader. */
  isSoughtByClients: optional(isFlag),
};
/** The leader raises `link` each time that it restarts its link to the follower. */
const link = { epoch: isCount, link: isCount };
/** `ticket` identifies a stream, and `number` counts its messages from 1. A follower accepts only the next number. */
const streamed = { ticket: isText, number: isCount };

/** Gives the fields of each type of message. `wire.ts` adds the chunks, and checks the catalog of topics. */
export const messageSchemas = {
  /** The leader asks a replica to follow it, and to report what its logs hold. */
  probe: link,
  /** A follower answers a probe, and lists only durable data. Its ticket is unique, and the stream that follows uses it. */
  report: {
    ...link,
    ...health,
    ticket: isText,
    catalog: isAnything,
    logs: logSummaries,
    /** None of the follower's logs has lost its tail. */
    isWhole: isFlag,
  },
  /** The leader has a follower create topics and truncate logs. It sends no batch until this is acknowledged. */
  prepare: {
    ...streamed,
    catalog: isAnything,
    cuts: perLog,
    /** An operator has allowed these logs to be truncated below their high watermarks. */
    acceptedLosses: optional(listOf(isText)),
  },
  /** The leader sends batches. An append with no chunks is a heartbeat. */
  append: {
    ...streamed,
    /** With this message the follower has caught up with what the leader held a moment ago. */
    isAll: isFlag,
    /** These high watermarks have moved since the last message. None lies past the batches that have been sent. */
    highWatermarks: optional(perLog),
  },
  /** The follower has synced the message with this number, and all before it. */
  ack: { ...streamed, ...health },
  /** The follower cannot continue this stream, so the leader has to probe it again. */
  reset: { ticket: isText },
  /** A replica asks another for the batches at these offsets, to copy a tail or to repair a hole. */
  read: { id: isText, wanted: perLog },
  /** A replica answers a `read`. */
  batches: { id: isText, logs: logSummaries },
  /** A replica answers a probe from an older epoch with the newest epoch that it knows. */
  stale: { epoch: isCount },
  /** The sender is stopping, or is a leader that wants the receiver to take over. The receiver stops waiting for it. */
  leaving: {},
  /** The sender has not heard from the leader of this epoch for a session timeout. */
  orphaned: { epoch: isCount },
};

type Schemas = typeof messageSchemas;
type ChunksOf<Type> = Type extends 'append' | 'batches' ? { chunks: Chunk[] } : unknown;
type MessagesByType = { [Type in keyof Schemas]: { type: Type } & ObjectOf<Schemas[Type]> & ChunksOf<Type> };

export type ReplicaMessage<Type extends keyof Schemas = keyof Schemas> = MessagesByType[Type];
export type LogSummary = ObjectOf<typeof logSummary>;
export type FollowerHealth = ObjectOf<typeof health>;
