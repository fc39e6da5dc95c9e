/** The four requests by which a client enters a group, gets its assignment, stays in the group and leaves it. */
import { type Assignment, NO_ASSIGNMENT } from '../../../../groups/classic-group.ts';
import { CONSUMER_PROTOCOL_TYPE } from '../../../../groups/descriptions.ts';
import { GroupError } from '../../../../groups/errors.ts';
import { protocolOf } from '../../../../groups/members.ts';
import {
  arrayOf,
  boolean,
  bytes,
  errorCode,
  int32,
  KafkaApi,
  string,
  throttleTimeMs,
} from '../../codec/index.ts';
import { KAFKA_ERRORS } from '../../errors.ts';
import { type Handler, handlerOf } from '../../handler.ts';
import { partitionsIn, topicsIn } from './consumer-protocol.ts';
import { refusalOf } from './refusals.ts';

const optionalString = string.nullable().default(null);

export const JoinGroup = new KafkaApi({
  name: 'JoinGroup',
  key: 11,
  versions: [0, 9],
  flexibleSince: 6,
  request: {
    groupId: string,
    sessionTimeoutMs: int32,
    rebalanceTimeoutMs: int32.since(1).default(-1),
    memberId: string,
    instanceId: optionalString.since(5),
    protocolType: string,
    protocols: arrayOf({ name: string, metadata: bytes }),
    reason: optionalString.since(8),
  },
  response: {
    throttleTimeMs: throttleTimeMs.since(2),
    errorCode,
    generation: int32.default(-1),
    protocolType: optionalString.since(7),
    protocol: string.nullable(7).default(null),
    leaderId: string.default(''),
    skipsAssignment: boolean.since(9).default(false),
    memberId: string,
    members: arrayOf({ memberId: string, instanceId: optionalString.since(5), metadata: bytes }).default([]),
  },
});

export const joinGroup: Handler = handlerOf(JoinGroup, {
  async handle(request, context) {
    const { api, principal, version, clientId, connection } = context;
    const { groupId, memberId, instanceId, sessionTimeoutMs, rebalanceTimeoutMs, protocolType } = request;
    try {
      const result = await api.groups.join(principal, groupId, {
        memberId,
        instanceId,
        clientId,
        clientHost: connection.address.replace(/:\d+$/, ''),
        sessionTimeoutMs,
        rebalanceTimeoutMs: rebalanceTimeoutMs < 0 ? sessionTimeoutMs : rebalanceTimeoutMs,
        protocolType,
        protocols: request.protocols.map(({ name, metadata }) => {
          const topics = protocolType === CONSUMER_PROTOCOL_TYPE ? topicsIn(metadata) : undefined;
          return { name, bytes: metadata.toString('base64'), ...(topics && { topics }) };
        }),
        acceptsMemberId: version >= 4,
        canSkipAssignment: version >= 9,
      });
      const members = result.members.map((member) => ({
        memberId: member.memberId,
        instanceId: member.instanceId,
        metadata: Buffer.from(protocolOf(member, result.protocol)?.bytes ?? '', 'base64'),
      }));
      return { ...result, leaderId: result.leaderId ?? '', members };
    } catch (error) {
      return {
        ...refusalOf(error, context),
        memberId: (error instanceof GroupError && error.memberId) || memberId,
      };
    }
  },
});

export const SyncGroup = new KafkaApi({
  name: 'SyncGroup',
  key: 14,
  versions: [0, 5],
  flexibleSince: 4,
  request: {
    groupId: string,
    generation: int32,
    memberId: string,
    instanceId: optionalString.since(3),
    protocolType: optionalString.since(5),
    protocol: optionalString.since(5),
    assignments: arrayOf({ memberId: string, assignment: bytes }),
  },
  response: {
    throttleTimeMs: throttleTimeMs.since(1),
    errorCode,
    protocolType: optionalString.since(5),
    protocol: optionalString.since(5),
    assignment: bytes.default(Buffer.alloc(0)),
  },
});

export const syncGroup: Handler = handlerOf(SyncGroup, {
  async handle({ groupId, ...request }, context) {
    const { api, principal, version } = context;
    if (version >= 5 && (request.protocolType === null || request.protocol === null))
      return { errorCode: KAFKA_ERRORS.INCONSISTENT_GROUP_PROTOCOL };
    const assignmentOf = (memberId: string, protocolType: string): Assignment => {
      const assignment = given.get(memberId);
      if (!assignment) return NO_ASSIGNMENT;
      const partitions = protocolType === CONSUMER_PROTOCOL_TYPE ? partitionsIn(assignment, api.cluster) : [];
      return { bytes: assignment.toString('base64'), partitions };
    };
    const given = new Map(request.assignments.map(({ memberId, assignment }) => [memberId, assignment]));
    try {
      const result = await api.groups.sync(principal, groupId, { ...request, assignmentOf });
      return { ...result, assignment: Buffer.from(result.assignment.bytes, 'base64') };
    } catch (error) {
      return refusalOf(error, context);
    }
  },
});

export const Heartbeat = new KafkaApi({
  name: 'Heartbeat',
  key: 12,
  versions: [0, 4],
  flexibleSince: 4,
  request: { groupId: string, generation: int32, memberId: string, instanceId: optionalString.since(3) },
  response: { throttleTimeMs: throttleTimeMs.since(1), errorCode },
});

export const heartbeat: Handler = handlerOf(Heartbeat, {
  handle: ({ groupId, ...member }, context) =>
    context.api.groups.heartbeat(context.principal, groupId, member).then(
      () => ({}),
      (error) => refusalOf(error, context),
    ),
});

export const LeaveGroup = new KafkaApi({
  name: 'LeaveGroup',
  key: 13,
  versions: [0, 5],
  flexibleSince: 4,
  request: {
    groupId: string,
    memberId: string.upTo(2),
    members: arrayOf({ memberId: string, instanceId: optionalString, reason: optionalString.since(5) }).since(
      3,
    ),
  },
  response: {
    throttleTimeMs: throttleTimeMs.since(1),
    errorCode,
    members: arrayOf({ memberId: string, instanceId: optionalString, errorCode }).since(3).default([]),
  },
});

export const leaveGroup: Handler = handlerOf(LeaveGroup, {
  async handle({ groupId, memberId, members }, context) {
    const { api, principal, version } = context;
    const leaving = version < 3 ? [{ memberId, instanceId: null }] : members;
    try {
      const refusals = await api.groups.leave(principal, groupId, leaving);
      const codes = refusals.map((refusal) => KAFKA_ERRORS[refusal?.code ?? 'NONE']);
      if (version < 3) return { errorCode: codes[0] };
      return { members: leaving.map((member, at) => ({ ...member, errorCode: codes[at] })) };
    } catch (error) {
      return refusalOf(error, context);
    }
  },
});
