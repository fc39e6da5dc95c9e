import {
  among,
  either,
  having,
  isCount,
  isFlag,
  isKeyLayout,
  isPartition,
  isPlainObject,
  isText,
  listOf,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  optional,
  quote,
  refined,
  type Shape,
  tableOf,
  tupleOf,
} from '../protocol/index.ts';
import type {
  AttemptsNode,
  BrokerNode,
  ClusterNode,
  CounterNode,
  DrainNode,
  MemberNode,
  RedriveNode,
  RedrivenNode,
  ReplicaSetNode,
  RetriesNode,
  StartNode,
  StoredOffsetNode,
  TopicNode,
  TransactionNode,
} from './nodes.ts';

export const REGISTRY_VERSION = 1;

/** Turns a node's value into its text and back. `path` is only for the `BAD_REGISTRY` error. */
export interface Codec<T> {
  encode(value: T): string;
  decode(data: string, path: string): T;
}

const isName = refined<string>(isText, (text) => text !== '');
const isPort = refined<number>(isCount, (port) => port <= 65_535);
const isAddress = having({ host: isName, port: isPort });
const isPartitionCount = refined<number>(isCount, (count) => count <= MAX_PARTITIONS_PER_BROKER);
const isDecimal = refined<string>(isText, (text) => /^(0|[1-9]\d*)$/.test(text));

const isRate: Shape = (rate) => typeof rate === 'number' && rate >= 0;
const isPartitionReport = having({
  topic: isText,
  partition: isPartition,
  reader: isText,
  oldestCall: optional(having({ offset: isCount, forMs: isCount })),
  retry: optional(having({ offset: isCount, attempt: isCount, obstacle: optional(isText) })),
  waitsFor: optional(isText),
  isRedriving: optional(isFlag),
  rate: optional(isRate),
  offsetRate: optional(isRate),
  burstRate: optional(isRate),
  outcomes: optional(tupleOf(isCount, isCount)),
  longestCallMs: optional(isCount),
  isHung: optional(isFlag),
});

/** Unknown fields are kept, so that an update by this version does not drop what a later one wrote. */
export const codecs = {
  cluster: objectCodec<ClusterNode>(`a cluster's id (this metaq reads only version ${REGISTRY_VERSION})`, {
    version: among(REGISTRY_VERSION),
    id: isName,
    epochBase: optional(isCount),
  }),
  broker: objectCodec<BrokerNode>("a broker's address", {
    host: isName,
    port: isPort,
    peer: optional(isAddress),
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
        advertised: optional(isAddress),
        httpPort: isPort,
        starts: optional(isCount),
        hasJoined: isFlag,
        broughtData: optional(isFlag),
        pass: optional(isText),
      }),
    ),
  }),
  counter: objectCodec<CounterNode>("a replica's counter", {
    storageId: isText,
    count: isCount,
    timeMs: isCount,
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
  drain: objectCodec<DrainNode>("a drain's progress", {
    isDone: isFlag,
    waitingFor: listOf(isText),
    acceptsLoss: optional(isFlag),
    leaving: optional(
      having({
        messages: isCount,
        unread: isCount,
        topics: listOf(having({ topic: isText, unread: isCount })),
      }),
    ),
  }),
  member: objectCodec<MemberNode>("a consumer's topics", {
    topics: listOf(isText),
    strategy: optional(isText),
    tags: optional(listOf(tupleOf(isText, listOf(isText)))),
  }),
  start: objectCodec<StartNode>("a group's starting point", {
    at: either(among('earliest'), isCount),
    offsets: tableOf(isDecimal, listOf(either(isCount, among(null)))),
  }),
  storedOffset: objectCodec<StoredOffsetNode>('the topic of a stored offset', {
    topicId: isCount,
    staleOffset: optional(isCount),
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
  retries: objectCodec<RetriesNode>("a member's report", {
    retries: listOf(having({ topic: isText, partition: isPartition, offset: isCount, attempt: isCount })),
    report: optional(having({ isCpuBound: isFlag, partitions: listOf(isPartitionReport) })),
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
