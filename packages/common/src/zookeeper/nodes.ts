/** What each node of the registry holds. `paths.ts` says where it is, and `codecs.ts` reads and writes it. */
import type { KeyLayout } from '../protocol/index.ts';
import type { HostPort } from './connect-string.ts';

export interface ClusterNode {
  version: number;
  id: string;
  /** See `claim-epochs.ts`. It is absent until ZooKeeper's data has been lost or restored. */
  epochBase?: number;
}

export interface BrokerNode {
  host: string;
  port: number;
  /** Where other brokers reach it, if that is not where clients do. */
  peer?: HostPort;
  httpPort: number;
  replicaId: number;
  storageId: string;
  epoch: number;
  /** How many replicas are in sync, and so whether another could take over. */
  inSync?: number;
  /** The longest that it lets a transaction stay open. */
  maxTxTimeoutInSeconds?: number;
}

export interface ReplicaNode {
  storageId: string;
  /** Where the other replicas reach it. */
  host: string;
  port: number;
  /** Where clients reach it, if that is elsewhere. */
  advertised?: HostPort;
  httpPort: number;
  /** As its folder counted them when it last started. */
  starts?: number;
  /** Whether it has ever been in sync. */
  hasJoined: boolean;
  /** It entered the set with messages that the registry had no record of. */
  broughtData?: boolean;
  /** The digest of the password by which other brokers know its present process. */
  pass?: string;
}

export interface ReplicaSetNode {
  epoch: number;
  /** Replicas are named by their storage ids. */
  leader: string;
  inSync: string[];
  /** How many times an operator has accepted a loss of data. */
  losses: number;
  /** By replica id. */
  members: Record<string, ReplicaNode>;
}

/** A replica's rollback counter, by which it knows an older copy of its folder or of the registry. */
export interface CounterNode {
  storageId: string;
  count: number;
  /** When the replica wrote it, in epoch milliseconds. It is only shown. */
  timeMs: number;
}

export interface TopicNode {
  id: number;
  /** How many partitions each broker has, by broker id. They are retired once it has been drained. */
  brokers: Record<string, { readable: number; writable: number; retired?: boolean }>;
  keys?: KeyLayout;
  overrides?: TopicOverrides;
}

/** What an operator has set for a topic. */
export interface TopicOverrides {
  /** Rises with each change, so that of two copies the later can be told. */
  revision: number;
  /** An operator created the topic, so every broker has it, whatever its server.ini lists. */
  isEverywhere: boolean;
  /** By key, as server.ini would have them. */
  values: Record<string, string>;
}

/** An operator creates it to drain a broker, and that broker's leader reports in it. */
export interface DrainNode {
  isDone: boolean;
  /** A sentence for each thing that the drain waits for. */
  waitingFor: string[];
  /** The operator lets the drain end with messages that no group has read. */
  acceptsLoss?: boolean;
  /** It is counted once the drain waits for nothing else. */
  leaving?: LeavingMessages;
}

/** The messages that leave the cluster with a drained broker. */
export interface LeavingMessages {
  messages: number;
  /** How many of them are in topics that no group reads. */
  unread: number;
  /** The topics with the most unread messages, 20 at most. */
  topics: { topic: string; unread: number }[];
}

/** What a member reads, and how. A group's terms, which all its members must share, have the same form. */
export interface MemberNode {
  topics: string[];
  /** Absent for `range`. */
  strategy?: string;
  /** Of the topics that are filtered. */
  tags?: [topic: string, tags: string[]][];
}

/** Where a group began a topic. It stands in for each offset node that has not been created yet. */
export interface StartNode {
  /** What finds the offsets that are `null`: a time is in epoch milliseconds. */
  at: 'earliest' | number;
  /** By broker id and then by index, for the partitions that there were. `null` where the broker did not answer. */
  offsets: Record<string, (number | null)[]>;
}

/** Which topic a partition's entry in a group's offset store belongs to. The store knows only the topic's name. */
export interface StoredOffsetNode {
  topicId: number;
  /** What a deleted topic of the same name left in the store, until the store is seen to hold another offset. */
  staleOffset?: number;
}

export interface TransactionNode {
  /** The caller's own, or else the token. */
  id: string;
  state: 'open' | 'prepared' | 'committed';
  /** In epoch milliseconds. It is only shown: no timeout depends on it. */
  beganMs: number;
  timeoutMs: number;
  /** How long a committed node stays at least, so that a producer that lost the reply can still find it. */
  keepMs: number;
  /** Once it is not open: the brokers that hold its messages and have not applied it. */
  brokers: number[];
  /** The numbers of batches that must not be delivered. Only a producer of version 0.1.0 lists any. */
  withdrawn: number[];
  messages: number;
}

/** What the owner of a partition is trying, for the next owner in case it dies. */
export interface AttemptsNode {
  offset: number;
  /** How it went on from there: unchecked, for one stretch, for one message, or not at all since it left. */
  pace: 'free' | 'stretch' | 'single' | 'left';
  /** Where going message by message ends. */
  until?: number;
  /** Of the message at `offset`, and whether the last of them is under way. */
  attempts?: number;
  isRunning?: boolean;
  /** They were not of that message, but of a redriven one that had this offset. */
  redriven?: number;
}

export interface Retry {
  topic: string;
  partition: string;
  offset: number;
  attempt: number;
}

/** What a member reports of its handlers. Errors stay out of it, since they may quote anything. */
export interface RetriesNode {
  /** All that version 0.1.0 reads and writes. Its members never take back a retry that has succeeded. */
  retries: Retry[];
  report?: MemberReport;
}

export interface MemberReport {
  /** Whether its process has little time to spare, so that its partitions compete for it. */
  isCpuBound: boolean;
  /** A partition that is not listed is idle, or the member has too many to list. */
  partitions: PartitionReport[];
}

export interface PartitionReport extends HandlerActivity {
  topic: string;
  partition: string;
  /** How many messages it finishes each second. It is absent until a first call has ended. */
  rate?: number;
  /** With tags, how many it gets past each second, which is more. */
  offsetRate?: number;
  /** How many arrive each second on average, if they come in bursts. */
  burstRate?: number;
  /** Of the messages that it finished last, how many there were and how many became dead letters, if any did. */
  outcomes?: [finished: number, deadLetters: number];
  /** About how long the longest of its recent calls took, if that was a second or more. */
  longestCallMs?: number;
  /** The oldest call has run for far longer than calls take. */
  isHung?: boolean;
}

/** What is being done with a partition's messages at one moment. */
export interface HandlerActivity {
  /** `handler`, `loop` or `http`. A later version may write other words, here and below. */
  reader: string;
  /** The call that has run the longest. For a loop, it is the message in hand. */
  oldestCall?: { offset: number; forMs: number };
  /** The oldest message that has failed and is not finished. Its `obstacle` is `brake` or `dead-letter-topic`. */
  retry?: { offset: number; attempt: number; obstacle?: string };
  /** Why no call starts: `resume`, `broker`, `keys`, `receiver`, or `key` where all messages wait for their keys. */
  waitsFor?: string;
  isRedriving?: boolean;
}

/** The dead letters of one partition that are to be delivered again: a run in each partition that holds some. */
export interface RedriveNode {
  runs: RedriveRange[];
}

/** The offsets from `start` up to `end` in one partition of dead letters. Only `end` changes: a redrive raises it, and a cancellation lowers it. */
export interface RedriveRange {
  topic: string;
  topicId: number;
  partition: string;
  start: number;
  end: number;
  /** The partition that the letters came from, if that has left the cluster and another stands in for it. */
  origin?: string;
}

/**
 * The next offset to deliver in each redrive range, by `redriveKeyOf`. A key that goes on with `@<start>` holds the end
 * of a range of dead letters that are finished above that offset.
 */
export type RedrivenNode = Record<string, number>;

export function redriveKeyOf({ topicId, partition, origin }: RedriveRange): string {
  return `${topicId}/${partition}${origin === undefined ? '' : `/${origin}`}`;
}
