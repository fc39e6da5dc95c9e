import {
  among,
  either,
  type FieldShapes,
  having,
  isCount,
  isFlag,
  isNumber,
  isPlainObject,
  isText,
  listOf,
  MAX_FILTER_TAGS,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  optional,
  quote,
  type RequestOf,
  type RequestType,
  refined,
  type Shape,
  tableOf,
  tupleOf,
  wrongFieldOf,
} from '@metaq/common/protocol';

const MAX_SETTINGS = 100;

function textUpTo(maxLength: number): Shape<string> {
  return refined(isText, (text) => text.length <= maxLength);
}

const isAmount = refined(isNumber, (amount) => amount >= 0);
const arePartitions = listOf(tupleOf(isCount, isCount), MAX_PARTITIONS_PER_BROKER);
const arePartitionOffsets = listOf(tupleOf(isCount, isCount, isCount), MAX_PARTITIONS_PER_BROKER);
const areSettings = refined(
  tableOf(textUpTo(100), either(textUpTo(1000), among(null))),
  (settings) => Object.keys(settings).length <= MAX_SETTINGS,
);

/** Gives the shape of each field of each request. */
const SCHEMAS: {
  [Type in RequestType]: { [Name in keyof RequestOf<Type>]-?: Shape<RequestOf<Type>[Name]> };
} = {
  hello: {
    versions: listOf(isCount, 100),
    clusterId: optional(isText),
    brokerId: optional(isCount),
    replicaId: optional(isCount),
    replicas: optional(having({ from: isText, to: isText }, 'drop')),
    auth: optional(having({ user: isText, password: isText }, 'drop')),
    watchesProblem: optional(isFlag),
    batchVersion: optional(isCount),
  },
  openTopic: { topic: isText },
  pinKeys: { topic: isText },
  produce: { partitions: arePartitions },
  endTransaction: {
    token: textUpTo(64),
    isCommitted: isFlag,
    withdrawn: listOf(isCount),
  },
  fetch: {
    group: optional(isText),
    tags: optional(listOf(isText, MAX_FILTER_TAGS)),
    lettersOf: optional(isText),
    partitions: arePartitionOffsets,
    maxBytes: isAmount,
    partitionMaxBytes: isAmount,
    waitMs: isAmount,
  },
  configureTopic: {
    topic: isText,
    isNew: isFlag,
    settings: areSettings,
  },
  deleteTopic: { topic: isText, topicId: isCount },
  syncTopic: { topic: isText },
  setDrain: {
    brokerId: isCount,
    isDraining: isFlag,
    acceptsLoss: optional(isFlag),
    wantsRecount: optional(isFlag),
  },
  removeBroker: { brokerId: isCount, acceptsLoss: isFlag },
  removeReplica: { brokerId: isCount, replicaId: isCount },
  reload: {},
  describeLogs: {
    partitions: arePartitionOffsets,
    acceptsLowEnd: optional(isFlag),
  },
  describeRetention: { topicId: isCount },
  countWaiting: { topicId: isCount },
  vitals: {},
  wake: {},
  administer: {},
  offsets: {
    partitions: arePartitions,
    at: either(among('earliest', 'latest'), isNumber),
  },
};

/** Says what a list or table may hold, for the error that refuses it. */
const CONTENTS: Record<string, string> = {
  partitions: `at most ${MAX_PARTITIONS_PER_BROKER} partitions`,
  tags: `at most ${MAX_FILTER_TAGS} tags`,
  settings: `at most ${MAX_SETTINGS} settings`,
  withdrawn: 'whole numbers',
};

/** Unknown fields are dropped, so that a request that waits does not keep them in memory. */
const REQUEST_SHAPES = new Map(
  Object.entries<FieldShapes>(SCHEMAS).map(([type, fields]) => [type, having(fields, 'drop')]),
);

export const REQUEST_TYPES = Object.keys(SCHEMAS) as RequestType[];

export type ParsedRequest = { [Type in RequestType]: { type: Type; request: RequestOf<Type> } }[RequestType];

export function parseRequest(type: string, fields: unknown): ParsedRequest {
  if (!Object.hasOwn(SCHEMAS, type)) {
    throw new MetaqError('BAD_FRAME', `This broker knows no request ${quote(type.slice(0, 40))}.`);
  }
  if (REQUEST_SHAPES.get(type)?.(fields)) return { type, request: fields } as ParsedRequest;
  const field = isPlainObject(fields) ? wrongFieldOf(SCHEMAS[type as RequestType], fields) : undefined;
  const contents = CONTENTS[field ?? ''];
  const problem = contents ? `must hold ${contents}` : 'is missing, of a wrong type or over its limit';
  throw new MetaqError(
    'BAD_FRAME',
    `The ${type} request is malformed at ${quote(field ?? '')}: the value ${problem}.`,
  );
}
