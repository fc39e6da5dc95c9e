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
import { FOR_MEMBERS, PARTITION, POINT, readPoint } from '../fields.ts';
import { adminRoute, EXECUTE, EXECUTED, EXECUTION } from './route.ts';

interface ResetBody extends Omit<ResetOptions, 'to'> {
  to: string | number;
}

const LAG = {
  lag: doc('How many stored messages lie past the committed offsets.', orNull(COUNT)),
  lagMs: doc('The age of the oldest of them.', orNull(COUNT)),
};
const INFO: Fields<GroupInfo> = {
  group: TEXT,
  protocol: doc('The kind of client that its members are, or that last used it.', enumOf('native', 'kafka')),
  memberCount: COUNT,
  ...LAG,
  topics: listOf(objectOf<GroupTopic>({ topic: TEXT, ...LAG, problems: listOf(TEXT) })),
};
const DESCRIPTION = objectOf<GroupDescription>({
  ...INFO,
  members: listOf(objectOf<GroupMember>({ consumerId: TEXT, topics: listOf(TEXT) })),
  partitions: listOf(
    objectOf<GroupPartition>(
      {
        topic: TEXT,
        partition: PARTITION,
        kafkaPartition: doc(
          'In a Kafka group, the number by which its clients know the partition.',
          orNull(COUNT),
        ),
        owner: orNull(TEXT),
        offset: orNull(COUNT),
        endOffset: orNull(COUNT),
        ...LAG,
        expired: orNull(COUNT),
        problem: orNull(TEXT),
      },
      'kafkaPartition',
    ),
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

export function groupRoutes(http: FastifyInstance): void {
  adminRoute(http, 'GET /v1/groups', {
    operationId: 'listGroups',
    summary: 'The groups that the caller may join, with their lag',
    access: 'user',
    result: objectOf({ groups: listOf(objectOf(INFO)) }),
    call: async (admin, { principal }) => ({ groups: visibleGroups(await admin.groups(), principal) }),
  });

  adminRoute(http, 'GET /v1/groups/:group', {
    operationId: 'describeGroup',
    summary: 'The members of a group, and the owner, offset and lag of each partition',
    access: FOR_MEMBERS,
    result: DESCRIPTION,
    call: async (admin, { group, principal }) => visibleGroup(await admin.describeGroup(group), principal),
  });

  adminRoute(http, 'GET /v1/groups/:group/diagnosis', {
    operationId: 'diagnoseGroup',
    summary: 'Why a group lags, the most pressing cause first. It may take three seconds to measure',
    access: FOR_MEMBERS,
    result: DIAGNOSIS,
    call: (admin, { group, principal }) =>
      admin.diagnoseGroupIn(group, (topic) => principal.maySubscribe(topic)),
  });

  adminRoute<ResetBody>(http, 'POST /v1/groups/:group/reset', {
    operationId: 'resetGroup',
    summary: 'Moves the offsets of a group that is not reading',
    body: optionsOf<ResetBody>({ to: POINT, topic: TEXT, partition: PARTITION, execute: EXECUTE }, 'to'),
    result: RESET,
    call: (admin, { group, input }) =>
      admin.resetGroup(group, { ...input, to: readPoint('to', input.to, http.backend.broker.clock) }),
  });

  adminRoute<Execution>(http, 'POST /v1/groups/:group/redrive', {
    operationId: 'redriveGroup',
    summary: 'Has a group deliver its dead letters again',
    body: EXECUTION,
    result: REDRIVE,
    call: (admin, { group, input }) => admin.redriveGroup(group, input),
  });

  adminRoute(http, 'DELETE /v1/groups/:group/redrive', {
    operationId: 'cancelRedrive',
    summary: 'Stops a redrive. The letters that it has not delivered stay for the next',
    result: objectOf<RedriveCancellation>({
      group: TEXT,
      partitions: listOf(objectOf({ topic: TEXT, partition: PARTITION })),
    }),
    call: (admin, { group }) => admin.cancelRedrive(group),
  });

  adminRoute<Execution>(http, 'DELETE /v1/groups/:group', {
    operationId: 'deleteGroup',
    summary: 'Forgets a group that has no members',
    querystring: EXECUTION,
    result: objectOf<GroupDeletion>({ ...INFO, executed: EXECUTED, offsetStoreTopics: OFFSET_STORE_TOPICS }),
    call: (admin, { group, input }) => admin.deleteGroup(group, input),
  });
}
