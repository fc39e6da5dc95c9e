import { errorCode, int16, int32, int64, KafkaApi, string, throttleTimeMs } from '../codec/index.ts';
import { errorCodeOf, KAFKA_ERRORS, KafkaError } from '../errors.ts';
import { handlerOf } from '../handler.ts';
import { transactionsRefused } from '../hosted-partitions.ts';

export const InitProducerId = new KafkaApi({
  name: 'InitProducerId',
  key: 22,
  versions: [0, 5],
  flexibleSince: 2,
  request: {
    transactionalId: string.nullable().default(null),
    transactionTimeoutMs: int32,
    producerId: int64.since(3).default(-1),
    producerEpoch: int16.since(3).default(-1),
  },
  response: { throttleTimeMs, errorCode, producerId: int64, producerEpoch: int16 },
});

/** As in Kafka, a producer without transactions gets a new id even if it names the one that it has. */
export const initProducerId = handlerOf(InitProducerId, {
  async handle({ transactionalId, producerId, producerEpoch }, { api }) {
    if (transactionalId !== null) throw transactionsRefused();
    if ((producerId === -1) !== (producerEpoch === -1))
      throw new KafkaError('INVALID_REQUEST', 'A producer id and its epoch must be given together.');
    return { producerId: await api.produce.producerIds.allocate(), producerEpoch: 0 };
  },

  refuse: (_, error) => ({
    errorCode: error.retriable ? KAFKA_ERRORS.COORDINATOR_LOAD_IN_PROGRESS : errorCodeOf(error),
    producerId: -1,
    producerEpoch: -1,
  }),
});
