import {
  isCount,
  isPlainObject,
  isText,
  listOf,
  MAX_FILTER_TAGS,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  quote,
  type RequestOf,
  type RequestType,
  type Shape,
} from '@metaq/common/protocol';
import { z } from 'zod';

const count = z.int().nonnegative();

const MAX_SETTINGS = 100;

/** zod's own arrays cost ten times as much, and make an error for each bad item, which can be a million for one frame. */
function list<Item>(items: string, isItem: Shape, maxLength?: number): z.ZodType<Item[]> {
  const bound = maxLength === undefined ? '' : `at most ${maxLength} `;
  return z.custom<Item[]>(listOf(isItem, maxLength), `expected ${bound}${items}`);
}

function rows<Row extends number[]>(width: Row['length']): z.ZodType<Row[]> {
  const isRow = (row: unknown): boolean => Array.isArray(row) && row.length === width && row.every(isCount);
  return list(`rows of ${width} whole numbers`, isRow, MAX_PARTITIONS_PER_BROKER);
}

const settings = z
  .custom(
    (value) => isPlainObject(value) && Object.keys(value).length <= MAX_SETTINGS,
    `expected at most ${MAX_SETTINGS} settings`,
  )
  .pipe(z.record(z.string().max(100), z.string().max(1000).nullable()));

const SCHEMAS: { [Type in RequestType]: z.ZodType<RequestOf<Type>> } = {
  hello: z.object({
    versions: list<number>('whole numbers', isCount, 100),
    clusterId: z.string().optional(),
    brokerId: count.optional(),
    replicaId: count.optional(),
    replicas: z.object({ from: z.string(), to: z.string() }).optional(),
    auth: z.object({ user: z.string(), password: z.string() }).optional(),
    watchesProblem: z.boolean().optional(),
  }),
  openTopic: z.object({ topic: z.string() }),
  pinKeys: z.object({ topic: z.string() }),
  produce: z.object({ partitions: rows<[number, number]>(2) }),
  endTransaction: z.object({
    token: z.string().max(64),
    isCommitted: z.boolean(),
    withdrawn: list<number>('whole numbers', isCount),
  }),
  fetch: z.object({
    group: z.string().optional(),
    tags: list<string>('tags', isText, MAX_FILTER_TAGS).optional(),
    lettersOf: z.string().optional(),
    partitions: rows<[number, number, number]>(3),
    maxBytes: z.number().nonnegative(),
    partitionMaxBytes: z.number().nonnegative(),
    waitMs: z.number().nonnegative(),
  }),
  configureTopic: z.object({
    topic: z.string(),
    isNew: z.boolean(),
    settings,
  }),
  deleteTopic: z.object({ topic: z.string(), topicId: count }),
  syncTopic: z.object({ topic: z.string() }),
  setDrain: z.object({
    brokerId: count,
    isDraining: z.boolean(),
    acceptsLoss: z.boolean().optional(),
    wantsRecount: z.boolean().optional(),
  }),
  removeBroker: z.object({ brokerId: count, acceptsLoss: z.boolean() }),
  removeReplica: z.object({ brokerId: count, replicaId: count }),
  reload: z.object({}),
  describeLogs: z.object({
    partitions: rows<[number, number, number]>(3),
    acceptsLowEnd: z.boolean().optional(),
  }),
  describeRetention: z.object({ topicId: count }),
  countWaiting: z.object({ topicId: count }),
  vitals: z.object({}),
  wake: z.object({}),
  administer: z.object({}),
  offsets: z.object({
    partitions: rows<[number, number]>(2),
    at: z.union([z.enum(['earliest', 'latest']), z.number()]),
  }),
};

export const REQUEST_TYPES = Object.keys(SCHEMAS) as RequestType[];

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
