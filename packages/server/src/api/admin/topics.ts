import { once } from 'node:events';
import type {
  Browsed,
  Execution,
  PartitionInfo,
  PlainMessage,
  TopicChange,
  TopicDeletion,
  TopicDescription,
  TopicInfo,
  TopicSettings,
} from '@metaq/admin';
import { JsonWriter, MetaqError } from '@metaq/common/protocol';
import type { FastifyInstance } from 'fastify';
import { interruptionOf } from '../../http/interruption.ts';
import { MAX_BROWSES } from '../../http/limits.ts';
import {
  COUNT,
  type Fields,
  FLAG,
  listOf,
  objectOf,
  optionsOf,
  orNull,
  recordOf,
  TEXT,
  told,
  whole,
} from '../../http/schema.ts';
import {
  FOR_READERS,
  GAP,
  IN_TOPIC,
  type InTopic,
  MESSAGE_FIELDS,
  OPTIONAL_IN_MESSAGE,
  PARTITION,
  POINT,
  readPoint,
} from '../fields.ts';
import { EXECUTED, EXECUTION } from './execution.ts';
import { visibleTopic, visibleTopics } from './visible.ts';

interface BrowseQuery {
  partition?: string;
  from: string;
  key?: string;
  limit?: number;
}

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
  partitions: listOf(
    objectOf<PartitionInfo>({
      partition: PARTITION,
      writable: FLAG,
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
  pending: told(
    'Brokers that have not taken the change yet.',
    listOf(objectOf({ brokerId: COUNT, problem: TEXT })),
  ),
};
const SETTINGS = told(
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
const BROWSED = objectOf<Browsed>({
  messages: listOf(objectOf<PlainMessage>(MESSAGE_FIELDS, ...OPTIONAL_IN_MESSAGE)),
  gaps: listOf(GAP),
  unavailable: listOf(objectOf({ partition: PARTITION, problem: TEXT })),
});

const config = { access: 'admin' } as const;

export function topicRoutes(http: FastifyInstance): void {
  const { backend } = http;
  let browses = 0;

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

  http.get<{ Params: InTopic }>('/v1/topics/:topic', {
    config: FOR_READERS,
    schema: {
      operationId: 'describeTopic',
      summary: 'A topic with its partitions',
      params: IN_TOPIC,
      response: { 200: objectOf(DESCRIPTION) },
    },
    handler: async ({ params, principal }) =>
      visibleTopic(await (await backend.admin()).describeTopic(params.topic), principal),
  });

  http.put<{ Params: InTopic; Body: TopicSettings }>('/v1/topics/:topic', {
    config,
    schema: {
      operationId: 'createTopic',
      summary: 'Creates a topic on every broker',
      params: IN_TOPIC,
      body: SETTINGS,
      response: { 201: objectOf(CHANGE) },
    },
    async handler({ params, body }, reply) {
      reply.code(201);
      return (await backend.admin()).createTopic(params.topic, body);
    },
  });

  http.patch<{ Params: InTopic; Body: TopicSettings }>('/v1/topics/:topic', {
    config,
    schema: {
      operationId: 'alterTopic',
      summary: 'Changes the settings of a topic',
      params: IN_TOPIC,
      body: SETTINGS,
      response: { 200: objectOf(CHANGE) },
    },
    handler: async ({ params, body }) => (await backend.admin()).alterTopic(params.topic, body),
  });

  http.delete<{ Params: InTopic; Querystring: Execution }>('/v1/topics/:topic', {
    config,
    schema: {
      operationId: 'deleteTopic',
      summary: 'Deletes the messages of a topic, and the offsets of every group in it',
      params: IN_TOPIC,
      querystring: EXECUTION,
      response: { 200: objectOf<TopicDeletion>({ ...CHANGE, executed: EXECUTED }) },
    },
    handler: async ({ params, query }) => (await backend.admin()).deleteTopic(params.topic, { ...query }),
  });

  http.get<{ Params: InTopic; Querystring: BrowseQuery }>('/v1/topics/:topic/messages', {
    config: FOR_READERS,
    schema: {
      operationId: 'browse',
      summary: 'Reads some messages, by offset, time or key. No offsets move',
      params: IN_TOPIC,
      querystring: optionsOf<BrowseQuery>({
        partition: PARTITION,
        from: { ...POINT, default: 'earliest' },
        key: TEXT,
        limit: { ...whole(1, 1000), default: 20 },
      }),
      response: { 200: BROWSED },
    },
    async handler({ params, query, principal }, reply) {
      const options = { ...query, from: readPoint('from', query.from) };
      if (browses === MAX_BROWSES)
        throw new MetaqError(
          'TOO_MANY_CONNECTIONS',
          `The limit of ${MAX_BROWSES} browses at once is reached. Try again.`,
        );
      browses++;
      try {
        const browsed = await (await backend.admin()).browse(params.topic, options);
        const gone = interruptionOf(reply, () => principal.checkSubscribe(params.topic));
        gone.throwIfAborted();
        reply.type('application/json').send(new JsonWriter('exact').write(browsed));
        await Promise.race([once(gone, 'abort'), reply]);
      } finally {
        browses--;
      }
    },
  });
}
