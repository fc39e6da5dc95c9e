/** The requests that commit, read and delete a group's offsets. Leader epochs are not kept, since Metadata reports none. */
import type { PartitionCommit, PartitionRefusal } from '../../../../api/groups.ts';
import { GroupError } from '../../../../groups/errors.ts';
import {
  arrayOf,
  boolean,
  type Encodable,
  errorCode,
  int32,
  int64,
  KafkaApi,
  type RequestOf,
  type ResponseOf,
  string,
  throttleTimeMs,
} from '../../codec/index.ts';
import { KAFKA_ERRORS } from '../../errors.ts';
import { type Handler, handlerOf, type RequestContext } from '../../handler.ts';
import { refusalOf } from './refusals.ts';

const TOPIC_RESULT = { name: string, partitions: arrayOf({ partition: int32, errorCode }) };

export const OffsetCommit = new KafkaApi({
  name: 'OffsetCommit',
  key: 8,
  versions: [2, 9],
  flexibleSince: 8,
  request: {
    groupId: string,
    generation: int32.default(-1),
    memberId: string,
    instanceId: string.since(7).nullable().default(null),
    retentionMs: int64.upTo(4).default(-1),
    topics: arrayOf({
      name: string,
      partitions: arrayOf({
        partition: int32,
        offset: int64,
        leaderEpoch: int32.since(6).default(-1),
        metadata: string.nullable().default(''),
      }),
    }),
  },
  response: { throttleTimeMs: throttleTimeMs.since(3), topics: arrayOf(TOPIC_RESULT) },
});

export const offsetCommit: Handler = handlerOf(OffsetCommit, {
  async handle({ groupId, topics, ...member }, context) {
    const { api, principal, version } = context;
    // Clients take a negative offset to mean that there is none, and kafkajs commits one to reset a group.
    const commits = topics.flatMap(({ name, partitions }) =>
      partitions.map(
        ({ partition, offset, metadata }): PartitionCommit => ({
          topic: name,
          partition,
          committed: offset < 0 ? undefined : { offset, metadata: metadata ?? '' },
        }),
      ),
    );
    const { refusals, failure } = await api.groups.commit(principal, groupId, member, commits);
    const isUnknownGroup = failure instanceof GroupError && failure.code === 'GROUP_ID_NOT_FOUND';
    if (isUnknownGroup && version < 9)
      return { topics: resultsOf(topics, refusals, KAFKA_ERRORS.ILLEGAL_GENERATION) };
    return { topics: resultsOf(topics, refusals, failure ? refusalOf(failure, context).errorCode : 0) };
  },
});

export const OffsetDelete = new KafkaApi({
  name: 'OffsetDelete',
  key: 47,
  versions: [0, 0],
  request: { groupId: string, topics: arrayOf({ name: string, partitions: arrayOf({ partition: int32 }) }) },
  response: { errorCode, throttleTimeMs, topics: arrayOf(TOPIC_RESULT).default([]) },
});

export const offsetDelete: Handler = handlerOf(OffsetDelete, {
  async handle({ groupId, topics }, context) {
    const deletions = topics.flatMap(({ name, partitions }) =>
      partitions.map(({ partition }) => ({ topic: name, partition, committed: undefined })),
    );
    try {
      const refusals = await context.api.groups.deleteOffsets(context.principal, groupId, deletions);
      return { topics: resultsOf(topics, refusals, 0) };
    } catch (error) {
      return refusalOf(error, context);
    }
  },
});

/** `refusals` is in the order of the request's partitions, and those without one get `otherwise`. */
function resultsOf(
  topics: RequestOf<typeof OffsetDelete>['topics'],
  refusals: readonly (PartitionRefusal | undefined)[],
  otherwise: number,
): Encodable<typeof TOPIC_RESULT>[] {
  let at = 0;
  return topics.map(({ name, partitions }) => ({
    name,
    partitions: partitions.map(({ partition }) => {
      const refusal = refusals[at++];
      return { partition, errorCode: refusal ? KAFKA_ERRORS[refusal] : otherwise };
    }),
  }));
}

const WANTED_TOPICS = arrayOf({ name: string, partitions: arrayOf(int32) });
const FETCHED_TOPICS = arrayOf({
  name: string,
  partitions: arrayOf({
    partition: int32,
    offset: int64.default(-1),
    leaderEpoch: int32.since(5).default(-1),
    metadata: string.nullable().default(''),
    errorCode,
  }),
}).default([]);

export const OffsetFetch = new KafkaApi({
  name: 'OffsetFetch',
  key: 9,
  versions: [1, 9],
  flexibleSince: 6,
  request: {
    groupId: string.upTo(7),
    topics: WANTED_TOPICS.upTo(7).nullable(2),
    groups: arrayOf({
      groupId: string,
      memberId: string.since(9).nullable().default(null),
      memberEpoch: int32.since(9).default(-1),
      topics: WANTED_TOPICS.nullable(),
    }).since(8),
    requireStable: boolean.since(7),
  },
  response: {
    throttleTimeMs: throttleTimeMs.since(3),
    topics: FETCHED_TOPICS.upTo(7),
    errorCode: errorCode.since(2).upTo(7),
    groups: arrayOf({ groupId: string, topics: FETCHED_TOPICS, errorCode }).since(8).default([]),
  },
});

type WantedGroup = Pick<RequestOf<typeof OffsetFetch>, 'groupId' | 'topics'>;
type FetchedGroup = NonNullable<ResponseOf<typeof OffsetFetch>['groups']>[number];

export const offsetFetch: Handler = handlerOf(OffsetFetch, {
  async handle(request, context) {
    if (context.version < 8) return fetchGroup(request, context);
    const groups: FetchedGroup[] = [];
    // A request that named one large group many times would otherwise be answered many times over.
    for (const wanted of new Map(request.groups.map((each) => [each.groupId, each])).values())
      groups.push(await fetchGroup(wanted, context));
    return { groups };
  },
});

async function fetchGroup({ groupId, topics }: WantedGroup, context: RequestContext): Promise<FetchedGroup> {
  const wanted = topics?.map(({ name, partitions }) => ({ topic: name, partitions })) ?? null;
  try {
    const found = await context.api.groups.fetchOffsets(context.principal, groupId, wanted);
    const fetched = found.map(({ topic, isForbidden, offsets }) => {
      const errorCode = isForbidden ? KAFKA_ERRORS.TOPIC_AUTHORIZATION_FAILED : 0;
      return {
        name: topic,
        partitions: offsets.map(([partition, committed]) => ({ partition, ...committed, errorCode })),
      };
    });
    return { groupId, topics: fetched };
  } catch (error) {
    const { errorCode } = refusalOf(error, context);
    if (context.version >= 2) return { groupId, errorCode };
    // Version 1 has no place for an error but in each partition.
    const refused = topics?.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map((partition) => ({ partition, errorCode })),
    }));
    return { groupId, topics: refused };
  }
}
