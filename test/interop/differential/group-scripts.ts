import type { Conversation } from './conversation.ts';

const UNKNOWN_MEMBER = 'nobody';
const ASSIGNMENT = Buffer.from('000000000000ffffffff', 'hex');

/** This is version 0 of a consumer's subscription to one topic. */
function subscription(topic: string) {
  const head = Buffer.from('0000000000010000', 'hex');
  head.writeInt16BE(topic.length, 6);
  return Buffer.concat([head, Buffer.from(topic), Buffer.from('ffffffff', 'hex')]);
}

function joining(talk: Conversation, suffix: string, fields = {}) {
  return {
    ...{ groupId: talk.name + suffix, sessionTimeoutMs: 120_000, rebalanceTimeoutMs: 120_000 },
    ...{
      protocolType: 'consumer',
      protocols: [{ name: 'range', metadata: subscription(`${talk.name}topic`) }],
    },
    ...fields,
  };
}

/** Makes a group of one static member, and returns the fields by which that member names itself. */
async function member(talk: Conversation, suffix: string, { isSynced = true } = {}) {
  const request = joining(talk, suffix, { groupInstanceId: 'instance' });
  const { memberId, generationId } = await talk.ask('JoinGroup', request);
  const self = { groupId: request.groupId, groupInstanceId: 'instance', memberId, generationId };
  const protocol = { protocolType: 'consumer', protocolName: 'range' };
  if (isSynced)
    await talk.ask('SyncGroup', {
      ...self,
      ...protocol,
      assignments: [{ memberId, assignment: ASSIGNMENT }],
    });
  return { ...self, ...protocol, generationIdOrMemberEpoch: generationId };
}

/** Makes a group that has an offset and no members. */
async function idleGroup(talk: Conversation, suffix: string, name: string) {
  const partitions = [{ partitionIndex: 0, committedOffset: 2, committedMetadata: 'note' }];
  await talk.ask('OffsetCommit', { groupId: talk.name + suffix, topics: [{ name, partitions }] });
  return talk.name + suffix;
}

/** Sends a request as each kind of stranger. */
async function asStrangers(talk: Conversation, request) {
  const generationId = talk.random.pick([0, 7]);
  await talk.compare('a wrong generation', {
    ...request,
    generationId,
    generationIdOrMemberEpoch: generationId,
  });
  await talk.compare('an unknown member', { ...request, memberId: UNKNOWN_MEMBER, groupInstanceId: null });
  await talk.compare('a fenced instance', { ...request, memberId: UNKNOWN_MEMBER });
  await talk.compare('an unknown group', { ...request, groupId: `${talk.name}unknown` });
  await talk.compare('an empty group id', { ...request, groupId: '' });
}

export const GROUP_SCRIPTS: Record<string, (talk: Conversation) => Promise<unknown>> = {
  async FindCoordinator(talk) {
    const find = (when, key, keyType = 0) => talk.compare(when, { key, keyType, coordinatorKeys: [key] });
    await find('a group', talk.name);
    await find('an empty group id', '');
    await find('a transactional id', talk.name, 1);
    await find('a share group', talk.name, 2);
    await find('an unknown key type', talk.name, talk.random.int(3, 100));
  },

  async JoinGroup(talk) {
    const join = (when, fields = {}, suffix = 'group') => talk.compare(when, joining(talk, suffix, fields));
    await join('an empty group id', { groupId: '' });
    await join('a short session', { sessionTimeoutMs: talk.random.pick([-1, 0, 10]) }, 'short');
    await join('a long session', { sessionTimeoutMs: 2 ** 31 - 1 }, 'long');
    await join('no protocols', { protocols: [] }, 'none');
    await join('no protocol type', { protocolType: '' }, 'untyped');
    await join('an unknown group', { memberId: UNKNOWN_MEMBER }, 'unknown');
    const { memberId } = await join('a new member');
    await join('a known member', { memberId });
    await join('an unknown member', { memberId: UNKNOWN_MEMBER });
    await join('another protocol type', { protocolType: 'connect' });
    await join('another protocol', { protocols: [{ name: 'other' }] });
    if (talk.version < 5) return;
    const first = await member(talk, 'static');
    await join('a static member that returns', { groupInstanceId: 'instance' }, 'static');
    await join('a fenced instance', { groupInstanceId: 'instance', memberId: first.memberId }, 'static');
  },

  async SyncGroup(talk) {
    const self = await member(talk, 'group', { isSynced: false });
    await asStrangers(talk, self);
    if (talk.version >= 5) await talk.compare('another protocol', { ...self, protocolName: 'other' });
    const assignments = [{ memberId: self.memberId, assignment: Buffer.of(talk.random.int(0, 255)) }];
    await talk.compare('the leader', { ...self, assignments });
    await talk.compare('a stable group', self);
  },

  async Heartbeat(talk) {
    await talk.compare('before the assignment', await member(talk, 'early', { isSynced: false }));
    const self = await member(talk, 'group');
    await talk.compare('a stable group', self);
    await asStrangers(talk, self);
  },

  async LeaveGroup(talk) {
    const self = await member(talk, 'group');
    const leave = (when, fields) =>
      talk.compare(when, { ...self, ...fields, members: [{ ...self, ...fields }] });
    await leave('an unknown member', { memberId: UNKNOWN_MEMBER, groupInstanceId: null });
    await leave('a fenced instance', { memberId: UNKNOWN_MEMBER });
    await leave('an unknown group', { groupId: `${talk.name}unknown` });
    await leave('an empty group id', { groupId: '' });
    await leave('a member', {});
    await leave('a member that has left', {});
  },

  async OffsetCommit(talk) {
    const { random } = talk;
    const topic = await talk.topic('topic', 1);
    const topics = (fields = {}, name = topic.name) => [
      { name, partitions: [{ partitionIndex: 0, committedOffset: random.int(0, 3), ...fields }] },
    ];
    const commit = (when, ...given) =>
      talk.compare(when, { groupId: `${talk.name}idle`, topics: topics(...given) });
    await commit('a group without members');
    await commit('an offset past the end', { committedOffset: 1000 });
    await commit('a negative offset', { committedOffset: random.pick([-1, -2]) });
    await commit('null metadata', { committedMetadata: null });
    await commit('long metadata', { committedMetadata: 'x'.repeat(random.int(4097, 9000)) });
    await commit('an unknown partition', { partitionIndex: random.pick([-1, 2]) });
    await commit('an unknown topic', {}, `${talk.name}unknown`);
    const self = await member(talk, 'group');
    await talk.compare('a member', { ...self, topics: topics() });
    await talk.compare('no member of a live group', { groupId: self.groupId, topics: topics() });
    await asStrangers(talk, { ...self, topics: topics() });
    await talk.compare('before the assignment', {
      ...(await member(talk, 'early', { isSynced: false })),
      topics: topics(),
    });
  },

  async OffsetFetch(talk) {
    const { name } = await talk.topic('topic', 1);
    const known = await idleGroup(talk, 'idle', name);
    const fetch = (when, groupId, topics) =>
      talk.compare(when, { groupId, topics, groups: [{ groupId, topics }] });
    await fetch('a group', known, [{ name, partitionIndexes: [0, 1] }]);
    await fetch('all topics', known, null);
    await fetch('no topics', known, []);
    await fetch('an unknown partition', known, [{ name, partitionIndexes: [talk.random.pick([-1, 2])] }]);
    await fetch('an unknown topic', known, [{ name: `${talk.name}unknown`, partitionIndexes: [0] }]);
    await fetch('an unknown group', `${talk.name}unknown`, [{ name, partitionIndexes: [0] }]);
  },

  async OffsetDelete(talk) {
    const topic = await talk.topic('topic', 1);
    const idle = await idleGroup(talk, 'idle', topic.name);
    const remove = (when, groupId, partitionIndex = 0, name = topic.name) =>
      talk.compare(when, { groupId, topics: [{ name, partitions: [{ partitionIndex }] }] });
    await remove('no offset', idle, 1);
    await remove('an unknown partition', idle, 2);
    await remove('an unknown topic', idle, 0, `${talk.name}unknown`);
    await remove('an offset', idle);
    await remove('a subscribed topic', (await member(talk, 'group')).groupId);
    await remove('an unknown group', `${talk.name}unknown`);
    await remove('an empty group id', '');
  },

  async ListGroups(talk) {
    await member(talk, 'group');
    await idleGroup(talk, 'idle', (await talk.topic('topic', 1)).name);
    const own = (reply) => ({
      ...reply,
      groups: reply.groups.filter(({ groupId }) => groupId.startsWith(talk.name)),
    });
    await talk.compare('all groups', {}, own);
    await talk.compare(
      'a state',
      { statesFilter: [talk.random.pick(['Stable', 'stable', 'Empty', 'x'])] },
      own,
    );
    await talk.compare(
      'a type',
      { typesFilter: [talk.random.pick(['classic', 'Classic', 'consumer'])] },
      own,
    );
  },

  async DescribeGroups(talk) {
    const describe = (when, groupId, request = {}) => talk.compare(when, { groups: [groupId], ...request });
    const { groupId } = await member(talk, 'group');
    await describe('a stable group', groupId);
    await describe('authorized operations', groupId, { includeAuthorizedOperations: true });
    await describe('before the assignment', (await member(talk, 'early', { isSynced: false })).groupId);
    await describe(
      'a group without members',
      await idleGroup(talk, 'idle', (await talk.topic('topic', 1)).name),
    );
    await describe('an unknown group', `${talk.name}unknown`);
    await describe('an empty group id', '');
  },

  async DeleteGroups(talk) {
    const remove = (when, groupId) => talk.compare(when, { groupsNames: [groupId] });
    const idle = await idleGroup(talk, 'idle', (await talk.topic('topic', 1)).name);
    await remove('a stable group', (await member(talk, 'group')).groupId);
    await remove('a group without members', idle);
    await remove('a deleted group', idle);
    await remove('an empty group id', '');
  },
};
