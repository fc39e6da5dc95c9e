import { hasCode, MetaqError, type PartitionRef } from '@metaq/common/protocol';
import {
  Batch,
  encodeKafkaHeader,
  unwrapKafkaBatch,
  upgradeBatch,
  writeKafkaOffset,
} from '@metaq/common/records';
import type { FetchedBatches, FetchedPartition } from '../../../api/fetch.ts';
import type { NumberedPartition, TopicView } from '../../../cluster/cluster-view.ts';
import type { ServerConnection } from '../../../transport/server-connection.ts';
import {
  arrayOf,
  byteLengthOf,
  errorCode,
  int8,
  int32,
  int64,
  KafkaApi,
  type RequestOf,
  type ResponseOf,
  records,
  string,
  throttleTimeMs,
  uuid,
  ZERO_UUID,
} from '../codec/index.ts';
import { type ErrorMapping, errorCodeOf, KAFKA_ERRORS } from '../errors.ts';
import { handlerOf, type RequestContext } from '../handler.ts';
import { hostedPartition, orRefusal, PARTITION_ERRORS } from '../hosted-partitions.ts';
import { topicWithUuid } from '../topic-ids.ts';

const topicFields = { topic: string.upTo(12).default(''), topicId: uuid.since(13).default(ZERO_UUID) };

export const Fetch = new KafkaApi({
  name: 'Fetch',
  key: 1,
  versions: [4, 17],
  flexibleSince: 12,
  request: {
    replicaId: int32.upTo(14).default(-1),
    maxWaitMs: int32,
    minBytes: int32,
    maxBytes: int32.default(2 ** 31 - 1),
    isolationLevel: int8.default(0),
    sessionId: int32.since(7).default(0),
    sessionEpoch: int32.since(7).default(-1),
    topics: arrayOf({
      ...topicFields,
      partitions: arrayOf({
        partition: int32,
        currentLeaderEpoch: int32.since(9).default(-1),
        fetchOffset: int64,
        lastFetchedEpoch: int32.since(12).default(-1),
        logStartOffset: int64.since(5).default(-1),
        partitionMaxBytes: int32,
      }),
    }),
    forgottenTopicsData: arrayOf({ ...topicFields, partitions: arrayOf(int32) })
      .since(7)
      .default([]),
    rackId: string.since(11).default(''),
  },
  response: {
    throttleTimeMs,
    errorCode: errorCode.since(7),
    sessionId: int32.since(7).default(0),
    responses: arrayOf({
      ...topicFields,
      partitions: arrayOf({
        partitionIndex: int32,
        errorCode,
        highWatermark: int64,
        lastStableOffset: int64.default(-1),
        logStartOffset: int64.since(5).default(-1),
        abortedTransactions: arrayOf({ producerId: int64, firstOffset: int64 }).nullable(),
        preferredReadReplica: int32.since(11).default(-1),
        records: records.nullable(),
      }),
    }),
  },
});

type Request = RequestOf<typeof Fetch>;
type Response = ResponseOf<typeof Fetch>;
type PartitionResponse = Response['responses'][number]['partitions'][number];

/** One partition's part of a request that this broker may be able to serve. */
interface Entry {
  readonly wanted: Request['topics'][number]['partitions'][number];
  readonly partition: PartitionRef;
  readonly numbered: NumberedPartition;
  response: PartitionResponse | undefined;
}

const READ_COMMITTED = 1;
const NOTHING = Buffer.alloc(0);
/** A consumer takes the errors that only a producer should get for fatal ones. */
const ERRORS: ErrorMapping = {
  ...PARTITION_ERRORS,
  NOT_LEADER: 'NOT_LEADER_OR_FOLLOWER',
  NOT_ENOUGH_REPLICAS: 'NOT_LEADER_OR_FOLLOWER',
  STORAGE_FAILED: 'KAFKA_STORAGE_ERROR',
};
/** For each connection, this holds when each partition last had messages in a response. */
const servedMsByConnection = new WeakMap<ServerConnection, WeakMap<NumberedPartition, number>>();

/** Fetch sessions are declined by answering with the session id 0, so every request names all of its partitions. */
export const fetch = handlerOf(Fetch, {
  async handle(request, context) {
    const { api } = context;
    if (request.sessionEpoch !== 0 && request.sessionEpoch !== -1)
      return { errorCode: KAFKA_ERRORS.FETCH_SESSION_ID_NOT_FOUND, responses: [] };
    const outcomes = request.topics.map((named) => {
      const topic = orRefusal(api, () => readableTopic(context, named));
      return named.partitions.map((wanted) =>
        topic instanceof MetaqError ? topic : orRefusal(api, () => entryOf(context, topic, wanted)),
      );
    });
    const all = outcomes.flat();
    const entries = all.filter((outcome): outcome is Entry => !(outcome instanceof MetaqError));
    if (entries.length > 0) await fetchEntries(request, context, entries, entries.length < all.length);
    return responseOf(request, (topicAt, at, index) => {
      const outcome = outcomes[topicAt]?.[at] as Entry | MetaqError;
      return outcome instanceof MetaqError
        ? refusalOf(context, index, outcome)
        : (outcome.response as PartitionResponse);
    });
  },

  refuse: (request, error, context) =>
    responseOf(request, (_, __, index) => refusalOf(context, index, error)),
});

function readableTopic(
  { api, principal, version }: RequestContext,
  named: Request['topics'][number],
): TopicView | undefined {
  const topic = version < 13 ? api.cluster.topic(named.topic) : topicWithUuid(api.cluster, named.topicId);
  principal.checkSubscribe(topic?.name ?? named.topic);
  return topic;
}

function entryOf({ api }: RequestContext, topic: TopicView | undefined, wanted: Entry['wanted']): Entry {
  const partition = hostedPartition(api, topic, wanted.partition);
  if (wanted.fetchOffset < 0 || wanted.fetchOffset >= Number.MAX_SAFE_INTEGER)
    throw new MetaqError('OFFSET_OUT_OF_RANGE', `No partition has the offset ${wanted.fetchOffset}.`);
  return {
    wanted,
    partition,
    numbered: topic?.partitions[wanted.partition] as NumberedPartition,
    response: undefined,
  };
}

/** Gives each entry its response. */
async function fetchEntries(
  request: Request,
  context: RequestContext,
  entries: Entry[],
  hasRefusals: boolean,
): Promise<void> {
  const { api, principal, connection, fetches } = context;
  const maxBytes = Math.max(0, Math.min(request.maxBytes, api.fetch.settings.maxTransferSize));
  const servedMs = servedMsByConnection.get(connection) ?? new WeakMap<NumberedPartition, number>();
  servedMsByConnection.set(connection, servedMs);
  // A client that allows a large response need not rotate its partitions, so with a smaller one that falls to the broker.
  if (maxBytes < request.maxBytes)
    entries.sort((a, b) => (servedMs.get(a.numbered) ?? 0) - (servedMs.get(b.numbered) ?? 0));

  const { minBytes, maxWaitMs } = request;
  const { partitions, startSending } = await fetches.fetch(
    principal,
    {
      partitions: entries.map(({ partition, wanted }) => [...partition, wanted.fetchOffset]),
      maxBytes,
      partitionMaxBytes: maxBytes,
      waitMs: hasRefusals || minBytes <= 0 ? 0 : maxWaitMs,
    },
    {
      minBytes,
      maxBytesByEntry: entries.map(({ wanted }) => Math.max(0, wanted.partitionMaxBytes)),
      skipsMarkers: true,
      listsIdle: true,
    },
  );
  context.startSending = startSending;
  const doubt = partitions.some(isPastEnd) ? await doubtAboutLeading(context) : undefined;

  let sentBytes = 0;
  for (const fetched of partitions) {
    const entry = entries[fetched.entry] as Entry;
    const { partition: partitionIndex, fetchOffset, partitionMaxBytes } = entry.wanted;
    if ('error' in fetched || fetched.gap) {
      const error =
        'error' in fetched ? fetched.error : new MetaqError('OFFSET_OUT_OF_RANGE', 'The offset has expired.');
      entry.response = refusalOf(context, partitionIndex, (isPastEnd(fetched) && doubt) || error);
      continue;
    }
    const hasRoom = sentBytes === 0 || sentBytes < maxBytes;
    const parts = hasRoom
      ? recordsOf(fetched, fetchOffset, Math.min(partitionMaxBytes, maxBytes - sentBytes))
      : [];
    if (parts.length > 0) servedMs.set(entry.numbered, performance.now());
    sentBytes += byteLengthOf(parts);
    // A transaction's messages enter their partitions only when it has committed, so every stored message is stable.
    entry.response = {
      partitionIndex,
      highWatermark: fetched.highWatermark,
      lastStableOffset: fetched.highWatermark,
      logStartOffset: fetched.startOffset,
      abortedTransactions: request.isolationLevel === READ_COMMITTED ? [] : null,
      records: parts,
    };
  }
}

function isPastEnd(fetched: FetchedPartition): boolean {
  return 'error' in fetched && hasCode(fetched.error, 'OFFSET_OUT_OF_RANGE');
}

/**
 * A consumer that is told that its offset is past the end gives that offset up. But it may have read that far from a
 * newer leader, of which this one has not heard yet.
 */
async function doubtAboutLeading({ api }: RequestContext): Promise<MetaqError | undefined> {
  try {
    await api.fetch.replication.leaderEpoch.confirm();
    return undefined;
  } catch (error) {
    return api.errors.asFailure(error);
  }
}

/**
 * Returns the Kafka batches inside the stored ones, without copying them. A batch of version 1 has to be converted and
 * may grow by that, so `maxBytes` is applied again.
 */
function recordsOf({ bytes, nextOffset }: FetchedBatches, fetchOffset: number, maxBytes: number): Buffer[] {
  if (bytes.length === 0) return nextOffset > fetchOffset ? [emptyBatchAt(nextOffset - 1)] : [];
  const parts: Buffer[] = [];
  let position = 0;
  let length = 0;
  for (let stored = Batch.at(bytes, 0); stored; stored = Batch.at(bytes, position)) {
    position += stored.bytes.length;
    if (stored.kind !== 'data') continue;
    const part = unwrapKafkaBatch(upgradeBatch(stored));
    length += part.length;
    if (length > maxBytes && parts.length > 0) break;
    parts.push(part);
  }
  return parts;
}

/**
 * Moves a consumer past offsets that hold no message for it, so that it sees that it has reached the end. Without the
 * control flag, librdkafka would take the empty batch for a sign that its fetches are too small.
 */
function emptyBatchAt(offset: number): Buffer {
  const batch = encodeKafkaHeader({ recordCount: 0, span: 1, isControl: true }, NOTHING);
  writeKafkaOffset(batch, 0, offset);
  return batch;
}

function responseOf(
  { topics }: Request,
  answer: (topicAt: number, at: number, index: number) => PartitionResponse,
): Response {
  return {
    responses: topics.map(({ topic, topicId, partitions }, topicAt) => ({
      topic,
      topicId,
      partitions: partitions.map(({ partition }, at) => answer(topicAt, at, partition)),
    })),
  };
}

function refusalOf(
  { version }: RequestContext,
  partitionIndex: number,
  error: MetaqError,
): PartitionResponse {
  let code = errorCodeOf(error, ERRORS);
  // A client of this age does not know that it may retry after a storage error.
  if (code === KAFKA_ERRORS.KAFKA_STORAGE_ERROR && version < 6) code = KAFKA_ERRORS.NOT_LEADER_OR_FOLLOWER;
  return { partitionIndex, errorCode: code, highWatermark: -1, abortedTransactions: null, records: NOTHING };
}
