import { parsePartition, quote } from '@metaq/common/protocol';
import type { ClusterView } from '../../../cluster/cluster-view.ts';
import { changeEach, type ErrorFields } from '../admin-changes.ts';
import {
  arrayOf,
  boolean,
  errorCode,
  errorMessage,
  int8,
  int16,
  int32,
  KafkaApi,
  type RequestOf,
  type ResponseOf,
  string,
  throttleTimeMs,
  uuid,
  ZERO_UUID,
} from '../codec/index.ts';
import { describeTopicConfigs, settingChangesOf } from '../configs.ts';
import { KAFKA_ERRORS, KafkaError } from '../errors.ts';
import { handlerOf, type RequestContext } from '../handler.ts';
import { topicUuidOf, topicWithUuid } from '../topic-ids.ts';
import { checkKafkaTopicName } from '../topic-names.ts';

export const CreateTopics = new KafkaApi({
  name: 'CreateTopics',
  key: 19,
  versions: [0, 7],
  flexibleSince: 5,
  request: {
    topics: arrayOf({
      name: string,
      partitionCount: int32,
      replicationFactor: int16,
      assignments: arrayOf({ partition: int32, nodeIds: arrayOf(int32) }),
      configs: arrayOf({ name: string, value: string.nullable() }),
    }),
    timeoutMs: int32,
    validateOnly: boolean.since(1),
  },
  response: {
    throttleTimeMs: throttleTimeMs.since(2),
    topics: arrayOf({
      name: string,
      topicId: uuid.since(7).default(ZERO_UUID),
      errorCode,
      errorMessage: errorMessage.since(1),
      partitionCount: int32.since(5).default(-1),
      replicationFactor: int16.since(5).default(-1),
      configs: arrayOf({
        name: string,
        value: string.nullable(),
        isReadOnly: boolean,
        source: int8,
        isSensitive: boolean.default(false),
      })
        .since(5)
        .nullable()
        .default([]),
    }),
  },
});

export const CreatePartitions = new KafkaApi({
  name: 'CreatePartitions',
  key: 37,
  versions: [0, 3],
  flexibleSince: 2,
  request: {
    topics: arrayOf({
      name: string,
      count: int32,
      assignments: arrayOf({ nodeIds: arrayOf(int32) }).nullable(),
    }),
    timeoutMs: int32,
    validateOnly: boolean,
  },
  response: { throttleTimeMs, topics: arrayOf({ name: string, errorCode, errorMessage }) },
});

export const DeleteTopics = new KafkaApi({
  name: 'DeleteTopics',
  key: 20,
  versions: [0, 6],
  flexibleSince: 4,
  request: {
    topics: arrayOf({ name: string.nullable().default(null), topicId: uuid }).since(6),
    names: arrayOf(string).upTo(5),
    timeoutMs: int32,
  },
  response: {
    throttleTimeMs: throttleTimeMs.since(1),
    topics: arrayOf({
      name: string.nullable(6),
      topicId: uuid.since(6),
      errorCode,
      errorMessage: errorMessage.since(5),
    }),
  },
});

type NewTopic = RequestOf<typeof CreateTopics>['topics'][number];
type CreatedTopic = ResponseOf<typeof CreateTopics>['topics'][number];
type Growth = RequestOf<typeof CreatePartitions>['topics'][number];

/** A client sends this for a count that the broker is to choose. */
const UNSET = -1;
/** Some clients send a timeout of 0 by default, and still use the topic at once. */
const MIN_WAIT_MS = 5000;
const MAX_WAIT_MS = 60_000;

const nameOf = ({ name }: { name: string }): string => name;

export const createTopics = handlerOf(CreateTopics, {
  async handle(request, context) {
    const create = (topic: NewTopic): Promise<CreatedTopic> =>
      createTopic(topic, request.validateOnly, context);
    const results = await changeEach(request.topics, nameOf, context, create);
    return { topics: await onceCreated(results, request, context.api.cluster) };
  },
});

export const createPartitions = handlerOf(CreatePartitions, {
  async handle(request, context) {
    const grow = (growth: Growth): Promise<object> => growTopic(growth, request.validateOnly, context);
    const results = await changeEach(request.topics, nameOf, context, grow);
    return { topics: await onceCreated(results, request, context.api.cluster) };
  },
});

export const deleteTopics = handlerOf(DeleteTopics, {
  async handle(request, context) {
    const { principal, api } = context;
    const wanted = [...request.topics, ...request.names.map((name) => ({ name, topicId: ZERO_UUID }))];
    const results = await changeEach(
      wanted,
      ({ name, topicId }) => `${topicId}${name}`,
      context,
      async ({ name, topicId }) => {
        principal.checkAdmin('delete topics');
        if ((name === null) === (topicId === ZERO_UUID))
          throw new KafkaError('INVALID_REQUEST', 'Give either the name of a topic or its id.');
        const topic = name === null ? topicWithUuid(api.cluster, topicId) : api.cluster.existingTopic(name);
        await api.topics.deleteWithOffsets(principal, topic.name, topic.id);
        return { name: topic.name, topicId: topicUuidOf(topic.id) };
      },
    );
    return { topics: results.map(([topic, result]) => ({ ...topic, ...result })) };
  },
});

async function createTopic(
  wanted: NewTopic,
  isDryRun: boolean,
  { principal, api: { cluster, topics } }: RequestContext,
): Promise<CreatedTopic> {
  const { name, configs } = wanted;
  principal.checkAdmin('create topics');
  checkKafkaTopicName(name);
  if (cluster.topic(name))
    throw new KafkaError('TOPIC_ALREADY_EXISTS', `Topic ${quote(name)} exists already.`);
  const blank = configs.find(({ value }) => value === null);
  if (blank) throw new KafkaError('INVALID_CONFIG', `The topic config ${quote(blank.name)} has no value.`);
  const settings = settingChangesOf(configs, topics.settingsOf(principal, name, undefined));
  const { count = topics.defaultTotalOf(name), ...placement } = placementOf(wanted, cluster);

  const node = await topics.configure(principal, {
    topic: name,
    isNew: true,
    settings: { ...settings, totalPartitions: String(count) },
    ...placement,
    isDryRun,
  });
  const sizes = (node.numbering?.spans ?? []).map(
    ([first]) => cluster.broker(parsePartition(first).brokerId)?.replicas.length ?? 1,
  );
  return {
    name,
    topicId: isDryRun ? ZERO_UUID : topicUuidOf(node.id),
    partitionCount: count,
    replicationFactor: Math.min(...sizes),
    configs: describeTopicConfigs(topics.settingsOf(principal, name, node)),
  };
}

/** A replication factor is a minimum, since each partition is on every replica of its broker. */
function placementOf(
  { partitionCount, replicationFactor, assignments }: NewTopic,
  cluster: ClusterView,
): { count?: number; minReplicas?: number; brokerIds?: number[] } {
  if (assignments.length > 0) {
    if (partitionCount !== UNSET || replicationFactor !== UNSET)
      throw new KafkaError('INVALID_REQUEST', 'With assignments, both counts must be -1.');
    const sorted = assignments.toSorted((a, b) => a.partition - b.partition);
    if (sorted.some(({ partition }, at) => partition !== at))
      throw new KafkaError(
        'INVALID_REPLICA_ASSIGNMENT',
        'The partitions must be numbered from 0, with no gap.',
      );
    return { count: sorted.length, brokerIds: brokerIdsOf(sorted, cluster) };
  }
  const most = Math.max(1, ...cluster.brokers.map(({ isUp, replicas }) => (isUp ? replicas.length : 0)));
  if (replicationFactor !== UNSET && (replicationFactor < 1 || replicationFactor > most)) {
    throw new KafkaError(
      'INVALID_REPLICATION_FACTOR',
      `The replication factor must be -1, or from 1 to ${most}, and not ${replicationFactor}. A partition is kept by ` +
        `the replicas of one broker, and no running broker has more than ${most}.`,
    );
  }
  if (partitionCount === UNSET) return { minReplicas: replicationFactor };
  if (partitionCount < 1) throw new KafkaError('INVALID_PARTITIONS', 'A topic needs at least one partition.');
  return { count: partitionCount, minReplicas: replicationFactor };
}

async function growTopic(
  { name, count, assignments }: Growth,
  isDryRun: boolean,
  { principal, api: { cluster, topics } }: RequestContext,
): Promise<object> {
  principal.checkAdmin('alter topics');
  const { partitions, node } = cluster.existingTopic(name);
  if (!node.numbering?.isFixed) {
    const text = `Topic ${quote(name)} is elastic, so it has a number of partitions on each broker. Grow it with "metaq topics alter --partitions".`;
    throw new KafkaError('POLICY_VIOLATION', text);
  }
  const added = count - partitions.length;
  if (added <= 0)
    throw new KafkaError(
      'INVALID_PARTITIONS',
      `The topic has ${partitions.length} partitions, so ${count} adds none.`,
    );
  if (assignments && assignments.length !== added)
    throw new KafkaError(
      'INVALID_REPLICA_ASSIGNMENT',
      `Each of the ${added} new partitions needs one assignment.`,
    );
  const brokerIds = assignments ? brokerIdsOf(assignments, cluster) : undefined;
  const settings = { totalPartitions: String(count) };
  await topics.configure(principal, { topic: name, isNew: false, settings, brokerIds, isDryRun });
  return {};
}

/** Returns, for each assignment, the broker whose replicas it names. */
function brokerIdsOf(assignments: readonly { nodeIds: number[] }[], cluster: ClusterView): number[] {
  const { brokers, loads } = cluster;
  return assignments.map(({ nodeIds }) => {
    const broker = brokers.find(({ replicas }) => nodeIds.every((nodeId) => replicas.includes(nodeId)));
    const isValid = nodeIds.length > 0 && new Set(nodeIds).size === nodeIds.length;
    if (isValid && broker && loads.has(broker.brokerId)) return broker.brokerId;
    throw new KafkaError(
      'INVALID_REPLICA_ASSIGNMENT',
      `The nodes [${nodeIds.slice(0, 10).join(', ')}] must be distinct replicas of one running broker that is not being drained.`,
    );
  });
}

/** Holds the answers back until the brokers have created the new partitions, so that a client can use them at once. */
async function onceCreated<Result extends object>(
  results: readonly [{ name: string }, Result | ErrorFields][],
  { timeoutMs, validateOnly }: { timeoutMs: number; validateOnly: boolean },
  cluster: ClusterView,
): Promise<({ name: string } & (Result | ErrorFields))[]> {
  const changed = validateOnly
    ? []
    : results.flatMap(([{ name }, result]) => ('errorCode' in result ? [] : [name]));
  const late = await cluster.untilCreated(changed, Math.min(Math.max(timeoutMs, MIN_WAIT_MS), MAX_WAIT_MS));
  const timedOut = {
    errorCode: KAFKA_ERRORS.REQUEST_TIMED_OUT,
    errorMessage: 'The change is stored, but a broker has yet to create its partitions.',
  };
  return results.map(([{ name }, result]) => ({ name, ...(late.has(name) ? timedOut : result) }));
}
