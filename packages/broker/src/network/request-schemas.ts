import {
  MAX_FILTER_TAGS,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  quote,
  type RequestOf,
  type RequestType,
} from '@metaq/common/protocol';
import { z } from 'zod';

const count = z.int().nonnegative();

/** A list of tuples of whole numbers. It may be long, and zod's own tuples cost ten times as much. */
function rows<Row extends number[]>(width: Row['length']): z.ZodType<Row[]> {
  const isRow = (row: unknown): boolean => Array.isArray(row) && row.length === width && row.every(isCount);
  return z.custom<Row[]>(
    (list) => Array.isArray(list) && list.length <= MAX_PARTITIONS_PER_BROKER && list.every(isRow),
    `expected at most ${MAX_PARTITIONS_PER_BROKER} rows of ${width} whole numbers`,
  );
}

function isCount(value: unknown): boolean {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

const SCHEMAS: { [Type in RequestType]: z.ZodType<RequestOf<Type>> } = {
  hello: z.object({
    versions: z.array(count).max(100),
    clusterId: z.string().optional(),
    brokerId: count.optional(),
    replicaId: count.optional(),
    replicas: z.object({ from: z.string(), to: z.string() }).optional(),
  }),
  openTopic: z.object({ topic: z.string() }),
  pinKeys: z.object({ topic: z.string() }),
  produce: z.object({ partitions: rows<[number, number]>(2) }),
  endTransaction: z.object({
    token: z.string().max(64),
    isCommitted: z.boolean(),
    withdrawn: z.array(count),
  }),
  fetch: z.object({
    group: z.string().optional(),
    tags: z.array(z.string()).max(MAX_FILTER_TAGS).optional(),
    partitions: rows<[number, number, number]>(3),
    maxBytes: z.number().nonnegative(),
    partitionMaxBytes: z.number().nonnegative(),
    waitMs: z.number().nonnegative(),
  }),
  configureTopic: z.object({
    topic: z.string(),
    isNew: z.boolean(),
    settings: z.record(z.string().max(100), z.string().max(1000).nullable()),
  }),
  deleteTopic: z.object({ topic: z.string(), topicId: count }),
  syncTopic: z.object({ topic: z.string() }),
  removeBroker: z.object({ brokerId: count, acceptsLoss: z.boolean() }),
  removeReplica: z.object({ brokerId: count, replicaId: count }),
  reload: z.object({}),
  describeLogs: z.object({ partitions: rows<[number, number, number]>(3) }),
  vitals: z.object({}),
  wake: z.object({}),
  offsets: z.object({
    partitions: rows<[number, number]>(2),
    at: z.union([z.enum(['earliest', 'latest']), z.number()]),
  }),
};

export type Request = { [Type in RequestType]: { type: Type; request: RequestOf<Type> } }[RequestType];

export function parseRequest(type: string, fields: unknown): Request {
  if (!Object.hasOwn(SCHEMAS, type)) {
    throw new MetaqError('BAD_FRAME', `This broker knows no request ${quote(type.slice(0, 40))}.`);
  }
  const { data, error } = SCHEMAS[type as RequestType].safeParse(fields);
  if (data) return { type, request: data } as Request;
  const [issue] = error.issues;
  throw new MetaqError(
    'BAD_FRAME',
    `The ${type} request is malformed at ${quote(issue?.path.join('.') ?? '')}: ${issue?.message}.`,
  );
}
