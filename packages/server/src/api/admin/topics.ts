import type {
  BrokerRetention,
  Execution,
  PartitionInfo,
  TopicChange,
  TopicDeletion,
  TopicDescription,
  TopicInfo,
  TopicSettings,
} from '@metaq/admin';
import type { FastifyInstance } from 'fastify';
import {
  COUNT,
  doc,
  enumOf,
  type Fields,
  FLAG,
  listOf,
  objectOf,
  optionsOf,
  orNull,
  recordOf,
  TEXT,
} from '../../http/schema.ts';
import { visibleTopic, visibleTopics } from '../../http/visibility.ts';
import { FOR_READERS, PARTITION } from '../fields.ts';
import { adminRoute, EXECUTED, EXECUTION } from './route.ts';

const INFO: Fields<TopicInfo> = {
  topic: TEXT,
  brokers: listOf(COUNT),
  partitionCount: COUNT,
  writableCount: COUNT,
  unavailableCount: COUNT,
  problems: listOf(TEXT),
  messages: orNull(COUNT),
  bytes: orNull(COUNT),
};
const DESCRIPTION: Fields<TopicDescription> = {
  ...INFO,
  settings: recordOf(TEXT),
  retention: doc(
    'What is in effect on each broker that answered.',
    listOf(
      objectOf<BrokerRetention>({
        brokerId: COUNT,
        action: enumOf('delete', 'archive'),
        ageMs: orNull(COUNT),
        retentionBytes: orNull(COUNT),
        redrivenAgeMs: orNull(COUNT),
      }),
    ),
  ),
  partitions: listOf(
    objectOf<PartitionInfo>({
      partition: PARTITION,
      kafkaPartition: orNull(COUNT),
      writable: FLAG,
      writeProblem: orNull(TEXT),
      startOffset: orNull(COUNT),
      endOffset: orNull(COUNT),
      messages: orNull(COUNT),
      bytes: orNull(COUNT),
      problem: orNull(TEXT),
    }),
  ),
  groups: listOf(TEXT),
};
const CHANGE: Fields<TopicChange> = {
  ...DESCRIPTION,
  pending: doc(
    'Brokers that have not taken the change yet.',
    listOf(objectOf({ brokerId: COUNT, problem: TEXT })),
  ),
};
const SETTINGS = doc(
  'As in server.ini. null leaves a setting to that file again.',
  optionsOf<TopicSettings>({
    numPartitions: { type: ['integer', 'string', 'null'] },
    totalPartitions: { type: ['integer', 'string'] },
    deletePolicy: orNull(TEXT),
    deleteWhen: orNull(TEXT),
    retentionBytes: { type: ['integer', 'string', 'null'] },
    maxMessageSize: { type: ['integer', 'string', 'null'] },
    acceptPublish: orNull(FLAG),
    acceptSubscribe: orNull(FLAG),
  }),
);

export function topicRoutes(http: FastifyInstance): void {
  adminRoute(http, 'GET /v1/topics', {
    operationId: 'listTopics',
    summary: 'The topics that the caller may publish to or read',
    access: 'user',
    result: objectOf({ topics: listOf(objectOf(INFO)) }),
    call: async (admin, { principal }) => ({ topics: visibleTopics(await admin.topics(), principal) }),
  });

  adminRoute(http, 'GET /v1/topics/:topic', {
    operationId: 'describeTopic',
    summary: 'A topic with its partitions',
    access: FOR_READERS,
    result: objectOf(DESCRIPTION),
    call: async (admin, { topic, principal }) => visibleTopic(await admin.describeTopic(topic), principal),
  });

  adminRoute<TopicSettings>(http, 'PUT /v1/topics/:topic', {
    operationId: 'createTopic',
    summary: 'Creates a topic on every broker',
    body: SETTINGS,
    status: 201,
    result: objectOf(CHANGE),
    call: (admin, { topic, input }) => admin.createTopic(topic, input),
  });

  adminRoute<TopicSettings>(http, 'PATCH /v1/topics/:topic', {
    operationId: 'alterTopic',
    summary: 'Changes the settings of a topic',
    body: SETTINGS,
    result: objectOf(CHANGE),
    call: (admin, { topic, input }) => admin.alterTopic(topic, input),
  });

  adminRoute<Execution>(http, 'DELETE /v1/topics/:topic', {
    operationId: 'deleteTopic',
    summary: 'Deletes the messages of a topic, and the offsets of every group in it',
    querystring: EXECUTION,
    result: objectOf<TopicDeletion>({
      ...CHANGE,
      executed: EXECUTED,
      delayedMessages: orNull(COUNT),
      transactionMessages: orNull(COUNT),
    }),
    call: (admin, { topic, input }) => admin.deleteTopic(topic, input),
  });
}
