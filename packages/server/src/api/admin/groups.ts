import type {
  Execution,
  GroupDeletion,
  GroupDescription,
  GroupDiagnosis,
  GroupInfo,
  GroupMember,
  GroupPartition,
  GroupReset,
  GroupTopic,
  LagFinding,
  OffsetMove,
  OrphanedLetters,
  RedriveCancellation,
  RedrivePartition,
  RedriveResult,
  ResetOptions,
} from '@metaq/admin';
import { LAG_CAUSES } from '@metaq/admin/lag';
import type { FastifyInstance } from 'fastify';
import {
  COUNT,
  doc,
  enumOf,
  type Fields,
  listOf,
  objectOf,
  optionsOf,
  orNull,
  TEXT,
} from '../../http/schema.ts';
import { visibleGroup, visibleGroups } from '../../http/visibility.ts';
import { FOR_MEMBERS, GROUP_PARAMS, type GroupParams, PARTITION, POINT, readPoint } from '../fields.ts';
import { EXECUTE, EXECUTED, EXECUTION } from './route.ts';

interface ResetBody extends Omit<ResetOptions, 'to'> {
  to: string | number;
}

const LAG = {
  lag: doc('How many stored messages lie past the committed offsets.', orNull(COUNT)),
  lagMs: doc('The age of the oldest of them.', orNull(COUNT)),
};
const INFO: Fields<GroupInfo> = {
  group: TEXT,
  memberCount: COUNT,
  ...LAG,
  topics: listOf(objectOf<GroupTopic>({ topic: TEXT, ...LAG })),
};
const DESCRIPTION = objectOf<GroupDescription>({
  ...INFO,
  members: listOf(objectOf<GroupMember>({ consumerId: TEXT, topics: listOf(TEXT) })),
  partitions: listOf(
    objectOf<GroupPartition>({
      topic: TEXT,
      partition: PARTITION,
      owner: orNull(TEXT),
      offset: orNull(COUNT),
      endOffset: orNull(COUNT),
      ...LAG,
      expired: orNull(COUNT),
      problem: orNull(TEXT),
    }),
  ),
});
const OFFSET_STORE_TOPICS = doc(
  'The group reads these topics from an offset store of its own, which this does not change.',
  listOf(TEXT),
);
const DIAGNOSIS = objectOf<GroupDiagnosis>({
  group: TEXT,
  findings: listOf(
    objectOf<LagFinding>({
      cause: enumOf(...LAG_CAUSES),
      label: TEXT,
      evidence: TEXT,
      advice: TEXT,
      partitionCount: COUNT,
      lag: orNull(COUNT),
      topic: TEXT,
      partition: doc('The one that shows the cause best.', PARTITION),
      owner: orNull(TEXT),
      offset: doc('The message that holds that partition up, if one does.', orNull(COUNT)),
    }),
  ),
});
const RESET = objectOf<GroupReset>({
  group: TEXT,
  executed: EXECUTED,
  moves: listOf(objectOf<OffsetMove>({ topic: TEXT, partition: PARTITION, from: orNull(COUNT), to: COUNT })),
  replayed: COUNT,
  skipped: COUNT,
  offsetStoreTopics: OFFSET_STORE_TOPICS,
});
const LETTERS = { letters: COUNT, pending: COUNT };
const REDRIVE = objectOf<RedriveResult>({
  group: TEXT,
  executed: EXECUTED,
  ...LETTERS,
  partitions: listOf(objectOf<RedrivePartition>({ topic: TEXT, partition: PARTITION, ...LETTERS })),
  orphaned: doc(
    'Letters that cannot be delivered, since their topic has been deleted.',
    listOf(objectOf<OrphanedLetters>({ topic: TEXT, letters: COUNT })),
  ),
});

const config = { access: 'admin' } as const;

export function groupRoutes(http: FastifyInstance): void {
  const { backend } = http;

  http.get('/v1/groups', {
    config: { access: 'user' },
    schema: {
      operationId: 'listGroups',
      summary: 'The groups that the caller may join, with their lag',
      response: { 200: objectOf({ groups: listOf(objectOf(INFO)) }) },
    },
    handler: async ({ principal }) => ({
      groups: visibleGroups(await (await backend.admin()).groups(), principal),
    }),
  });

  http.get<{ Params: GroupParams }>('/v1/groups/:group', {
    config: FOR_MEMBERS,
    schema: {
      operationId: 'describeGroup',
      summary: 'The members of a group, and the owner, offset and lag of each partition',
      params: GROUP_PARAMS,
      response: { 200: DESCRIPTION },
    },
    handler: async ({ params, principal }) =>
      visibleGroup(await (await backend.admin()).describeGroup(params.group), principal),
  });

  http.get<{ Params: GroupParams }>('/v1/groups/:group/diagnosis', {
    config: FOR_MEMBERS,
    schema: {
      operationId: 'diagnoseGroup',
      summary: 'Why a group lags, the most pressing cause first. It may take three seconds to measure',
      params: GROUP_PARAMS,
      response: { 200: DIAGNOSIS },
    },
    handler: async ({ params, principal }) =>
      (await backend.admin()).diagnoseGroupIn(params.group, (topic) => principal.maySubscribe(topic)),
  });

  http.post<{ Params: GroupParams; Body: ResetBody }>('/v1/groups/:group/reset', {
    config,
    schema: {
      operationId: 'resetGroup',
      summary: 'Moves the offsets of a group that is not reading',
      params: GROUP_PARAMS,
      body: optionsOf<ResetBody>({ to: POINT, topic: TEXT, partition: PARTITION, execute: EXECUTE }, 'to'),
      response: { 200: RESET },
    },
    handler: async ({ params, body }) =>
      (await backend.admin()).resetGroup(params.group, {
        ...body,
        to: readPoint('to', body.to, backend.broker.clock),
      }),
  });

  http.post<{ Params: GroupParams; Body: Execution }>('/v1/groups/:group/redrive', {
    config,
    schema: {
      operationId: 'redriveGroup',
      summary: 'Has a group deliver its dead letters again',
      params: GROUP_PARAMS,
      body: EXECUTION,
      response: { 200: REDRIVE },
    },
    handler: async ({ params, body }) => (await backend.admin()).redriveGroup(params.group, body),
  });

  http.delete<{ Params: GroupParams }>('/v1/groups/:group/redrive', {
    config,
    schema: {
      operationId: 'cancelRedrive',
      summary: 'Stops a redrive. The letters that it has not delivered stay for the next',
      params: GROUP_PARAMS,
      response: {
        200: objectOf<RedriveCancellation>({
          group: TEXT,
          partitions: listOf(objectOf({ topic: TEXT, partition: PARTITION })),
        }),
      },
    },
    handler: async ({ params }) => (await backend.admin()).cancelRedrive(params.group),
  });

  http.delete<{ Params: GroupParams; Querystring: Execution }>('/v1/groups/:group', {
    config,
    schema: {
      operationId: 'deleteGroup',
      summary: 'Forgets a group that has no members',
      params: GROUP_PARAMS,
      querystring: EXECUTION,
      response: {
        200: objectOf<GroupDeletion>({ ...INFO, executed: EXECUTED, offsetStoreTopics: OFFSET_STORE_TOPICS }),
      },
    },
    handler: async ({ params, query }) => (await backend.admin()).deleteGroup(params.group, { ...query }),
  });
}
