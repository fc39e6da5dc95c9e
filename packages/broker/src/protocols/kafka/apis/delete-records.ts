import { MetaqError, type PartitionRef } from '@metaq/common/protocol';
import {
  arrayOf,
  errorCode,
  int32,
  int64,
  KafkaApi,
  type RequestOf,
  type ResponseOf,
  string,
  throttleTimeMs,
} from '../codec/index.ts';
import { errorCodeOf } from '../errors.ts';
import { handlerOf } from '../handler.ts';
import { hostedPartition, orRefusal, PARTITION_ERRORS } from '../hosted-partitions.ts';

export const DeleteRecords = new KafkaApi({
  name: 'DeleteRecords',
  key: 21,
  versions: [0, 2],
  flexibleSince: 2,
  request: {
    topics: arrayOf({ name: string, partitions: arrayOf({ partitionIndex: int32, offset: int64 }) }),
    timeoutMs: int32,
  },
  response: {
    throttleTimeMs,
    topics: arrayOf({
      name: string,
      partitions: arrayOf({ partitionIndex: int32, lowWatermark: int64, errorCode }),
    }),
  },
});

const HIGH_WATERMARK = -1;

export const deleteRecords = handlerOf(DeleteRecords, {
  async handle(request, { api, principal }) {
    const targets = request.topics.flatMap(({ name, partitions }) =>
      partitions.map(({ partitionIndex, offset }) =>
        orRefusal(api, (): [...PartitionRef, number | 'latest'] => [
          ...hostedPartition(api, api.cluster.topic(name), partitionIndex),
          offset === HIGH_WATERMARK ? 'latest' : offset,
        ]),
      ),
    );
    const hosted = targets.filter((target) => Array.isArray(target));
    const deleted = (await api.offsets.deleteRecords(principal, hosted)).values();
    const results = targets.map((target) => (Array.isArray(target) ? deleted.next().value : target)).values();
    return responseOf(request, () => results.next().value as number | MetaqError);
  },

  refuse: (request, error) => responseOf(request, () => error),
});

function responseOf(
  { topics }: RequestOf<typeof DeleteRecords>,
  nextResult: () => number | MetaqError,
): ResponseOf<typeof DeleteRecords> {
  return {
    topics: topics.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map(({ partitionIndex }) => {
        const result = nextResult();
        return result instanceof MetaqError
          ? { partitionIndex, lowWatermark: -1, errorCode: errorCodeOf(result, PARTITION_ERRORS) }
          : { partitionIndex, lowWatermark: result };
      }),
    })),
  };
}
