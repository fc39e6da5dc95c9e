import { hasCode, MetaqError } from '@metaq/common/protocol';
import {
  type Allocate,
  KAFKA_HEADER_BYTES,
  KAFKA_MAGIC,
  KafkaBatch,
  wrapKafkaBatch,
} from '@metaq/common/records';
import { AwaitedBatches } from '../../../api/awaited-batches.ts';
import type { ProducedBatch } from '../../../api/produce.ts';
import type { TopicView } from '../../../cluster/cluster-view.ts';
import { kafkaSequenceOf, StaleProducerEpochError } from '../../../log/kafka-sequences.ts';
import type { ServerConnection } from '../../../transport/server-connection.ts';
import {
  arrayOf,
  errorCode,
  errorMessage,
  int16,
  int32,
  int64,
  KafkaApi,
  type RequestOf,
  type ResponseOf,
  records,
  string,
  throttleTimeMs,
} from '../codec/index.ts';
import { type ErrorMapping, errorCodeOf, KAFKA_ERRORS, KafkaError } from '../errors.ts';
import { handlerOf, type RequestContext } from '../handler.ts';
import { hostedPartition, orRefusal, PARTITION_ERRORS, transactionsRefused } from '../hosted-partitions.ts';

/** Versions 0 to 2 are refused. They are advertised because older versions of librdkafka would otherwise not compress. */
export const Produce = new KafkaApi({
  name: 'Produce',
  key: 0,
  versions: [0, 11],
  flexibleSince: 9,
  request: {
    transactionalId: string.since(3).nullable().default(null),
    acks: int16,
    timeoutMs: int32,
    topicData: arrayOf({
      name: string,
      partitionData: arrayOf({ index: int32, records: records.nullable() }),
    }),
  },
  response: {
    responses: arrayOf({
      name: string,
      partitionResponses: arrayOf({
        index: int32,
        errorCode,
        baseOffset: int64,
        logAppendTimeMs: int64.since(2).default(-1),
        logStartOffset: int64.since(5).default(-1),
        recordErrors: arrayOf({ batchIndex: int32, batchIndexErrorMessage: errorMessage })
          .since(8)
          .default([]),
        errorMessage: errorMessage.since(8),
      }),
    }),
    throttleTimeMs: throttleTimeMs.since(1),
  },
});

type Request = RequestOf<typeof Produce>;
type Response = ResponseOf<typeof Produce>;
type PartitionResponse = Response['responses'][number]['partitionResponses'][number];

/** One partition's part of a request, from its decoding to its result. */
interface Entry {
  readonly number: number;
  readonly topic: TopicView | undefined;
  /** For an idempotent producer, this is the batch's key and sequence in `AwaitedBatches`. */
  awaited?: [key: string, sequence: number];
  produced?: ProducedBatch;
  result?: number | MetaqError;
}

/** No topic has a longer name, so nothing needs to be remembered for one. */
const MAX_TOPIC_LENGTH = 255;
const UNSEQUENCED = { producerId: 0, sequence: 0, lowestAwaited: 0 };
const ERRORS: ErrorMapping = {
  ...PARTITION_ERRORS,
  LIMIT_EXCEEDED: 'MESSAGE_TOO_LARGE',
  UNSUPPORTED_VERSION: 'INVALID_RECORD',
};
const awaitedByConnection = new WeakMap<ServerConnection, AwaitedBatches>();

/** Whatever `acks` says, a batch is acknowledged only once every in-sync replica has synced it. */
export const produce = handlerOf(Produce, {
  isPipelined: true,

  async handle(request, context) {
    const { api, principal, connection, produces } = context;
    checkRequest(request, context.version);
    const awaited = awaitedByConnection.get(connection) ?? new AwaitedBatches();
    awaitedByConnection.set(connection, awaited);

    // A new buffer for each batch would cost more in garbage collections than all the checks of its records.
    const borrowed: Buffer[] = [];
    const allocate: Allocate = (bytes) => {
      const buffer = api.fetch.pool.take(bytes);
      borrowed.push(buffer);
      return buffer.subarray(0, bytes);
    };
    const entries: Entry[] = [];
    const batches: ProducedBatch[] = [];
    for (const { name, partitionData } of request.topicData) {
      const topic = api.cluster.topic(name);
      for (const { index: number, records } of partitionData) {
        const entry: Entry = { number, topic, awaited: undefined, produced: undefined, result: undefined };
        const produced = orRefusal(api, () => decodeBatch(context, awaited, entry, name, records, allocate));
        if (produced instanceof MetaqError) settle(context, awaited, entry, produced);
        else entry.produced = produced;
        if (entry.produced) batches.push(entry.produced);
        entries.push(entry);
      }
    }
    await new Promise<void>((resolve) => {
      const onResults = (results: (number | MetaqError)[]): void => {
        let next = 0;
        for (const entry of entries)
          if (entry.produced) settle(context, awaited, entry, results[next++] as number | MetaqError);
        resolve();
      };
      produces.add(principal, batches, onResults, request.acks !== 0);
      for (const buffer of borrowed) api.fetch.pool.give(buffer);
    });

    let next = 0;
    if (request.acks !== 0) return responseOf(request, () => resultOf(context, entries[next++] as Entry));
    // Only the end of its connection can tell a client that expects no response to look for the leader again.
    for (const { result } of entries) if (result instanceof MetaqError) throw result;
    return undefined;
  },

  refuse: (request, error, context) =>
    request.acks === 0 ? undefined : responseOf(request, (index) => refusalOf(context, index, error)),
});

function checkRequest({ acks, transactionalId }: Request, version: number): void {
  if (version < 3)
    throw new KafkaError(
      'UNSUPPORTED_VERSION',
      `Version ${version} of Produce is too old. It takes Kafka 0.11 or later.`,
    );
  if (transactionalId !== null) throw transactionsRefused();
  if (Math.abs(acks) > 1)
    throw new KafkaError('INVALID_REQUIRED_ACKS', `acks is ${acks}, and must be -1, 0 or 1.`);
}

function decodeBatch(
  { api, principal, version }: RequestContext,
  awaited: AwaitedBatches,
  entry: Entry,
  name: string,
  bytes: Buffer | null,
  allocate: Allocate,
): ProducedBatch {
  principal.checkPublish(name);
  const kafka = bytes && bytes.length >= KAFKA_HEADER_BYTES ? new KafkaBatch(bytes) : undefined;
  const fields = kafka?.magic === KAFKA_MAGIC ? sequencingOf(kafka) : UNSEQUENCED;
  let mayOvertake = false;
  if (fields !== UNSEQUENCED && name.length <= MAX_TOPIC_LENGTH) {
    entry.awaited = [`${fields.producerId} ${entry.number} ${name}`, fields.sequence];
    const arrival = awaited.add(...entry.awaited);
    if (arrival === 'behind') fields.lowestAwaited = Math.max(0, fields.sequence - 1);
    mayOvertake = arrival === 'new' && kafka?.baseSequence !== 0;
  }
  const partition = hostedPartition(api, entry.topic, entry.number);
  // Kafka measures the whole batch as it was sent, compressed or not. The size of each value is checked later.
  const maxBytes = api.produce.maxMessageBytesIn(partition);
  if (bytes && bytes.length > maxBytes)
    throw new MetaqError(
      'MESSAGE_TOO_LARGE',
      `The batch is ${bytes.length} bytes long, and the limit (max.message.bytes) is ${maxBytes}.`,
    );
  const batch = wrapKafkaBatch(bytes ?? Buffer.alloc(0), fields, allocate);
  if (batch.codec === 'zstd' && version < 7)
    throw new KafkaError('UNSUPPORTED_COMPRESSION_TYPE', 'zstd takes version 7 of Produce, or a later one.');
  return { partition, batch, mayOvertake };
}

/** In our header, the producer id 0 stands for Kafka's -1, which marks a producer that is not idempotent. */
function sequencingOf({ producerId, producerEpoch, baseSequence }: KafkaBatch): typeof UNSEQUENCED {
  if (producerId < 0n) return UNSEQUENCED;
  if (producerId >= Number.MAX_SAFE_INTEGER || producerEpoch < 0 || baseSequence < 0)
    throw new MetaqError('MALFORMED_BATCH', 'The batch has a producer id, epoch or sequence out of range.');
  const sequence = kafkaSequenceOf(producerEpoch, baseSequence);
  return { producerId: Number(producerId) + 1, sequence, lowestAwaited: sequence };
}

function settle(
  { api }: RequestContext,
  awaited: AwaitedBatches,
  entry: Entry,
  result: number | MetaqError,
): void {
  const isDrained = hasCode(result, 'PUBLISH_REFUSED') && api.produce.isDrained;
  entry.result = isDrained ? new MetaqError('NOT_LEADER', (result as MetaqError).message) : result;
  if (entry.awaited && !isSentAgain(entry.result)) awaited.settle(...entry.awaited);
  if (typeof result === 'number' && entry.produced?.hasKeys)
    api.metadata.noteKafkaKey(entry.topic as TopicView);
}

function isSentAgain(result: number | MetaqError): boolean {
  if (typeof result === 'number') return false;
  return (
    result.retriable || result.outcome === 'unknown' || hasCode(result, 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION')
  );
}

function responseOf({ topicData }: Request, answer: (index: number) => PartitionResponse): Response {
  return {
    responses: topicData.map(({ name, partitionData }) => ({
      name,
      partitionResponses: partitionData.map(({ index }) => answer(index)),
    })),
  };
}

function resultOf(context: RequestContext, { number: index, produced, result }: Entry): PartitionResponse {
  if (typeof result !== 'number') return refusalOf(context, index, result as MetaqError);
  return { index, baseOffset: result, logStartOffset: produced?.logStartOffset };
}

function refusalOf({ version }: RequestContext, index: number, error: MetaqError): PartitionResponse {
  let code = errorCodeOf(error, error.outcome === 'unknown' ? undefined : ERRORS);
  if (error instanceof StaleProducerEpochError) code = KAFKA_ERRORS.INVALID_PRODUCER_EPOCH;
  // A client of this age does not know that it may retry after a storage error.
  if (code === KAFKA_ERRORS.KAFKA_STORAGE_ERROR && version < 4) code = KAFKA_ERRORS.NOT_LEADER_OR_FOLLOWER;
  return { index, errorCode: code, baseOffset: -1, errorMessage: error.message };
}
