/** The requests with which tools list, describe and delete groups. Native groups appear as classic groups of consumers. */
import { quote } from '@metaq/common/protocol';
import type { GroupDescription } from '../../../../groups/descriptions.ts';
import { protocolOf } from '../../../../groups/members.ts';
import {
  arrayOf,
  boolean,
  bytes,
  type Encodable,
  errorCode,
  errorMessage,
  int32,
  KafkaApi,
  type ResponseOf,
  string,
  throttleTimeMs,
} from '../../codec/index.ts';
import { KAFKA_ERRORS } from '../../errors.ts';
import { type Handler, handlerOf, type RequestContext } from '../../handler.ts';
import { encodeAssignment, encodeSubscription } from './consumer-protocol.ts';
import { refusalOf } from './refusals.ts';

export const ListGroups = new KafkaApi({
  name: 'ListGroups',
  key: 16,
  versions: [0, 5],
  flexibleSince: 3,
  request: { states: arrayOf(string).since(4), types: arrayOf(string).since(5) },
  response: {
    throttleTimeMs: throttleTimeMs.since(1),
    errorCode,
    groups: arrayOf({
      groupId: string,
      protocolType: string,
      state: string.since(4),
      type: string.since(5),
    }).default([]),
  },
});

export const listGroups: Handler = handlerOf(ListGroups, {
  async handle({ states, types }, context) {
    const [isWantedState, isWantedType] = [filterOf(states), filterOf(types)];
    try {
      const summaries = await context.api.groups.list(context.principal);
      const groups = Array.from(summaries, ([groupId, summary]) => ({
        groupId,
        ...summary,
        type: 'classic',
      }));
      return { groups: groups.filter(({ state, type }) => isWantedState(state) && isWantedType(type)) };
    } catch (error) {
      // This request goes to every broker, so clients do not expect to be told that one is not the coordinator.
      const { errorCode } = refusalOf(error, context);
      return {
        errorCode:
          errorCode === KAFKA_ERRORS.NOT_COORDINATOR ? KAFKA_ERRORS.COORDINATOR_NOT_AVAILABLE : errorCode,
      };
    }
  },
});

function filterOf(words: readonly string[]): (word: string) => boolean {
  const wanted = new Set(words.map((word) => word.trim().toLowerCase()));
  return (word) => wanted.size === 0 || wanted.has(word.toLowerCase());
}

const NO_BYTES = Buffer.alloc(0);
const MEMBER = {
  memberId: string,
  instanceId: string.since(4).nullable().default(null),
  clientId: string,
  clientHost: string,
  metadata: bytes.default(NO_BYTES),
  assignment: bytes.default(NO_BYTES),
};

export const DescribeGroups = new KafkaApi({
  name: 'DescribeGroups',
  key: 15,
  versions: [0, 6],
  flexibleSince: 5,
  request: { groupIds: arrayOf(string), includesOperations: boolean.since(3) },
  response: {
    throttleTimeMs: throttleTimeMs.since(1),
    groups: arrayOf({
      errorCode,
      errorMessage: errorMessage.since(6),
      groupId: string,
      state: string.default(''),
      protocolType: string.default(''),
      protocol: string.default(''),
      members: arrayOf(MEMBER).default([]),
      operations: int32.since(3).default(-(2 ** 31)),
    }),
  },
});

type DescribedGroup = ResponseOf<typeof DescribeGroups>['groups'][number];

/** Each of Kafka's operations on a group has one bit. */
const READ_AND_DESCRIBE = (1 << 3) | (1 << 8);
const DELETE = 1 << 6;

export const describeGroups: Handler = handlerOf(DescribeGroups, {
  async handle({ groupIds, includesOperations }, context) {
    const allowed = includesOperations && {
      operations: READ_AND_DESCRIBE | (context.principal.isAdmin ? DELETE : 0),
    };
    const groups: DescribedGroup[] = [];
    for (const groupId of new Set(groupIds)) {
      const group = await describe(groupId, context);
      groups.push(group.errorCode ? group : { ...group, ...allowed });
    }
    return { groups };
  },
});

async function describe(groupId: string, context: RequestContext): Promise<DescribedGroup> {
  try {
    const group = await context.api.groups.describe(context.principal, groupId);
    if (group) {
      const { state, protocolType } = group;
      const protocol = state === 'Stable' ? (group.protocol ?? '') : '';
      return { groupId, state, protocolType, protocol, members: membersOf(group, context) };
    }
    if (context.version < 6) return { groupId, state: 'Dead' };
    const errorMessage = `There is no group ${quote(groupId)}.`;
    return { groupId, state: 'Dead', errorCode: KAFKA_ERRORS.GROUP_ID_NOT_FOUND, errorMessage };
  } catch (error) {
    return { groupId, ...refusalOf(error, context) };
  }
}

/** During a rebalance the members have no subscription or assignment that all have agreed on. */
function membersOf(group: GroupDescription, { api }: RequestContext): Encodable<typeof MEMBER>[] {
  const kafkaMembers = group.members.map((member) => {
    const { memberId, instanceId, clientId, clientHost } = member;
    const identity = { memberId, instanceId, clientId, clientHost: `/${clientHost}` };
    if (group.state !== 'Stable') return identity;
    const metadata = Buffer.from(protocolOf(member, group.protocol)?.bytes ?? '', 'base64');
    return { ...identity, metadata, assignment: Buffer.from(member.assignment.bytes, 'base64') };
  });
  const nativeMembers = group.nativeMembers.map(({ consumerId, topics, partitions }) => ({
    memberId: consumerId,
    clientId: 'metaq',
    clientHost: '',
    metadata: encodeSubscription(topics),
    assignment: encodeAssignment(partitions, api.cluster),
  }));
  return [...kafkaMembers, ...nativeMembers];
}

export const DeleteGroups = new KafkaApi({
  name: 'DeleteGroups',
  key: 42,
  versions: [0, 2],
  flexibleSince: 2,
  request: { groupIds: arrayOf(string) },
  response: { throttleTimeMs, results: arrayOf({ groupId: string, errorCode }) },
});

export const deleteGroups: Handler = handlerOf(DeleteGroups, {
  async handle({ groupIds }, context) {
    const results = [];
    for (const groupId of new Set(groupIds)) {
      const deletion = context.api.groups.delete(context.principal, groupId);
      results.push({
        groupId,
        ...(await deletion.then(
          () => ({}),
          (error) => refusalOf(error, context),
        )),
      });
    }
    return { results };
  },
});
