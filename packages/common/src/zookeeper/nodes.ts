/** The JSON that each kind of ZooKeeper node holds. `paths.ts` says where the node is, and `codecs.ts` decodes it. */
import {
  among,
  either,
  having,
  isCount,
  isFlag,
  isKeyLayout,
  isNumber,
  isPartition,
  isPartitionNumbering,
  isText,
  listOf,
  MAX_PARTITIONS_PER_BROKER,
  type ObjectOf,
  optional,
  refined,
  tableOf,
  tupleOf,
} from '../protocol/index.ts';

export const REGISTRY_VERSION = 1;

const isName = refined(isText, (text) => text !== '');
const isPort = refined(isCount, (port) => port <= 65_535);
const isAddress = having({ host: isName, port: isPort });
const isPartitionCount = refined(isCount, (count) => count <= MAX_PARTITIONS_PER_BROKER);
const isDecimal = refined(isText, (text) => /^(0|[1-9]\d*)$/.test(text));
const isRate = refined(isNumber, (rate) => rate >= 0);

export type ClusterNode = ObjectOf<typeof CLUSTER>;
export const CLUSTER = {
  version: among(REGISTRY_VERSION),
  id: isName,
  /** The base of claim epochs is absent until ZooKeeper's data has been lost or restored. See `claim-epochs.ts`. */
  epochBase: optional(isCount),
};

export type BrokerNode = ObjectOf<typeof BROKER>;
export const BROKER = {
  host: isName,
  port: isPort,
  /** Other brokers connect to this address, if it differs from the address for clients. */
  peer: optional(isAddress),
  httpPort: isPort,
  replicaId: isCount,
  storageId: isText,
  epoch: isCount,
  /** The number of in-sync replicas tells a client whether another replica could take over. */
  inSync: optional(isCount),
  maxTxTimeoutInSeconds: optional(isCount),
};

export type ReplicaNode = ObjectOf<typeof REPLICA>;
const REPLICA = {
  storageId: isText,
  /** The other replicas connect to this host and port. */
  host: isName,
  port: isPort,
  /** Clients connect to this address, if it differs from the address for replicas. */
  advertised: optional(isAddress),
  /** Kafka's clients connect to this address, if the replica has a Kafka port. */
  kafka: optional(isAddress),
  httpPort: isPort,
  /** True if the replica follows topics' numberings and reads batches of version 2. Release 0.1.0 does neither. */
  followsNumbering: optional(isFlag),
  /** If server.ini refuses any messages, this gives its `acceptPublish` by pattern, and under '' for the other topics. */
  acceptPublish: optional(tableOf(isText, isFlag)),
  /** The replica's data folder had counted this many starts when the replica last started. */
  starts: optional(isCount),
  /** True if the replica has ever been in sync. */
  hasJoined: isFlag,
  /** True if the replica entered the set with messages that ZooKeeper had no record of. */
  broughtData: optional(isFlag),
  /** Other brokers authenticate the replica's current process by the password that has this digest. */
  pass: optional(isText),
};

export type ReplicaSetNode = ObjectOf<typeof REPLICA_SET>;
export const REPLICA_SET = {
  epoch: isCount,
  /** `leader` and `inSync` name replicas by their storage ids. */
  leader: isText,
  inSync: listOf(isText),
  /** Counts how often an operator has accepted a loss of data. */
  losses: isCount,
  /** The keys are replica ids. */
  members: tableOf(isDecimal, having(REPLICA)),
};

/** A replica compares this counter with the one on its disk to detect that either was restored from an older copy. */
export type CounterNode = ObjectOf<typeof COUNTER>;
export const COUNTER = {
  storageId: isText,
  count: isCount,
  /** The time of the write, in epoch milliseconds, is only for display. */
  timeMs: isCount,
};

/** Brokers have reserved the ids below `end`. The token lets a writer whose reply was lost recognize its own write. */
export const PRODUCER_IDS = { end: isCount, token: isText };

/** Holds the settings that an operator has given a topic. */
export type TopicOverrides = ObjectOf<typeof TOPIC_OVERRIDES>;
const TOPIC_OVERRIDES = {
  /** The revision rises with each change, so it tells which of two copies is the later. */
  revision: isCount,
  /** True if an operator created the topic. Every broker then hosts it, whatever its server.ini lists. */
  isEverywhere: isFlag,
  /** The keys and values are written as in server.ini. */
  values: tableOf(isText, isText),
};

export type TopicNode = ObjectOf<typeof TOPIC>;
export const TOPIC = {
  id: isCount,
  /** Gives the number of partitions by broker id. A broker's partitions are retired once it has been drained. */
  brokers: tableOf(
    isDecimal,
    having({
      readable: isPartitionCount,
      writable: isPartitionCount,
      retired: optional(isFlag),
      /** This is the topic's limit on that broker, if it differs from the broker's own. */
      maxMessageBytes: optional(isCount),
    }),
  ),
  keys: optional(isKeyLayout),
  numbering: optional(isPartitionNumbering),
  overrides: optional(having(TOPIC_OVERRIDES)),
};

/** Counts the messages that leave the cluster with a drained broker. */
export type LeavingMessages = ObjectOf<typeof LEAVING_MESSAGES>;
const LEAVING_MESSAGES = {
  messages: isCount,
  /** Counts those of the messages that are in topics that no group reads. */
  unread: isCount,
  /** Lists the topics with the most unread messages, 20 at most. */
  topics: listOf(having({ topic: isText, unread: isCount })),
};

/** An operator creates this node to drain a broker, and that broker's leader reports its progress in it. */
export type DrainNode = ObjectOf<typeof DRAIN>;
export const DRAIN = {
  isDone: isFlag,
  /** Holds one sentence for each thing that the drain waits for. */
  waitingFor: listOf(isText),
  /** True if the operator lets the drain end with messages that no group has read. */
  acceptsLoss: optional(isFlag),
  /** The leader counts its remaining messages once the drain waits for nothing else. */
  leaving: optional(having(LEAVING_MESSAGES)),
};

/** Describes a group member's subscription. The group's config, which all members must share, has the same form. */
export type MemberNode = ObjectOf<typeof MEMBER>;
export const MEMBER = {
  topics: listOf(isText),
  /** The assignment strategy is absent if it is `range`. */
  strategy: optional(isText),
  /** Pairs each filtered topic with its tags. */
  tags: optional(listOf(tupleOf(isText, listOf(isText)))),
};

/** Says which replica coordinates the cluster's Kafka groups, and where Kafka clients reach it. */
export type CoordinatorNode = ObjectOf<typeof COORDINATOR>;
export const COORDINATOR = {
  brokerId: isCount,
  replicaId: isCount,
  host: isName,
  port: isPort,
  /** True while no client has asked the coordinator about a group for two session timeouts. */
  isIdle: optional(isFlag),
};

/** Holds the latest stored generation of a group that Kafka clients use. See `kafka-groups.ts`. */
export type GenerationNode = ObjectOf<typeof GENERATION>;
export const GENERATION = {
  generation: isCount,
  /** The type is `consumer`, `connect` or any other. It is empty if clients only commit offsets, and never join. */
  protocolType: isText,
  /** The members have agreed on this assignor. */
  protocol: either(isText, among(null)),
  leaderId: either(isText, among(null)),
  /** Names the nodes that together hold the members. */
  parts: listOf(isText),
};

export type KafkaMember = ObjectOf<typeof KAFKA_MEMBER>;
const KAFKA_MEMBER = {
  memberId: isText,
  instanceId: either(isText, among(null)),
  clientId: isText,
  clientHost: isText,
  sessionTimeoutMs: isCount,
  rebalanceTimeoutMs: isCount,
  /** `bytes` holds what the client sent, in base64. The fields beside it are what could be read from a consumer's. */
  protocols: listOf(having({ name: isText, bytes: isText, topics: optional(listOf(isText)) })),
  assignment: having({ bytes: isText, partitions: listOf(tupleOf(isText, listOf(isPartition))) }),
};
export const KAFKA_MEMBERS = { members: listOf(having(KAFKA_MEMBER)) };

/** Records where a group began to read a topic. It applies to each partition that has no committed offset yet. */
export type StartNode = ObjectOf<typeof START>;
export const START = {
  /** The offsets that are `null` are looked up at this point. A number is a time in epoch milliseconds. */
  at: either(among('earliest'), isCount),
  /** Gives the offsets by broker id and partition index. An offset is `null` if its broker did not answer. */
  offsets: tableOf(isDecimal, listOf(either(isCount, among(null)))),
};

/** Records which topic id an entry in an external offset store belongs to. The store knows only the topic's name. */
export type StoredOffsetNode = ObjectOf<typeof STORED_OFFSET>;
export const STORED_OFFSET = {
  topicId: isCount,
  /** A deleted topic of the same name left this offset in the store. It is cleared when the store holds another. */
  staleOffset: optional(isCount),
};

export type TransactionNode = ObjectOf<typeof TRANSACTION>;
export const TRANSACTION = {
  /** This is the id that the caller chose, or else the transaction's token. */
  id: isText,
  state: among('open', 'prepared', 'committed'),
  /** The start time, in epoch milliseconds, is only for display. No timeout depends on it. */
  beganMs: isCount,
  timeoutMs: isCount,
  /** A committed node stays at least this long, so that a producer that lost the reply can still find it. */
  keepMs: isCount,
  /** After prepare or commit, this lists the brokers that hold messages and have not yet applied the transaction. */
  brokers: listOf(isCount),
  /** Lists the numbers of batches that must not be delivered. Only a producer of version 0.1.0 lists any. */
  withdrawn: listOf(isCount),
  messages: isCount,
};

/** Records what a partition's owner is handling, so that after a crash the next owner can find the message at fault. */
export type AttemptsNode = ObjectOf<typeof ATTEMPTS>;
export const ATTEMPTS = {
  offset: isCount,
  /** From `offset` on, the owner read freely, read one range of offsets, read one message, or left cleanly. */
  pace: among('free', 'stretch', 'single', 'left'),
  /** The owner handles one message at a time up to this offset. */
  until: optional(isCount),
  /** Counts the attempts at the message at `offset`. `isRunning` is true while the last of them is in progress. */
  attempts: optional(isCount),
  isRunning: optional(isFlag),
  /** If this is set, the attempts were at a redriven message that originally had this offset. */
  redriven: optional(isCount),
};

/** Describes what a consumer is doing with one partition's messages at one moment. */
export type HandlerActivity = ObjectOf<typeof HANDLER_ACTIVITY>;
const HANDLER_ACTIVITY = {
  /** The reader is `handler`, `loop` or `http`. A later version may write other words, here and below. */
  reader: isText,
  /** Describes the handler call that has run the longest, or the message that a loop is working on. */
  oldestCall: optional(having({ offset: isCount, forMs: isCount })),
  /** Describes the oldest failed message. Its `obstacle` is `brake`, for the circuit breaker, or `dead-letter-topic`. */
  retry: optional(having({ offset: isCount, attempt: isCount, obstacle: optional(isText) })),
  /** Says why no call starts: `resume`, `broker`, `keys`, `receiver`, or `key` if all messages wait for their keys. */
  waitsFor: optional(isText),
  isRedriving: optional(isFlag),
};

export type PartitionReport = ObjectOf<typeof PARTITION_REPORT>;
const PARTITION_REPORT = {
  topic: isText,
  partition: isPartition,
  ...HANDLER_ACTIVITY,
  /** The member finishes this many messages a second. The rate is absent until a first handler call has ended. */
  rate: optional(isRate),
  /** With a tag filter, the member passes this many offsets a second, the filtered messages included. */
  offsetRate: optional(isRate),
  /** If messages arrive in bursts, this many arrive each second on average. */
  burstRate: optional(isRate),
  /** If there were dead letters lately, this counts the recently finished messages and the dead letters among them. */
  outcomes: optional(tupleOf(isCount, isCount)),
  /** The longest recent handler call took about this long. The field is absent below one second. */
  longestCallMs: optional(isCount),
  /** True if the oldest handler call has run far longer than calls usually take. */
  isHung: optional(isFlag),
};

export type MemberReport = ObjectOf<typeof MEMBER_REPORT>;
const MEMBER_REPORT = {
  /** True if the member's process has little CPU time to spare, so that its partitions compete for it. */
  isCpuBound: isFlag,
  /** A partition that is not listed is idle, or the member has too many partitions to list. */
  partitions: listOf(having(PARTITION_REPORT)),
};

export type Retry = RetriesNode['retries'][number];

/** Holds what a member reports about its handlers. Error messages stay out of it, since they may quote private data. */
export type RetriesNode = ObjectOf<typeof RETRIES>;
export const RETRIES = {
  /** Version 0.1.0 reads and writes only this field, and never removes a retry that has succeeded. */
  retries: listOf(having({ topic: isText, partition: isPartition, offset: isCount, attempt: isCount })),
  report: optional(having(MEMBER_REPORT)),
};

/**
 * Names the offsets from `start` up to `end` in one partition of a dead-letter topic. Only `end` changes: a redrive
 * raises it, and a cancellation lowers it.
 */
export type RedriveRange = ObjectOf<typeof REDRIVE_RANGE>;
const REDRIVE_RANGE = {
  topic: isText,
  topicId: isCount,
  partition: isPartition,
  start: isCount,
  end: isCount,
  /** Names the partition that the dead letters came from, if it has left the cluster and another stands in for it. */
  origin: optional(isPartition),
};

/** Lists the dead letters of one source partition that are to be delivered again. */
export const REDRIVE = { runs: listOf(having(REDRIVE_RANGE)) };

/**
 * Gives the next offset to deliver in each redrive range, by `redriveKeyOf`. A key that goes on with `@<start>` holds
 * the end of a range of dead letters that are finished above that offset.
 */
export type RedrivenNode = Record<string, number>;

export function redriveKeyOf({ topicId, partition, origin }: RedriveRange): string {
  return `${topicId}/${partition}${origin === undefined ? '' : `/${origin}`}`;
}
