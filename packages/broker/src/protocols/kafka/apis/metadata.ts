import type { BrokerView, ClusterView, TopicView } from '../../../cluster/cluster-view.ts';
import type { Principal } from '../../../security/principal.ts';
import {
  arrayOf,
  boolean,
  errorCode,
  errorMessage,
  int8,
  int32,
  KafkaApi,
  type RequestOf,
  type ResponseOf,
  string,
  throttleTimeMs,
  uuid,
  ZERO_UUID,
} from '../codec/index.ts';
import { errorCodeOf, errorFieldsOf, KAFKA_ERRORS, KafkaError } from '../errors.ts';
import { handlerOf, type RequestContext } from '../handler.ts';
import { topicUuidOf, topicWithUuid } from '../topic-ids.ts';
import { checkKafkaTopicName } from '../topic-names.ts';

const NODE = { nodeId: int32, host: string, port: int32 };
const rack = string.nullable().default(null);
/** Each bit is an operation that the user may do. The default says that the client did not ask. */
const operations = int32.default(-(2 ** 31));

export const Metadata = new KafkaApi({
  name: 'Metadata',
  key: 3,
  versions: [0, 13],
  flexibleSince: 9,
  request: {
    topics: arrayOf({ topicId: uuid.since(10), name: string.nullable(10) }).nullable(1),
    allowAutoTopicCreation: boolean.since(4).default(true),
    includeClusterOperations: boolean.since(8).upTo(10),
    includeTopicOperations: boolean.since(8),
  },
  response: {
    throttleTimeMs: throttleTimeMs.since(3),
    brokers: arrayOf({ ...NODE, rack: rack.since(1) }),
    clusterId: string.since(2).nullable().default(null),
    controllerId: int32.since(1).default(-1),
    topics: arrayOf({
      errorCode,
      name: string.nullable(12),
      topicId: uuid.since(10),
      isInternal: boolean.since(1).default(false),
      partitions: arrayOf({
        errorCode,
        partition: int32,
        leaderId: int32,
        // Clients ignore metadata whose epoch has gone down. They need none, since only committed data is served.
        leaderEpoch: int32.since(7).default(-1),
        replicas: arrayOf(int32),
        inSync: arrayOf(int32),
        offline: arrayOf(int32).since(5),
      }),
      operations: operations.since(8),
    }),
    operations: operations.since(8).upTo(10),
    errorCode: errorCode.since(13),
  },
});

const BROKER_ENDPOINTS = 1;
const CONTROLLER_ENDPOINTS = 2;

export const DescribeCluster = new KafkaApi({
  name: 'DescribeCluster',
  key: 60,
  versions: [0, 2],
  flexibleSince: 0,
  request: {
    includeClusterOperations: boolean,
    endpointType: int8.since(1).default(BROKER_ENDPOINTS),
    includeFencedBrokers: boolean.since(2),
  },
  response: {
    throttleTimeMs,
    errorCode,
    errorMessage,
    endpointType: int8.since(1).default(BROKER_ENDPOINTS),
    clusterId: string,
    controllerId: int32.default(-1),
    brokers: arrayOf({ ...NODE, rack, isFenced: boolean.since(2).default(false) }),
    operations,
  },
});

type WantedTopic = NonNullable<RequestOf<typeof Metadata>['topics']>[number];
type TopicMetadata = ResponseOf<typeof Metadata>['topics'][number];

/** A request spends this long on creating topics, and as long on waiting for them. The client asks again for the rest. */
const NEW_PARTITIONS_WAIT_MS = 5000;

export const metadata = handlerOf(Metadata, {
  async handle(request, context) {
    const { principal, version } = context;
    const { cluster } = context.api;
    // A client expects to see what it has just done through another node.
    await cluster.catchUp();
    const wanted = version === 0 && request.topics?.length === 0 ? null : request.topics;
    const results = wanted
      ? await findTopics(wanted, request.allowAutoTopicCreation, context)
      : cluster.topics.filter(({ name }) => principal.mayUse(name));
    const found = results.filter((result): result is TopicView => !('errorCode' in result));
    if (wanted) context.api.metadata.noteLeaderQuery(context.connection, found);
    const brokers = new Map(cluster.brokers.map((broker) => [broker.brokerId, broker]));
    const topics = results.map((result): TopicMetadata => {
      if ('errorCode' in result) return result as TopicMetadata;
      const topic = result as TopicView;
      const operations = request.includeTopicOperations ? topicOperations(principal, topic.name) : undefined;
      return { ...describeTopic(topic, brokers), operations };
    });
    return { ...describeNodes(cluster, request, principal), topics };
  },
});

export const describeCluster = handlerOf(DescribeCluster, {
  async handle(request, { api: { cluster }, principal }) {
    if (request.endpointType !== BROKER_ENDPOINTS) {
      const isKnown = request.endpointType === CONTROLLER_ENDPOINTS;
      const text = 'This port belongs to a broker. The cluster has no other kind of endpoint.';
      throw new KafkaError(isKnown ? 'MISMATCHED_ENDPOINT_TYPE' : 'UNSUPPORTED_ENDPOINT_TYPE', text);
    }
    await cluster.catchUp();
    return describeNodes(cluster, request, principal);
  },
  refuse: (_, error) => ({ ...errorFieldsOf(error), clusterId: '', brokers: [] }),
});

/** Any replica carries out admin requests, so each names itself as the controller. */
function describeNodes(
  cluster: ClusterView,
  { includeClusterOperations }: { includeClusterOperations: boolean },
  principal: Principal,
): ResponseOf<typeof DescribeCluster> {
  return {
    brokers: cluster.liveNodes,
    clusterId: cluster.clusterId,
    controllerId: cluster.ownNodeId,
    operations: includeClusterOperations ? clusterOperations(principal) : undefined,
  };
}

/** Returns each topic, or the entry that says why there is none. */
async function findTopics(
  wanted: readonly WantedTopic[],
  mayCreate: boolean,
  { api, principal }: RequestContext,
): Promise<(TopicView | TopicMetadata)[]> {
  const { cluster } = api;
  const changed: string[] = [];
  const deadlineMs = performance.now() + NEW_PARTITIONS_WAIT_MS;
  const find = async ({ name, topicId }: WantedTopic): Promise<TopicView> => {
    if (name !== null) principal.checkUse(name);
    const topic = name === null ? topicWithUuid(cluster, topicId) : cluster.topic(name);
    if (topic) principal.checkUse(topic.name);
    else checkKafkaTopicName(name as string);
    const topicName = topic?.name ?? (name as string);
    const isChanged = topic
      ? await api.topics.replaceLostPartitions(topic)
      : mayCreate &&
        performance.now() < deadlineMs &&
        (await api.topics.createOnFirstUse(principal, topicName));
    if (isChanged) changed.push(topicName);
    return cluster.existingTopic(topicName);
  };

  const results: (TopicView | TopicMetadata)[] = [];
  // Java's client sends an empty name with an id, in versions in which the name cannot be null.
  const named = wanted.map(({ name, topicId }) => ({ name: topicId === ZERO_UUID ? name : null, topicId }));
  for (const each of new Map(named.map((each) => [each.name ?? `/${each.topicId}`, each])).values()) {
    const refusal = (error: unknown): TopicMetadata => {
      const failure = api.errors.asFailure(error);
      const errorCode = errorCodeOf(failure, { ZOOKEEPER_UNAVAILABLE: 'LEADER_NOT_AVAILABLE' });
      return { ...each, errorCode, partitions: [] };
    };
    results.push(await find(each).catch(refusal));
  }
  if (changed.length === 0) return results;
  await cluster.untilCreated(changed, NEW_PARTITIONS_WAIT_MS);
  return results.map((result) =>
    'errorCode' in result ? result : (cluster.topic(result.name as string) ?? result),
  );
}

function describeTopic(topic: TopicView, brokers: ReadonlyMap<number, BrokerView>): TopicMetadata {
  const partitions = topic.partitions.map((numbered, partition) => {
    const { leader, replicas = [], inSync = [], offline = [] } = brokers.get(numbered.brokerId) ?? {};
    const leaderId = leader && topic.isCreated(numbered) ? leader.nodeId : -1;
    const errorCode = leaderId < 0 ? KAFKA_ERRORS.LEADER_NOT_AVAILABLE : KAFKA_ERRORS.NONE;
    return { errorCode, partition, leaderId, replicas, inSync, offline };
  });
  const errorCode = partitions.length === 0 ? KAFKA_ERRORS.LEADER_NOT_AVAILABLE : KAFKA_ERRORS.NONE;
  return { errorCode, name: topic.name, topicId: topicUuidOf(topic.id), partitions };
}

const READ = 1 << 3;
const WRITE = 1 << 4;
const CREATE = 1 << 5;
const DELETE = 1 << 6;
const ALTER = 1 << 7;
const DESCRIBE = 1 << 8;
const DESCRIBE_CONFIGS = 1 << 10;
const ALTER_CONFIGS = 1 << 11;
const IDEMPOTENT_WRITE = 1 << 12;

function topicOperations(principal: Principal, topic: string): number {
  const reads = principal.maySubscribe(topic) ? READ : 0;
  const writes = principal.mayPublish(topic) ? WRITE : 0;
  const changes = principal.isAdmin ? CREATE | DELETE | ALTER | ALTER_CONFIGS : 0;
  return DESCRIBE | DESCRIBE_CONFIGS | reads | writes | changes;
}

function clusterOperations({ isAdmin }: Principal): number {
  return DESCRIBE | IDEMPOTENT_WRITE | (isAdmin ? CREATE | ALTER | DESCRIBE_CONFIGS : 0);
}
