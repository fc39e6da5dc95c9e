import { MetaqError, type PartitionRef } from '@metaq/common/protocol';
import type { TimestampedOffset } from '../../../api/timestamps.ts';
import { arrayOf, errorCode, int8, int32, int64, KafkaApi, string, throttleTimeMs } from '../codec/index.ts';
import { type ErrorMapping, errorCodeOf, KafkaError } from '../errors.ts';
import { handlerOf, type RequestContext } from '../handler.ts';
import { hostedPartition, PARTITION_ERRORS } from '../hosted-partitions.ts';

export const ListOffsets = new KafkaApi({
  name: 'ListOffsets',
  key: 2,
  versions: [1, 9],
  flexibleSince: 6,
  request: {
    replicaId: int32.default(-1),
    isolationLevel: int8.since(2).default(0),
    topics: arrayOf({
      name: string,
      partitions: arrayOf({
        partitionIndex: int32,
        currentLeaderEpoch: int32.since(4).default(-1),
        timestamp: int64,
      }),
    }),
  },
  response: {
    throttleTimeMs: throttleTimeMs.since(2),
    topics: arrayOf({
      name: string,
      partitions: arrayOf({
        partitionIndex: int32,
        errorCode,
        timestamp: int64.default(-1),
        offset: int64.default(-1),
        leaderEpoch: int32.since(4).default(-1),
      }),
    }),
  },
});

/** A negative timestamp asks for one of these, from the given version on. The last two are about tiered storage. */
const SPECIAL_TIMESTAMPS = new Map<number, [at: 'latest' | 'earliest' | 'highest' | 'none', since: number]>([
  [-1, ['latest', 1]],
  [-2, ['earliest', 1]],
  [-3, ['highest', 7]],
  [-4, ['earliest', 8]],
  [-5, ['none', 9]],
]);

export const listOffsets = handlerOf(ListOffsets, {
  async handle(request, context) {
    const { api, principal, version } = context;
    const errors: ErrorMapping = {
      ...PARTITION_ERRORS,
      NOT_ENOUGH_REPLICAS: version < 5 ? 'LEADER_NOT_AVAILABLE' : 'OFFSET_NOT_AVAILABLE',
    };
    const counts = new Map<string, number>();
    for (const { name, partitions } of request.topics) {
      if (!api.cluster.topic(name)) continue;
      for (const { partitionIndex } of partitions)
        counts.set(`${partitionIndex} ${name}`, (counts.get(`${partitionIndex} ${name}`) ?? 0) + 1);
    }

    const topics = [];
    for (const { name, partitions } of request.topics) {
      const topic = api.cluster.topic(name);
      const answers = [];
      for (const { partitionIndex, timestamp } of partitions) {
        try {
          principal.checkSubscribe(name);
          if (topic && counts.get(`${partitionIndex} ${name}`) !== 1)
            throw new KafkaError('INVALID_REQUEST', 'The request names a partition twice.');
          const found = await findOffset(context, hostedPartition(api, topic, partitionIndex), timestamp);
          answers.push({ partitionIndex, offset: found?.offset, timestamp: found?.timestampMs });
        } catch (error) {
          answers.push({ partitionIndex, errorCode: errorCodeOf(api.errors.refuse(error), errors) });
        }
      }
      topics.push({ name, partitions: answers });
    }
    return { topics };
  },
});

async function findOffset(
  { api, principal, version }: RequestContext,
  partition: PartitionRef,
  timestamp: number,
): Promise<Partial<TimestampedOffset> | undefined> {
  if (timestamp >= 0) return api.offsets.findTimestamp(principal, partition, timestamp);
  const [at, since = 0] = SPECIAL_TIMESTAMPS.get(timestamp) ?? [];
  if (at === undefined || version < since)
    throw new MetaqError(
      'UNSUPPORTED_VERSION',
      `Version ${version} of ListOffsets has no timestamp ${timestamp}.`,
    );
  if (at === 'highest') return api.offsets.findTimestamp(principal, partition, at);
  return at === 'none' ? undefined : { offset: await api.offsets.offsetAt(principal, partition, at) };
}
