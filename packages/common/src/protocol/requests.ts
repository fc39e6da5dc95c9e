/**
 * Defines the requests of the native protocol and their replies. Requests are pipelined, and replies come in any order.
 */
import { type ErrorCode, MetaqError, type Outcome } from './errors.ts';
import type { KeyLayout } from './key-slots.ts';
import type { PartitionNumbering } from './partition-numbering.ts';
import type { ReplicaStats, ReplicaStatus } from './replica-stats.ts';

export const WIRE_VERSION = 1;

export type RequestHeader = [id: number, type: RequestType, request: unknown];

/** Carries a message from one replica to another, which gets no reply. */
export type NoticeHeader = [id: 0, type: 'replicate', message: unknown];

/**
 * A reply has its request's id. The id 0 with an error says why the connection is about to close, and its outcome
 * applies to every unanswered request. The id 0 without an error pushes `{ problem }` to a client that asked for it in
 * its hello.
 */
export type ReplyHeader = [id: number, error: WireError | null, reply?: unknown];

export interface WireError {
  code: ErrorCode;
  message: string;
  /** If the outcome is absent, this attempt wrote nothing. */
  outcome?: Outcome;
}

export type PartitionRef = [topicId: number, index: number];

export interface Gap {
  fromOffset: number;
  toOffset: number;
  reason: 'retention' | 'damage';
}

export interface FetchRequest {
  group?: string;
  /** The reply may leave out any message that has none of these tags. `nextOffset` passes over it. */
  tags?: readonly string[];
  /**
   * A redrive names the source topic whose dead letters it wants, and the reply may leave out other messages. A user
   * who may not read that topic is refused, so that a redrive never counts letters that were hidden from it as
   * delivered.
   */
  lettersOf?: string;
  /** The broker serves the partitions in this order until the reply is full, so a fair caller rotates them. */
  partitions: [...PartitionRef, offset: number][];
  /**
   * Limits the reply's size, as the broker's `maxTransferSize` does too. The first batch comes whole whatever its size.
   */
  maxBytes: number;
  /** Limits the bytes of each partition in the reply. */
  partitionMaxBytes: number;
  /** The broker waits this long if no partition has data, a gap or an error. */
  waitMs: number;
}

/**
 * This is one partition's result in a fetch reply, which omits partitions that have nothing. `entry` is its index in
 * the request.
 */
export type Fetched =
  | [entry: number, error: WireError]
  | [entry: number, bytes: number, nextOffset: number, startOffset: number, endOffset: number, gap?: Gap];

/** Holds the storage ids of two replicas of one broker, when one connects to the other. */
export interface ReplicaPair {
  from: string;
  to: string;
}

export interface Credentials {
  user: string;
  password: string;
}

/** Says how long one broker keeps a topic's messages, whichever setting that comes from. */
export interface Retention {
  action: 'delete' | 'archive';
  /** The age is `null` if messages never expire by age. */
  ageMs: number | null;
  /** The size limit applies to each partition, and is `null` if only the age counts. */
  retentionBytes: number | null;
  /** In a dead-letter topic, letters that have been redriven expire at this age. For other topics it is `null`. */
  redrivenAgeMs: number | null;
}

/** Counts a topic's delayed and uncommitted messages, which are staged and in none of its partitions yet. */
export interface WaitingMessages {
  /** The count is `null` if the delayed messages could not be read. */
  delayed: number | null;
  inTransactions: number;
}

type Empty = Record<string, never>;
type Exchange<Request = Empty, Reply = Empty> = { request: Request; reply: Reply };

export interface Requests {
  /** Must be the first request. The ids name the expected broker, so that another process on a reused port refuses it. */
  hello: {
    request: {
      versions: number[];
      clusterId?: string;
      brokerId?: number;
      /** With a replica id, that replica answers even if it does not lead. */
      replicaId?: number;
      replicas?: ReplicaPair;
      /** After a login, the client must send nothing until the reply. Only a connection's first hello logs in. */
      auth?: Credentials;
      /** Asks to be told whenever the `problem` of the replica's status changes. */
      watchesProblem?: boolean;
      /** The highest version of batches that the client reads. Version 0.1.0 leaves it out, and reads version 1. */
      batchVersion?: number;
    };
    /** `inSync` counts the broker's in-sync replicas, for a client that has no ZooKeeper to read it from. */
    reply: {
      version: number;
      clusterId: string;
      brokerId: number;
      maxMessageBytes: number;
      inSync?: number;
      /** Version 0.1.0 leaves out the status, and the highest version of batches that it reads. */
      status?: ReplicaStatus;
      batchVersion?: number;
    };
  };
  /** Creates the topic if server.ini allows it. By the time of the reply, ZooKeeper lists the topic. A fixed topic's reply has all its partitions. */
  openTopic: Exchange<
    { topic: string },
    {
      topicId: number;
      readable: number;
      writable: number;
      maxMessageBytes?: number;
      fixed?: PartitionNumbering;
    }
  >;
  /** Returns the topic's key layout, and creates it if the topic has none yet. */
  pinKeys: Exchange<{ topic: string }, { keys: KeyLayout }>;
  /** Appends batches. The body has one for each partition, and a result is the batch's base offset once it is on disk. */
  produce: Exchange<{ partitions: PartitionRef[] }, { results: (number | WireError)[] }>;
  /** Applies what ZooKeeper has decided. By the reply, the batches are in their partitions or discarded. */
  endTransaction: {
    request: { token: string; isCommitted: boolean; withdrawn: number[] };
    /**
     * Gives the base offset of the transaction's last batch on this broker, unless that was released before the
     * request.
     */
    reply: { offset?: number };
  };
  /**
   * Reads batches. The body has each partition's batches in turn, behind any gap. The first may start below the offset.
   */
  fetch: Exchange<FetchRequest, { partitions: Fetched[] }>;
  /** Ends the wait of every fetch sent before it on this connection. */
  wake: Exchange;
  /** Succeeds only for an admin, and does nothing. The admin client sends it before it writes to ZooKeeper itself. */
  administer: Exchange;
  /** Looks up offsets. A time, in epoch milliseconds, finds the first message appended then or later, or else the end. */
  offsets: Exchange<
    { partitions: PartitionRef[]; at: 'earliest' | 'latest' | number },
    { offsets: (number | WireError)[] }
  >;
  /** Sets a topic's own settings, with the keys and values of server.ini. A `null` unsets one. */
  configureTopic: Exchange<{ topic: string; isNew: boolean; settings: Record<string, string | null> }>;
  deleteTopic: Exchange<{ topic: string; topicId: number }>;
  /** Makes this broker apply what ZooKeeper says about the topic, before it replies. */
  syncTopic: Exchange<{ topic: string }>;
  /**
   * Begins the drain of any broker, or puts it back in service. `acceptsLoss` lets it end with messages that no group has
   * read, and `wantsRecount` has those counted again.
   */
  setDrain: Exchange<{
    brokerId: number;
    isDraining: boolean;
    acceptsLoss?: boolean;
    wantsRecount?: boolean;
  }>;
  /** Removes any broker that is down. Without `acceptsLoss`, it must have been drained, and hold no unread messages. */
  removeBroker: Exchange<{ brokerId: number; acceptsLoss: boolean }>;
  removeReplica: Exchange<{ brokerId: number; replicaId: number }>;
  /** Makes this replica, whether it leads or not, read its server.ini again. */
  reload: Exchange<Empty, { changes: string[]; needsRestart: string[] }>;
  describeRetention: Exchange<{ topicId: number }, Retention>;
  countWaiting: Exchange<{ topicId: number }, WaitingMessages>;
  vitals: Exchange<Empty, ReplicaStats>;
  /** Describes partitions. The age is that of the first message from the given offset on, or 0 if there is none. */
  describeLogs: {
    request: {
      partitions: [...PartitionRef, offset: number][];
      /**
       * With this, a leader that is still recovering answers with the end that it knows, which may be below an earlier
       * answer.
       */
      acceptsLowEnd?: boolean;
    };
    reply: {
      logs: ([startOffset: number, endOffset: number, bytes: number, ageMs: number] | WireError)[];
      /**
       * Counts the messages ever appended before each log's start, its end and the given offset. Version 0.1.0 leaves
       * it out.
       */
      messagesBefore?: ([start: number, end: number, offset: number] | null)[];
    };
  };
}

export type RequestType = keyof Requests;
export type RequestOf<Type extends RequestType> = Requests[Type]['request'];
export type ReplyOf<Type extends RequestType> = Requests[Type]['reply'];

export function toWireError({ code, message, outcome }: MetaqError): WireError {
  return outcome === 'unknown' ? { code, message, outcome } : { code, message };
}

export function fromWireError({ code, message, outcome }: WireError): MetaqError {
  return new MetaqError(code, message, { outcome: outcome ?? 'not-written' });
}
