/** The messages between replicas. Any of them may be lost, duplicated or reordered. The field names are the wire format. */
import { z } from 'zod';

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

export const count = z.int().nonnegative();
const pairs = z.array(z.tuple([count, count]));
/** A list of logs, each given by its key, with one number for each. */
export const perLog = z.array(z.tuple([z.string(), count]));

const logSummary = z.object({
  key: z.string(),
  endOffset: count,
  /** A replica of release 0.1.0 does not send its high watermark. */
  highWatermark: count.optional(),
  /** Each pair is a leader epoch and its first offset. */
  epochs: pairs,
  /** Each pair is the start and the end of a range of damaged offsets. */
  holes: pairs,
});

/** These fields tell a leader whether the follower would serve better. Release 0.1.0 sends neither. */
const health = z.object({
  isFull: z.boolean().optional(),
  /** Clients keep connecting to the follower, because they cannot find or reach the leader. */
  isSoughtByClients: z.boolean().optional(),
});
/** The leader raises `link` each time that it restarts its link to the follower. */
const link = { epoch: count, link: count };
/** `ticket` identifies a stream, and `number` counts its messages from 1. A follower accepts only the next number. */
const streamed = { ticket: z.string(), number: count };

/** The schema of each type of message. `wire.ts` adds the chunks, and checks the catalog of topics. */
export const messageSchemas = {
  /** The leader asks a replica to follow it, and to report what its logs hold. */
  probe: z.object({ type: z.literal('probe'), ...link }),
  /** A follower answers a probe, and lists only durable data. Its ticket is unique, and the stream that follows uses it. */
  report: z.object({
    type: z.literal('report'),
    ...link,
    ...health.shape,
    ticket: z.string(),
    catalog: z.unknown(),
    logs: z.array(logSummary),
    /** None of the follower's logs has lost its tail. */
    isWhole: z.boolean(),
  }),
  /** The leader has a follower create topics and truncate logs. It sends no batch until this is acknowledged. */
  prepare: z.object({
    type: z.literal('prepare'),
    ...streamed,
    catalog: z.unknown(),
    cuts: perLog,
    /** An operator has allowed these logs to be truncated below their high watermarks. */
    acceptedLosses: z.array(z.string()).optional(),
  }),
  /** The leader sends batches. An append with no chunks is a heartbeat. */
  append: z.object({
    type: z.literal('append'),
    ...streamed,
    /** With this message the follower has caught up with what the leader held a moment ago. */
    isAll: z.boolean(),
    /** These high watermarks have moved since the last message. None lies past the batches that have been sent. */
    highWatermarks: perLog.optional(),
  }),
  /** The follower has synced the message with this number, and all before it. */
  ack: z.object({ type: z.literal('ack'), ...streamed, ...health.shape }),
  /** The follower cannot continue this stream, so the leader has to probe it again. */
  reset: z.object({ type: z.literal('reset'), ticket: z.string() }),
  /** A replica asks another for the batches at these offsets, to copy a tail or to repair a hole. */
  read: z.object({ type: z.literal('read'), id: z.string(), wanted: perLog }),
  /** A replica answers a `read`. */
  batches: z.object({ type: z.literal('batches'), id: z.string(), logs: z.array(logSummary) }),
  /** A replica answers a probe from an older epoch with the newest epoch that it knows. */
  stale: z.object({ type: z.literal('stale'), epoch: count }),
  /** The sender is stopping, or is a leader that wants the receiver to take over. The receiver stops waiting for it. */
  leaving: z.object({ type: z.literal('leaving') }),
  /** The sender has not heard from the leader of this epoch for a session timeout. */
  orphaned: z.object({ type: z.literal('orphaned'), epoch: count }),
};

type Schemas = typeof messageSchemas;
type ChunksOf<Type> = Type extends 'append' | 'batches' ? { chunks: Chunk[] } : unknown;
type MessagesByType = { [Type in keyof Schemas]: z.infer<Schemas[Type]> & ChunksOf<Type> };

export type ReplicaMessage<Type extends keyof Schemas = keyof Schemas> = MessagesByType[Type];
export type LogSummary = z.infer<typeof logSummary>;
export type FollowerHealth = z.infer<typeof health>;
