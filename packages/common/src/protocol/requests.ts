/** What clients ask of a broker. Requests are pipelined, and replies come back in any order. */
import { type ErrorCode, MetaqError, type Outcome } from './errors.ts';
import type { KeyLayout } from './key-slots.ts';
import type { ReplicaStats, ReplicaStatus } from './replica-stats.ts';

export const WIRE_VERSION = 1;

export type RequestHeader = [id: number, type: RequestType, request: unknown];

/** What one replica tells another. It has no reply. */
export type NoticeHeader = [id: 0, type: 'replicate', message: unknown];

/**
 * With an error, id 0 says why the connection is about to close, and its outcome is that of every request still
 * unanswered. Without one, it carries `{ problem }` to a client that has asked for that in its hello.
 */
export type ReplyHeader = [id: number, error: WireError | null, reply?: unknown];

export interface WireError {
  code: ErrorCode;
  message: string;
  /** Of a batch. When it is absent, this attempt wrote nothing. */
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
   * A redrive names the topic whose dead letters it wants. The reply may leave out other messages, and a user who may
   * not read that topic is refused, so that a redrive never takes letters that were hidden from it for delivered.
   */
  lettersOf?: string;
  /** Served in this order until the reply is full, so a fair caller rotates them. */
  partitions: [...PartitionRef, offset: number][];
  /** The broker's `maxTransferSize` caps it too. The reply's first batch comes whole whatever its size. */
  maxBytes: number;
  /** The same for each partition. */
  partitionMaxBytes: number;
  /** How long to wait when no partition has anything to tell. */
  waitMs: number;
}

/** A partition with nothing to tell is left out of the reply. `entry` is its place in the request. */
export type Fetched =
  | [entry: number, error: WireError]
  | [entry: number, bytes: number, nextOffset: number, startOffset: number, endOffset: number, gap?: Gap];

/** The storage ids of two replicas of one broker, when one connects to the other. */
export interface ReplicaPair {
  from: string;
  to: string;
}

export interface Credentials {
  user: string;
  password: string;
}

/** How long one broker keeps a topic's messages, whichever setting that comes from. */
export interface Retention {
  action: 'delete' | 'archive';
  /** `null` if messages never expire by age. */
  ageMs: number | null;
  /** For each partition. `null` if only the age counts. */
  retentionBytes: number | null;
  /** For a topic of dead letters, the age at which those that have been redriven go. Otherwise `null`. */
  redrivenAgeMs: number | null;
}

/** The messages for a topic that are staged, and so in none of its partitions yet. */
export interface WaitingMessages {
  /** `null` if they could not be read. */
  delayed: number | null;
  inTransactions: number;
}

export interface Requests {
  /** Comes first. The ids say whom the client means to reach, so that a reused port is not mistaken for it. */
  hello: {
    request: {
      versions: number[];
      clusterId?: string;
      brokerId?: number;
      /** Reaches this replica even if it does not lead. */
      replicaId?: number;
      replicas?: ReplicaPair;
      /** With it, nothing may follow until the reply. Only a connection's first hello says who it is. */
      auth?: Credentials;
      /** Asks to be told whenever the `problem` of the replica's status changes. */
      watchesProblem?: boolean;
    };
    /** `inSync` counts the broker's replicas that are, for a client that has no registry to read. */
    reply: {
      version: number;
      clusterId: string;
      brokerId: number;
      maxMessageBytes: number;
      inSync?: number;
      /** Version 0.1.0 leaves it out. */
      status?: ReplicaStatus;
    };
  };
  /** Creates the topic if server.ini allows it. By the time of the reply, the registry lists it. */
  openTopic: {
    request: { topic: string };
    reply: { topicId: number; readable: number; writable: number };
  };
  /** The topic's key layout, which the first such request creates. */
  pinKeys: {
    request: { topic: string };
    reply: { keys: KeyLayout };
  };
  /** The body is one batch for each entry. A result is the batch's base offset, once it is on disk. */
  produce: {
    request: { partitions: PartitionRef[] };
    reply: { results: (number | WireError)[] };
  };
  /** Applies what ZooKeeper has decided. By the reply, the batches are in their partitions or discarded. */
  endTransaction: {
    request: { token: string; isCommitted: boolean; withdrawn: number[] };
    /** The base offset of the transaction's last batch on this broker, unless that was released before the request. */
    reply: { offset?: number };
  };
  /** The body is each partition's batches in turn. A gap lies before them; the first may start below the offset. */
  fetch: {
    request: FetchRequest;
    reply: { partitions: Fetched[] };
  };
  /** Ends the wait of every fetch sent before it on this connection. */
  wake: {
    request: Record<string, never>;
    reply: Record<string, never>;
  };
  /** Does nothing, and only for an admin. It comes before what the admin client does in ZooKeeper by itself. */
  administer: {
    request: Record<string, never>;
    reply: Record<string, never>;
  };
  /** A time, in epoch milliseconds, finds the first message appended then or later, or else the end. */
  offsets: {
    request: { partitions: PartitionRef[]; at: 'earliest' | 'latest' | number };
    reply: { offsets: (number | WireError)[] };
  };
  /** Sets a topic's own settings, in the words of server.ini. A `null` unsets one. */
  configureTopic: {
    request: { topic: string; isNew: boolean; settings: Record<string, string | null> };
    reply: Record<string, never>;
  };
  deleteTopic: {
    request: { topic: string; topicId: number };
    reply: Record<string, never>;
  };
  /** By the reply, this broker has acted on what the registry says of the topic. */
  syncTopic: {
    request: { topic: string };
    reply: Record<string, never>;
  };
  /**
   * Begins the drain of any broker, or puts it back in service. `acceptsLoss` lets it end with messages that no group has
   * read, and `wantsRecount` has those counted again.
   */
  setDrain: {
    request: { brokerId: number; isDraining: boolean; acceptsLoss?: boolean; wantsRecount?: boolean };
    reply: Record<string, never>;
  };
  /** Of any broker that is down. Without `acceptsLoss`, it must have been drained, and hold nothing unread. */
  removeBroker: {
    request: { brokerId: number; acceptsLoss: boolean };
    reply: Record<string, never>;
  };
  removeReplica: {
    request: { brokerId: number; replicaId: number };
    reply: Record<string, never>;
  };
  /** Has this replica, leader or not, read its server.ini again. */
  reload: {
    request: Record<string, never>;
    reply: { changes: string[]; needsRestart: string[] };
  };
  describeRetention: {
    request: { topicId: number };
    reply: Retention;
  };
  countWaiting: {
    request: { topicId: number };
    reply: WaitingMessages;
  };
  vitals: {
    request: Record<string, never>;
    reply: ReplicaStats;
  };
  /** The age is that of the first message from the offset on, or 0 if there is none. */
  describeLogs: {
    request: {
      partitions: [...PartitionRef, offset: number][];
      /** A leader that waits for its other replicas then gives the end that it knows, which may be lower than one shown before. */
      acceptsLowEnd?: boolean;
    };
    reply: {
      logs: ([startOffset: number, endOffset: number, bytes: number, ageMs: number] | WireError)[];
      /** For each log, how many messages have ever lain before three of its offsets. Version 0.1.0 leaves it out. */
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
