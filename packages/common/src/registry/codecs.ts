import { z } from 'zod';
import {
  type KeyLayout,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  quote,
  SLOT_COUNT,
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
}

/** How far each run has been delivered again, by `redriveKeyOf`. */
export type RedrivenNode = Record<string, number>;

export function redriveKeyOf({ topicId, partition }: RedriveRun): string {
  return `${topicId}/${partition}`;
}

const count = z.int().nonnegative();
const port = count.max(65_535);
const partitionCount = count.max(MAX_PARTITIONS_PER_BROKER);
const partition = z.string().regex(/^\d+-\d+$/);
const decimal = z.string().regex(/^(0|[1-9]\d*)$/, 'expected a whole number');

const distinctPartitions = z
  .array(partition)
  .min(1)
  .refine((list) => new Set(list).size === list.length, 'expected each partition once');

const keyLayout = z.looseObject({
  hash: z.string(),
  base: z
    .looseObject({
      generation: count,
      runs: z
        .array(z.tuple([partition, count]))
        .refine(
          (runs) => runs.reduce((sum, [, slots]) => sum + slots, 0) === SLOT_COUNT,
          'expected all slots',
        ),
    })
    .optional(),
  generations: z
    .array(z.looseObject({ partitions: distinctPartitions, seals: z.record(partition, count).optional() }))
    .min(1),
});

/** Unknown fields are kept, so that an update by this version does not drop what a later one wrote. */
export const codecs = {
  cluster: jsonCodec<ClusterNode>(
    "a cluster's id",
    z.looseObject({
      version: z.literal(REGISTRY_VERSION, `this metaq reads only version ${REGISTRY_VERSION}`),
      id: z.string().min(1),
    }),
  ),
  broker: jsonCodec<BrokerNode>(
    "a broker's address",
    z.looseObject({
      host: z.string().min(1),
      port,
      httpPort: port,
      replicaId: count,
      storageId: z.string(),
      epoch: count,
      inSync: count.optional(),
      maxTxTimeoutInSeconds: count.optional(),
    }),
  ),
  replicaSet: jsonCodec<ReplicaSetNode>(
    "a replica set's state",
    z.looseObject({
      epoch: count,
      leader: z.string(),
      inSync: z.array(z.string()),
      losses: count,
      members: z.record(
        decimal,
        z.looseObject({
          storageId: z.string(),
          host: z.string().min(1),
          port,
          httpPort: port,
          starts: count.optional(),
          hasJoined: z.boolean(),
          pass: z.string().optional(),
        }),
      ),
    }),
  ),
  topic: jsonCodec<TopicNode>(
    "a topic's partitions",
    z.looseObject({
      id: count,
      brokers: z.record(
        decimal,
        z.looseObject({
          readable: partitionCount,
          writable: partitionCount,
          retired: z.boolean().optional(),
        }),
      ),
      keys: keyLayout.optional(),
      overrides: z
        .looseObject({ revision: count, isEverywhere: z.boolean(), values: z.record(z.string(), z.string()) })
        .optional(),
    }),
  ),
  drain: jsonCodec<DrainNode>(
    "a drain's progress",
    z.looseObject({ isDone: z.boolean(), waitingFor: z.array(z.string()) }),
  ),
  member: jsonCodec<MemberNode>(
    "a consumer's topics",
    z.looseObject({
      topics: z.array(z.string()),
      strategy: z.string().optional(),
      tags: z.array(z.tuple([z.string(), z.array(z.string())])).optional(),
    }),
  ),
  start: jsonCodec<StartNode>(
    "a group's starting point",
    z.looseObject({
      at: z.union([z.literal('earliest'), count]),
      offsets: z.record(decimal, z.array(count.nullable())),
    }),
  ),
  transaction: jsonCodec<TransactionNode>(
    'a transaction',
    z.looseObject({
      id: z.string(),
      state: z.enum(['open', 'prepared', 'committed']),
      beganMs: count,
      timeoutMs: count,
      keepMs: count,
      brokers: z.array(count),
      withdrawn: z.array(count),
      messages: count,
    }),
  ),
  attempts: jsonCodec<AttemptsNode>(
    "an owner's attempts",
    z.looseObject({
      offset: count,
      pace: z.enum(['free', 'stretch', 'single', 'left']),
      until: count.optional(),
      attempts: count.optional(),
      isRunning: z.boolean().optional(),
      redriven: count.optional(),
    }),
  ),
  retries: jsonCodec<RetriesNode>(
    "a member's retries",
    z.looseObject({
      retries: z.array(z.looseObject({ topic: z.string(), partition, offset: count, attempt: count })),
    }),
  ),
  redrive: jsonCodec<RedriveNode>(
    'runs of dead letters',
    z.looseObject({
      runs: z.array(
        z.looseObject({ topic: z.string(), topicId: count, partition, start: count, end: count }),
      ),
    }),
  ),
  redriven: jsonCodec<RedrivenNode>('offsets in runs of dead letters', z.record(z.string(), count)),
  partitionCount: numberCodec('a number of partitions'),
  offset: numberCodec('an offset'),
} as const;

function jsonCodec<T>(what: string, schema: z.ZodType<T>): Codec<T> {
  return {
    encode: (value) => JSON.stringify(value),
    decode(data, path) {
      let json: unknown;
      try {
        json = JSON.parse(data);
      } catch {
        throw badNode(path, what, data, 'it is not JSON');
      }
      const { data: value, error } = schema.safeParse(json);
      if (error === undefined) return value;
      const [issue] = error.issues;
      throw badNode(path, what, data, `${quote(issue?.path.join('.') ?? '')}: ${issue?.message}`);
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
