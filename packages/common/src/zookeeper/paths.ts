import type { Partition } from '../protocol/index.ts';
import { escapeName } from './escaping.ts';

function pathOf(...names: (string | number)[]): string {
  return names.map((name) => `/${escapeName(String(name))}`).join('');
}

/** Marks the node of a caller's transaction id. No transaction token starts with this prefix. */
export const TRANSACTION_ID_PREFIX = 'id=';

/** Gives the path of every ZooKeeper node that metaq uses, relative to the root. */
export const paths = {
  child: (parent: string, name: string): string => parent + pathOf(name),

  cluster: '/cluster',
  acl: '/acl',

  brokers: '/brokers',
  brokerIds: '/brokers/ids',
  broker: (brokerId: number): string => pathOf('brokers', 'ids', brokerId),
  replicaSets: '/brokers/replicas',
  replicaSet: (brokerId: number): string => pathOf('brokers', 'replicas', brokerId),
  counters: (brokerId: number): string => pathOf('brokers', 'counters', brokerId),
  counter: (brokerId: number, replicaId: number): string =>
    pathOf('brokers', 'counters', brokerId, replicaId),
  coordinatorFence: '/brokers/coordinator',
  coordinator: '/brokers/coordinator/elected',
  candidate: (brokerId: number, replicaId: number): string =>
    pathOf('brokers', 'coordinator', `${brokerId}-${replicaId}`),
  drains: '/brokers/drains',
  drain: (brokerId: number): string => pathOf('brokers', 'drains', brokerId),
  removedBroker: (brokerId: number): string => pathOf('brokers', 'removed', brokerId),
  removedReplica: (brokerId: number, storageId: string): string =>
    pathOf('brokers', 'removed', brokerId, storageId),
  brokerTopics: '/brokers/topics',
  topicBrokers: (topic: string): string => pathOf('brokers', 'topics', topic),
  topicBroker: (topic: string, brokerId: number): string => pathOf('brokers', 'topics', topic, brokerId),

  topics: '/topics',
  topic: (topic: string): string => pathOf('topics', topic),
  deletedTopics: '/deleted-topics',
  deletedTopic: (topicId: number): string => pathOf('deleted-topics', topicId),

  producerIds: '/producer-ids',

  transactions: '/transactions',
  transaction: (token: string): string => pathOf('transactions', token),
  transactionId: (id: string): string => pathOf('transactions', TRANSACTION_ID_PREFIX + id),

  storedOffsets: '/stored-offsets',
  storedOffsetsOf: (group: string, topic: string): string => pathOf('stored-offsets', group, topic),
  storedOffset: (group: string, topic: string, partition: Partition): string =>
    pathOf('stored-offsets', group, topic, partition),

  allPastRedrives: '/past-redrives',
  pastRedrivesIn: (letterTopicId: number): string => pathOf('past-redrives', letterTopicId),
  pastRedrives: (letterTopicId: number, group: string, topic: string): string =>
    pathOf('past-redrives', letterTopicId, group, topic),

  groups: '/consumers',
  group: (group: string): string => pathOf('consumers', group),
  members: (group: string): string => pathOf('consumers', group, 'ids'),
  member: (group: string, consumerId: string): string => pathOf('consumers', group, 'ids', consumerId),
  generation: (group: string): string => pathOf('consumers', group, 'generation'),
  kafkaMembers: (group: string): string => pathOf('consumers', group, 'kafka-members'),
  owners: (group: string, topic: string): string => pathOf('consumers', group, 'owners', topic),
  owner: (group: string, topic: string, partition: Partition): string =>
    pathOf('consumers', group, 'owners', topic, partition),
  attempts: (group: string, topic: string, partition: Partition): string =>
    pathOf('consumers', group, 'attempts', topic, partition),
  retries: (group: string): string => pathOf('consumers', group, 'retries'),
  redrives: (group: string, topic: string): string => pathOf('consumers', group, 'redrives', topic),
  redrive: (group: string, topic: string, partition: Partition): string =>
    pathOf('consumers', group, 'redrives', topic, partition),
  allRedriven: (group: string, topic: string): string => pathOf('consumers', group, 'redriven', topic),
  redriven: (group: string, topic: string, partition: Partition): string =>
    pathOf('consumers', group, 'redriven', topic, partition),
  deadLetterTopics: (group: string): string => pathOf('consumers', group, 'dead-letters'),
  deadLetterTopic: (group: string, topic: string): string =>
    pathOf('consumers', group, 'dead-letters', topic),
  offsetStores: (group: string): string => pathOf('consumers', group, 'offset-stores'),
  offsetStore: (group: string, topic: string): string => pathOf('consumers', group, 'offset-stores', topic),
  groupConfig: (group: string): string => pathOf('consumers', group, 'terms'),
  starts: (group: string): string => pathOf('consumers', group, 'starts'),
  start: (group: string, topic: string): string => pathOf('consumers', group, 'starts', topic),
  groupOffsets: (group: string): string => pathOf('consumers', group, 'offsets'),
  offsets: (group: string, topic: string): string => pathOf('consumers', group, 'offsets', topic),
  offset: (group: string, topic: string, partition: Partition): string =>
    pathOf('consumers', group, 'offsets', topic, partition),
  allFinishedRanges: (group: string, topic: string): string => pathOf('consumers', group, 'finished', topic),
  finishedRanges: (group: string, topic: string, partition: Partition): string =>
    pathOf('consumers', group, 'finished', topic, partition),
} as const;
