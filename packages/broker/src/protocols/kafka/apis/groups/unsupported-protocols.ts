/**
 * The heartbeats of KIP-848 groups and share groups, which are always refused. Other clients report an error, or fall
 * back to classic groups, when these are not advertised. librdkafka instead looks for another coordinator for ever, and
 * reports nothing. So they are advertised to it alone, and it takes the refusal as fatal.
 */
import {
  arrayOf,
  errorCode,
  errorMessage,
  int8,
  int32,
  KafkaApi,
  string,
  throttleTimeMs,
  uuid,
} from '../../codec/index.ts';
import { KAFKA_ERRORS } from '../../errors.ts';
import { type Handler, handlerOf } from '../../handler.ts';

const member = { groupId: string, memberId: string, memberEpoch: int32 };

const response = {
  throttleTimeMs,
  errorCode,
  errorMessage,
  memberId: string.nullable().default(null),
  memberEpoch: int32.default(0),
  heartbeatIntervalMs: int32.default(0),
  // This is a nullable struct, and -1 is how a null one is written.
  assignment: int8.default(-1),
};

export const ConsumerGroupHeartbeat = new KafkaApi({
  name: 'ConsumerGroupHeartbeat',
  key: 68,
  versions: [0, 1],
  flexibleSince: 0,
  request: {
    ...member,
    instanceId: string.nullable(),
    rackId: string.nullable(),
    rebalanceTimeoutMs: int32,
    subscribedTopicNames: arrayOf(string).nullable(),
    subscribedTopicRegex: string.since(1).nullable(),
    serverAssignor: string.nullable(),
    topicPartitions: arrayOf({ topicId: uuid, partitions: arrayOf(int32) }).nullable(),
  },
  response,
});

export const ShareGroupHeartbeat = new KafkaApi({
  name: 'ShareGroupHeartbeat',
  key: 76,
  versions: [1, 1],
  flexibleSince: 0,
  request: { ...member, rackId: string.nullable(), subscribedTopicNames: arrayOf(string).nullable() },
  response,
});

export const REFUSING_HANDLERS: readonly Handler[] = [
  handlerOf(ConsumerGroupHeartbeat, {
    handle: () => ({
      errorCode: KAFKA_ERRORS.UNSUPPORTED_VERSION,
      errorMessage: 'metaq does not support KIP-848 groups. Set group.protocol=classic.',
    }),
  }),
  handlerOf(ShareGroupHeartbeat, {
    handle: () => ({
      errorCode: KAFKA_ERRORS.UNSUPPORTED_VERSION,
      errorMessage: 'metaq does not support share groups. Use a consumer group.',
    }),
  }),
];

/** Confluent's clients for each language are built on librdkafka, and give their own names in ApiVersions. */
export function isLibrdkafka(clientSoftwareName: string): boolean {
  return /rdkafka|^confluent-kafka/i.test(clientSoftwareName);
}
