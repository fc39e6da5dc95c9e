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
import { FOR_READERS, PARTITION, TOPIC_PARAMS, type TopicParams } from '../fields.ts';
import { browseRoute } from './browse.ts';
import { EXECUTED, EXECUTION } from './route.ts';

const INFO: Fields<TopicInfo> = {
  topic: TEXT,
  brokers: listOf(COUNT),
  partitionCount: COUNT,
  writableCount: COUNT,
  unavailableCount: COUNT,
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
    deletePolicy: orNull(TEXT),
    deleteWhen: orNull(TEXT),
    retentionBytes: { type: ['integer', 'string', 'null'] },
    acceptPublish: orNull(FLAG),
    acceptSubscribe: orNull(FLAG),
  }),
);

const config = { access: 'admin' } as const;

export function topicRoutes(http: FastifyInstance): void {
  const { backend } = http;

  http.get('/v1/topics', {
    config: { access: 'user' },
    schema: {
      operationId: 'listTopics',
      summary: 'The topics that the caller may publish to or read',
      response: { 200: objectOf({ topics: listOf(objectOf(INFO)) }) },
    },
    handler: async ({ principal }) => ({
      topics: visibleTopics(await (await backend.admin()).topics(), principal),
    }),
  });

  http.get<{ Params: TopicParams }>('/v1/topics/:topic', {
    config: FOR_READERS,
    schema: {
      operationId: 'describeTopic',
      summary: 'A topic with its partitions',
      params: TOPIC_PARAMS,
      response: { 200: objectOf(DESCRIPTION) },
    },
    handler: async ({ params, principal }) =>
      visibleTopic(await (await backend.admin()).describeTopic(params.topic), principal),
  });

  http.put<{ Params: TopicParams; Body: TopicSettings }>('/v1/topics/:topic', {
    config,
    schema: {
      operationId: 'createTopic',
      summary: 'Creates a topic on every broker',
      params: TOPIC_PARAMS,
      body: SETTINGS,
      response: { 201: objectOf(CHANGE) },
    },
    async handler({ params, body }, reply) {
      reply.code(201);
      return (await backend.admin()).createTopic(params.topic, body);
    },
  });

  http.patch<{ Params: TopicParams; Body: TopicSettings }>('/v1/topics/:topic', {
    config,
    schema: {
      operationId: 'alterTopic',
      summary: 'Changes the settings of a topic',
      params: TOPIC_PARAMS,
      body: SETTINGS,
      response: { 200: objectOf(CHANGE) },
    },
    handler: async ({ params, body }) => (await backend.admin()).alterTopic(params.topic, body),
  });

  http.delete<{ Params: TopicParams; Querystring: Execution }>('/v1/topics/:topic', {
    config,
    schema: {
      operationId: 'deleteTopic',
      summary: 'Deletes the messages of a topic, and the offsets of every group in it',
      params: TOPIC_PARAMS,
      querystring: EXECUTION,
      response: {
        200: objectOf<TopicDeletion>({
          ...CHANGE,
          executed: EXECUTED,
          delayedMessages: orNull(COUNT),
          transactionMessages: orNull(COUNT),
        }),
      },
    },
    handler: async ({ params, query }) => (await backend.admin()).deleteTopic(params.topic, { ...query }),
  });

  browseRoute(http);
}
