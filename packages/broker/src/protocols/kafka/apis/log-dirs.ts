import {
  arrayOf,
  boolean,
  errorCode,
  errorMessage,
  int32,
  int64,
  KafkaApi,
  string,
  throttleTimeMs,
} from '../codec/index.ts';
import { type ErrorMapping, errorCodeOf } from '../errors.ts';
import { handlerOf } from '../handler.ts';

const topics = arrayOf({ name: string, partitions: arrayOf(int32) })
  .nullable()
  .default(null);

export const DescribeLogDirs = new KafkaApi({
  name: 'DescribeLogDirs',
  key: 35,
  versions: [0, 4],
  flexibleSince: 2,
  request: { topics },
  response: {
    throttleTimeMs,
    errorCode: errorCode.since(3),
    folders: arrayOf({
      errorCode,
      path: string,
      topics: arrayOf({
        name: string,
        partitions: arrayOf({
          partition: int32,
          sizeBytes: int64,
          offsetLag: int64.default(0),
          isFuture: boolean.default(false),
        }),
      }),
      totalBytes: int64.since(4).default(-1),
      usableBytes: int64.since(4).default(-1),
    }),
  },
});

export const ListPartitionReassignments = new KafkaApi({
  name: 'ListPartitionReassignments',
  key: 46,
  versions: [0, 0],
  flexibleSince: 0,
  request: { timeoutMs: int32, topics },
  response: {
    throttleTimeMs,
    errorCode,
    errorMessage,
    topics: arrayOf({
      name: string,
      partitions: arrayOf({
        partition: int32,
        replicas: arrayOf(int32),
        adding: arrayOf(int32),
        removing: arrayOf(int32),
      }),
    }),
  },
});

const ABOUT_THE_CLUSTER: ErrorMapping = { FORBIDDEN: 'CLUSTER_AUTHORIZATION_FAILED' };

/** Lists this replica's partitions under its data folder, including those of topics that have a `dataPath` of their own. */
export const describeLogDirs = handlerOf(DescribeLogDirs, {
  async handle(request, { api: { brokers, cluster }, principal }) {
    await cluster.catchUp();
    const { folder, space, topics } = await brokers.describeStorage(principal);
    const wanted =
      request.topics && new Map(request.topics.map(({ name, partitions }) => [name, new Set(partitions)]));
    const listed = topics.map(({ name, sizes }) => ({
      name,
      partitions: Array.from(sizes).flatMap(([own, sizeBytes]) => {
        const partition = cluster.topic(name)?.numberOf(own);
        return partition !== undefined && (!wanted || wanted.get(name)?.has(partition))
          ? [{ partition, sizeBytes }]
          : [];
      }),
    }));
    const disk = { totalBytes: space?.sizeBytes, usableBytes: space?.freeBytes };
    return {
      folders: [{ path: folder, topics: listed.filter(({ partitions }) => partitions.length > 0), ...disk }],
    };
  },
  refuse: (_, error) => ({ errorCode: errorCodeOf(error, ABOUT_THE_CLUSTER), folders: [] }),
});

/** A partition stays on its broker, so no reassignment is ever under way. Kafka's tools ask whenever they describe a topic. */
export const listPartitionReassignments = handlerOf(ListPartitionReassignments, {
  handle: () => ({ topics: [] }),
});
