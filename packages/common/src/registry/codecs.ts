import {
  among,
  either,
  having,
  isCount,
  isFlag,
  isPlainObject,
  isText,
  type KeyLayout,
  listOf,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  optional,
  quote,
  refined,
  type Shape,
  SLOT_COUNT,
  type SlotRun,
  tableOf,
  tupleOf,
} from '../protocol/index.ts';

export const REGISTRY_VERSION = 1;

/** Turns a node's value into its text and back. `path` is only for the `BAD_REGISTRY` error. */
export interface Codec<T> {
  encode(value: T): string;
  decode(data: string, path: string): T;
}

export interface ClusterNode {
  version: number;
  id: string;
}

export interface BrokerNode {
  host: string;
  port: number;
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
  httpPort: number;
  /** As its folder counted them when it last started. */
  starts?: number;
  /** Whether it has ever been in sync. */
  hasJoined: boolean;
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
  /** Batches that may have been staged, but were sent again under other numbers. */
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

/** A member's last failed attempt in each partition that has had one. */
export interface RetriesNode {
  retries: Retry[];
}

/** The dead letters of one partition that are to be delivered again: a run in each partition that holds some. */
export interface RedriveNode {
  runs: RedriveRun[];
}

/** The offsets from `start` up to `end` in one partition of dead letters. Only `end` changes: a redrive raises it, and a cancellation lowers it. */
export interface RedriveRun {
  topic: string;
  topicId: number;
  partition: string;
  start: number;
  end: number;
  /** The partition that the letters came from, if that has left the cluster and another stands in for it. */
  origin?: string;
}

/** How far each run has been delivered again, by `redriveKeyOf`. */
export type RedrivenNode = Record<string, number>;

export function redriveKeyOf({ topicId, partition, origin }: RedriveRun): string {
  return `${topicId}/${partition}${origin === undefined ? '' : `/${origin}`}`;
}

const isName = refined<string>(isText, (text) => text !== '');
const isPort = refined<number>(isCount, (port) => port <= 65_535);
const isPartitionCount = refined<number>(isCount, (count) => count <= MAX_PARTITIONS_PER_BROKER);
const isPartition = refined<string>(isText, (text) => /^\d+-\d+$/.test(text));
const isDecimal = refined<string>(isText, (text) => /^(0|[1-9]\d*)$/.test(text));

const areDistinctPartitions = refined<string[]>(
  listOf(isPartition),
  (list) => list.length > 0 && new Set(list).size === list.length,
);
const areAllSlots = refined<SlotRun[]>(
  listOf(tupleOf(isPartition, isCount)),
  (runs) => runs.reduce((sum, [, slots]) => sum + slots, 0) === SLOT_COUNT,
);
const isGeneration = having({
  partitions: areDistinctPartitions,
  seals: optional(tableOf(isPartition, isCount)),
});
const isKeyLayout = having({
  hash: isText,
  base: optional(having({ generation: isCount, runs: areAllSlots })),
  generations: refined<unknown[]>(listOf(isGeneration), (list) => list.length > 0),
});

/** Unknown fields are kept, so that an update by this version does not drop what a later one wrote. */
export const codecs = {
  cluster: objectCodec<ClusterNode>(`a cluster's id (this metaq reads only version ${REGISTRY_VERSION})`, {
    version: among(REGISTRY_VERSION),
    id: isName,
  }),
  broker: objectCodec<BrokerNode>("a broker's address", {
    host: isName,
    port: isPort,
    httpPort: isPort,
    replicaId: isCount,
    storageId: isText,
    epoch: isCount,
    inSync: optional(isCount),
    maxTxTimeoutInSeconds: optional(isCount),
  }),
  replicaSet: objectCodec<ReplicaSetNode>("a replica set's state", {
    epoch: isCount,
    leader: isText,
    inSync: listOf(isText),
    losses: isCount,
    members: tableOf(
      isDecimal,
      having({
        storageId: isText,
        host: isName,
        port: isPort,
        httpPort: isPort,
        starts: optional(isCount),
        hasJoined: isFlag,
        pass: optional(isText),
      }),
    ),
  }),
  topic: objectCodec<TopicNode>("a topic's partitions", {
    id: isCount,
    brokers: tableOf(
      isDecimal,
      having({ readable: isPartitionCount, writable: isPartitionCount, retired: optional(isFlag) }),
    ),
    keys: optional(isKeyLayout),
    overrides: optional(having({ revision: isCount, isEverywhere: isFlag, values: tableOf(isText, isText) })),
  }),
  drain: objectCodec<DrainNode>("a drain's progress", { isDone: isFlag, waitingFor: listOf(isText) }),
  member: objectCodec<MemberNode>("a consumer's topics", {
    topics: listOf(isText),
    strategy: optional(isText),
    tags: optional(listOf(tupleOf(isText, listOf(isText)))),
  }),
  start: objectCodec<StartNode>("a group's starting point", {
    at: either(among('earliest'), isCount),
    offsets: tableOf(isDecimal, listOf(either(isCount, among(null)))),
  }),
  transaction: objectCodec<TransactionNode>('a transaction', {
    id: isText,
    state: among('open', 'prepared', 'committed'),
    beganMs: isCount,
    timeoutMs: isCount,
    keepMs: isCount,
    brokers: listOf(isCount),
    withdrawn: listOf(isCount),
    messages: isCount,
  }),
  attempts: objectCodec<AttemptsNode>("an owner's attempts", {
    offset: isCount,
    pace: among('free', 'stretch', 'single', 'left'),
    until: optional(isCount),
    attempts: optional(isCount),
    isRunning: optional(isFlag),
    redriven: optional(isCount),
  }),
  retries: objectCodec<RetriesNode>("a member's retries", {
    retries: listOf(having({ topic: isText, partition: isPartition, offset: isCount, attempt: isCount })),
  }),
  redrive: objectCodec<RedriveNode>('runs of dead letters', {
    runs: listOf(
      having({
        topic: isText,
        topicId: isCount,
        partition: isPartition,
        start: isCount,
        end: isCount,
        origin: optional(isPartition),
      }),
    ),
  }),
  redriven: jsonCodec<RedrivenNode>('offsets in runs of dead letters', (node) =>
    Object.keys(node).find((key) => !isCount(node[key])),
  ),
  partitionCount: numberCodec('a number of partitions'),
  offset: numberCodec('an offset'),
} as const;

function objectCodec<T>(what: string, fields: Record<keyof T, Shape>): Codec<T> {
  const shapes = Object.entries<Shape>(fields);
  return jsonCodec(what, (node) => shapes.find(([name, shape]) => !shape(node[name]))?.[0]);
}

function jsonCodec<T>(
  what: string,
  findWrongField: (node: Record<string, unknown>) => string | undefined,
): Codec<T> {
  return {
    encode: (value) => JSON.stringify(value),
    decode(data, path) {
      let node: unknown;
      try {
        node = JSON.parse(data);
      } catch {
        throw badNode(path, what, data, 'it is not JSON');
      }
      if (!isPlainObject(node)) throw badNode(path, what, data, 'it is not an object');
      const field = findWrongField(node);
      if (field === undefined) return node as T;
      throw badNode(path, what, data, `${quote(field.slice(0, 100))} is missing or wrong`);
    },
  };
}

function numberCodec(what: string): Codec<number> {
  return {
    encode: String,
    decode(data, path) {
      if (/^\d+$/.test(data.trim()) && Number.isSafeInteger(Number(data))) return Number(data);
      throw badNode(path, what, data, 'it is not a whole number');
    },
  };
}

function badNode(path: string, what: string, data: string, fault: string): MetaqError {
  return new MetaqError(
    'BAD_REGISTRY',
    `The ZooKeeper node ${quote(path)} should hold ${what}, but holds ${quote(data.slice(0, 100))} (${fault}). ` +
      'If a newer metaq wrote it, upgrade this one. If another system did, give metaq a root of its own.',
  );
}
