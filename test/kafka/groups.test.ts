import { randomBytes } from 'node:crypto';
import { paths, removeTree } from '@metaq/common/zookeeper';
import { createConsumer } from '@metaq/consumer';
import { describe, expect, test } from 'vitest';
import {
  DeleteGroups,
  DescribeGroups,
  ListGroups,
} from '../../packages/broker/src/protocols/kafka/apis/groups/administration.ts';
import { encodeSubscription } from '../../packages/broker/src/protocols/kafka/apis/groups/consumer-protocol.ts';
import { FindCoordinator } from '../../packages/broker/src/protocols/kafka/apis/groups/find-coordinator.ts';
import { JoinGroup, LeaveGroup } from '../../packages/broker/src/protocols/kafka/apis/groups/membership.ts';
import {
  OffsetCommit,
  OffsetDelete,
  OffsetFetch,
} from '../../packages/broker/src/protocols/kafka/apis/groups/offsets.ts';
import { adminSite, numbered, valuesOf } from '../support/admin.ts';
import { runCommand } from '../support/command.ts';
import { brokerSite } from '../support/embedded-broker.ts';
import { httpBroker } from '../support/http.ts';
import { assignmentOf, errorOf, RawGroupClient } from '../support/kafka-groups.ts';
import { openRegistry, until } from '../support/registry.ts';
import { PASSWORD, securedBroker } from '../support/secured-broker.ts';

const TOPICS = { t: { numPartitions: 2 }, other: {} };

async function groupSite(context, siteOf = brokerSite) {
  const site = await siteOf(context);
  const { broker } = await site.start({ topics: TOPICS, zookeeper: { 'zk.zkSessionTimeoutMs': 20_000 } });
  const clientOf = (group?, offer?) => new RawGroupClient(context, broker.kafkaPort, group, offer);
  return { ...site, broker, clientOf, registry: await openRegistry(context, { zookeeper: site.zookeeper }) };
}

const deleteOffsets = async (client, topic, ...numbers) => {
  const reply = await client.request(OffsetDelete, {
    topics: [{ name: topic, partitions: numbers.map((partition) => ({ partition })) }],
  });
  return errorOf(reply.topics[0]?.partitions[0] ?? reply);
};
const deleteGroup = async (client, groupId = 'g') =>
  errorOf((await client.request(DeleteGroups, { groupIds: [groupId] })).results[0]);

describe.concurrent("Kafka's groups", () => {
  test('rebalance when a member comes and goes, and take commits only from the current generation', async (context) => {
    const { clientOf } = await groupSite(context);
    const first = await clientOf().lead(assignmentOf('t', [0, 1]));
    expect(await first.commit(3)).toBe('NONE');
    const second = clientOf();
    const joining = second.join();
    await until(async () => expect(await first.heartbeat()).toBe('REBALANCE_IN_PROGRESS'));
    expect(await first.commit(4)).toBe('NONE');
    const { members, leaderId, generation } = await first.join();
    expect([leaderId, generation, members.length]).toEqual([first.memberId, 2, 2]);
    expect(await joining).toMatchObject({ leaderId, generation, protocol: 'range', members: [] });
    expect(await first.commit(5)).toBe('REBALANCE_IN_PROGRESS');

    const syncing = second.sync();
    await first.sync(
      [first, second].map(({ memberId }, at) => ({ memberId, assignment: assignmentOf('t', [at]) })),
    );
    expect((await syncing).assignment).toEqual(assignmentOf('t', [1]));
    first.generation = 1;
    expect(await first.commit(6)).toBe('ILLEGAL_GENERATION');
    expect(await clientOf().commit(7)).toBe('UNKNOWN_MEMBER_ID');
    expect(await second.fetch([0, 1, 9])).toEqual([4, -1, -1]);
    expect(await deleteGroup(second)).toBe('NON_EMPTY_GROUP');

    expect(await first.leave()).toBe('NONE');
    expect(await second.heartbeat()).toBe('REBALANCE_IN_PROGRESS');
    await second.leave();
    expect(await second.describe()).toMatchObject({ state: 'Empty', protocolType: 'consumer', members: [] });
    expect(await deleteGroup(second)).toBe('NONE');
    expect(await deleteGroup(second)).toBe('GROUP_ID_NOT_FOUND');
    expect(await second.fetch()).toEqual([-1]);
    expect([errorOf(await second.describe(5)), errorOf(await second.describe(6))]).toEqual([
      'NONE',
      'GROUP_ID_NOT_FOUND',
    ]);
  });

  test('work in every version, and with any protocol type', async (context) => {
    const { clientOf, broker } = await groupSite(context);
    const run = async (version) => {
      const protocols = [{ name: 'sessioned', metadata: Buffer.of(255, version) }];
      const member = clientOf(`v${version}`, { protocolType: 'connect', protocols });
      const found = await member.request(FindCoordinator, { key: 'g', keys: ['g'] }, Math.min(version, 6));
      expect(found.coordinators[0] ?? found).toMatchObject({
        errorCode: 0,
        nodeId: 0,
        port: broker.kafkaPort,
      });
      expect((await member.join(version)).members).toMatchObject([{ metadata: protocols[0].metadata }]);
      const assignment = randomBytes(9);
      const synced = await member.sync([{ memberId: member.memberId, assignment }], Math.min(version, 5));
      expect(synced.assignment).toEqual(assignment);
      expect(await member.heartbeat(Math.min(version, 4))).toBe('NONE');
      expect(await member.commit(version, { version: Math.max(version, 2), metadata: 'é😀' })).toBe('NONE');
      const topics = [{ name: 't', partitions: [0] }];
      const fetched = await member.request(
        OffsetFetch,
        { topics, groups: [{ groupId: `v${version}`, topics }] },
        version || 1,
      );
      expect((fetched.groups[0] ?? fetched).topics[0].partitions).toMatchObject([
        { offset: version, metadata: 'é😀' },
      ]);
      expect(await member.describe(Math.min(version, 6))).toMatchObject({
        ...{ state: 'Stable', protocolType: 'connect', protocol: 'sessioned' },
        members: [{ clientId: 'test', clientHost: '/127.0.0.1', assignment }],
      });
      expect(await deleteOffsets(member, 't', 0)).toBe('NON_EMPTY_GROUP');
      await member.request(LeaveGroup, { members: [{ memberId: member.memberId }] }, Math.min(version, 5));
      expect(await member.heartbeat()).toBe('UNKNOWN_MEMBER_ID');
    };
    await Promise.all(Array.from({ length: 10 }, (_, version) => run(version)));
  });

  test('let a static member restart without a rebalance, unless its topics have changed', async (context) => {
    const { clientOf } = await groupSite(context);
    const before = await clientOf('g', { instanceId: 'a' }).lead();
    const after = clientOf('g', { instanceId: 'a' });
    expect(await after.join()).toMatchObject({ generation: 1, skipsAssignment: true });
    expect((await after.sync()).assignment).toEqual(assignmentOf('t', [0]));
    expect([await before.heartbeat(), await before.commit(1)]).toEqual([
      'FENCED_INSTANCE_ID',
      'FENCED_INSTANCE_ID',
    ]);

    const protocols = [{ name: 'range', metadata: encodeSubscription(['t', 'other']) }];
    expect(await clientOf('g', { instanceId: 'a', protocols }).join()).toMatchObject({ generation: 2 });
    await after.request(LeaveGroup, { members: [{ memberId: '', instanceId: 'a' }] });
    expect((await after.describe()).state).toBe('Empty');
  });

  test('refuse what is wrong or past a limit, and harm no member by it', async (context) => {
    const { clientOf, logged } = await groupSite(context);
    const member = await clientOf().lead();
    const joinError = async (...given) => errorOf(await clientOf(...given).join());
    expect(await joinError('')).toBe('INVALID_GROUP_ID');
    expect(await joinError('x'.repeat(300))).toBe('INVALID_GROUP_ID');
    expect(await joinError('g', { sessionTimeoutMs: 5999 })).toBe('INVALID_SESSION_TIMEOUT');
    expect(await joinError('g', { protocolType: 'connect' })).toBe('INCONSISTENT_GROUP_PROTOCOL');
    expect(await joinError('g', { protocols: [{ name: 'sticky' }] })).toBe('INCONSISTENT_GROUP_PROTOCOL');
    expect(await joinError('g', { protocols: Array(33).fill({ name: 'range' }) })).toBe(
      'GROUP_MAX_SIZE_REACHED',
    );
    expect(logged.join()).toContain('A member may offer 32 assignors');
    expect(await member.commit(1, { metadata: 'x'.repeat(4097) })).toBe('OFFSET_METADATA_TOO_LARGE');
    expect(await member.commit(2 ** 60)).toBe('OFFSET_OUT_OF_RANGE');
    expect(await member.commit(1, { partition: 2 })).toBe('UNKNOWN_TOPIC_OR_PARTITION');
    expect(await member.commit(1, { topic: '..' })).toBe('UNKNOWN_TOPIC_OR_PARTITION');
    expect([await member.heartbeat(), await member.fetch()]).toEqual(['NONE', [-1]]);

    const stranger = Object.assign(clientOf('none'), { generation: 1 });
    expect([await stranger.commit(1, { version: 8 }), await stranger.commit(1)]).toEqual([
      'ILLEGAL_GENERATION',
      'GROUP_ID_NOT_FOUND',
    ]);
    const { coordinators } = await member.request(FindCoordinator, { keyType: 1, keys: ['tx'] });
    expect(coordinators[0].errorMessage).toContain("does not support Kafka's transactions");
  });

  test('merge commits that come together, and keep metadata only with its own commit', async (context) => {
    const { clientOf, registry } = await groupSite(context);
    const clients = Array.from({ length: 40 }, () => clientOf('a/b 😀'));
    await clients[0].commit(0, { metadata: 'first' });
    await Promise.all(clients.map((client) => client.heartbeat()));
    await Promise.all(
      clients.map((client, at) => client.commit(at, { metadata: at % 2 ? `note ${at}` : '' })),
    );
    const [last] = await clients[0].fetch();
    expect(last).toEqual(last[0] % 2 ? [last[0], `note ${last[0]}`] : expect.any(Number));
    expect((await registry.read(paths.offset('a/b 😀', 't', '0-0'))).version).toBeLessThan(clients.length);
    await clients[0].commit(7, { metadata: 'seven' });
    await clients[0].commit(8);
    expect(await clients[0].fetch()).toEqual([8]);
    await clients[0].commit(-2);
    expect(await clients[0].fetch()).toEqual([-1]);
  });

  test('answer with an error, and not with a number, when an offset cannot be read', async (context) => {
    const { clientOf, registry } = await groupSite(context);
    const client = clientOf();
    await client.commit(5);
    await registry.write(paths.offset('g', 't', '0-0'), 'five');
    expect(await client.fetch()).toBe('UNKNOWN_SERVER_ERROR');
    const { topics } = await client.request(OffsetFetch, { topics: [{ name: 't', partitions: [0] }] }, 1);
    expect(errorOf(topics[0].partitions[0])).toBe('UNKNOWN_SERVER_ERROR');
  });

  test('make their members join again when ZooKeeper has lost their nodes', async (context) => {
    const { clientOf, registry } = await groupSite(context);
    const member = await clientOf().lead();
    await removeTree(registry, paths.group('g'));
    expect([await member.commit(1), await member.heartbeat()]).toEqual([
      'UNKNOWN_MEMBER_ID',
      'UNKNOWN_MEMBER_ID',
    ]);
    member.memberId = '';
    await member.lead();
    expect([await member.commit(2), await member.fetch()]).toEqual(['NONE', [2]]);
  });

  test("obey the user's rights, in a ZooKeeper with ACLs", async (context) => {
    const users = { app: { subscribe: ['t'], publish: ['t'], groups: ['g*'] }, root: { admin: true } };
    const zookeeper = { 'zk.zkAuth': `broker:${'x'.repeat(30)}`, 'zk.zkClientAuth': 'client:secret' };
    const site = await securedBroker(context, { users, zookeeper });
    Object.assign(site.settings, { topics: TOPICS, system: { ...site.settings.system, kafkaPort: 0 } });
    await site.restart();
    const logIn = async (user, group) => {
      const member = new RawGroupClient(context, site.broker.kafkaPort, group);
      await member.client.logIn(user, PASSWORD);
      return member;
    };
    const [app, outsider, root] = await Promise.all([
      logIn('app', 'g'),
      logIn('app', 'h'),
      logIn('root', 'h'),
    ]);
    await root.commit(1);
    const refusals = [
      errorOf((await outsider.request(FindCoordinator, { keys: ['h'] })).coordinators[0]),
      ...[await outsider.request(JoinGroup), await outsider.sync(), await outsider.request(LeaveGroup)].map(
        errorOf,
      ),
      ...[
        await outsider.heartbeat(),
        await outsider.commit(2),
        await outsider.fetch(),
        errorOf(await outsider.describe()),
      ],
      ...[await deleteGroup(app), await deleteOffsets(app, 't', 0)],
    ];
    expect(new Set(refusals)).toEqual(new Set(['GROUP_AUTHORIZATION_FAILED']));

    await root.request(OffsetCommit, {
      groupId: 'g',
      topics: [{ name: 'other', partitions: [{ offset: 9 }] }],
    });
    await app.lead();
    expect([await app.commit(3), await app.commit(3, { topic: 'other' })]).toEqual([
      'NONE',
      'TOPIC_AUTHORIZATION_FAILED',
    ]);
    expect(await app.fetch([0], 'other')).toEqual([-1]);
    expect((await app.request(OffsetFetch, { topics: null }, 7)).topics).toMatchObject([{ name: 't' }]);
    expect((await app.request(ListGroups)).groups).toMatchObject([{ groupId: 'g' }]);

    await app.leave();
    const consumer = await createConsumer({
      ...site.optionsOf('app'),
      group: 'g',
      zookeeperAuth: 'client:secret',
    });
    context.onTestFinished(() => consumer.close());
    await consumer.subscribe('t', () => {});
    expect((await app.describe()).state).toBe('Stable');
  });
});

describe.concurrent('a group that native consumers use too', () => {
  test('has members of one kind at a time, and keeps its offsets when it changes sides', async (context) => {
    const { clientOf, producer, subscribe, read } = await groupSite(context, adminSite);
    const send = (from) =>
      producer.sendBatch(
        't',
        numbered(3, (at) => ({ value: from + at, partition: '0-0' })),
      );
    await send(0);
    const { consumer, messages } = await subscribe('t', { group: 'g', consumerId: 'one', from: 'earliest' });
    await until(() => expect(messages).toHaveLength(3));
    const member = clientOf();
    expect(errorOf(await member.join())).toBe('INCONSISTENT_GROUP_PROTOCOL');
    expect(await clientOf().commit(0)).toBe('UNKNOWN_MEMBER_ID');
    expect([await deleteGroup(member), await deleteOffsets(member, 't', 0)]).toEqual([
      'NON_EMPTY_GROUP',
      'NON_EMPTY_GROUP',
    ]);
    expect((await member.request(ListGroups, { states: ['stable'] })).groups).toEqual([
      { groupId: 'g', protocolType: 'consumer', state: 'Stable', type: 'classic' },
    ]);
    expect((await member.describe()).members).toMatchObject([
      { memberId: 'one', assignment: assignmentOf('t', [0, 1]) },
    ]);
    await consumer.close();

    await send(3);
    const kafka = await clientOf().lead();
    expect(await kafka.fetch([0, 1])).toEqual([3, 0]);
    await expect(subscribe('t', { group: 'g' })).rejects.toMatchObject({
      code: 'GROUP_MISMATCH',
      message: /Kafka clients/,
    });
    await kafka.commit(5, { metadata: '[1,1]' });
    await kafka.leave();
    expect(valuesOf(await read('t', 1, { group: 'g' }))).toEqual([5]);
    expect(await kafka.fetch()).toEqual([6]);
  });

  test('lets exactly one side in when both come at once', async (context) => {
    const { clientOf, subscribe } = await groupSite(context, adminSite);
    const race = async (_, at) => {
      const member = clientOf(`g${at}`);
      const native = subscribe('t', { group: `g${at}` }).then(
        () => 'native',
        ({ code }) => code,
      );
      await new Promise((resolve) => setTimeout(resolve, at * at * 5));
      return `${errorOf(await member.join())} ${await native}`;
    };
    for (const outcome of await Promise.all(Array.from({ length: 10 }, race)))
      expect(['NONE GROUP_MISMATCH', 'INCONSISTENT_GROUP_PROTOCOL native']).toContain(outcome);
  });

  test('drops its Kafka members for a consumer of release 0.1.0, which does not look for them', async (context) => {
    const { clientOf, registry } = await groupSite(context);
    const member = await clientOf().lead();
    await registry.create(paths.member('g', 'old'), '{"topics":["t"]}', { ephemeral: true });
    expect([await member.commit(1), await member.heartbeat(), await member.fetch()]).toEqual([
      'UNKNOWN_MEMBER_ID',
      'UNKNOWN_MEMBER_ID',
      [-1],
    ]);
    await until(async () => expect(await registry.read(paths.kafkaMembers('g'))).toBeUndefined());
  });

  test("takes a partition's start for its offset, until that offset is deleted", async (context) => {
    const { clientOf, registry, admin } = await groupSite(context, adminSite);
    await registry.ensure(paths.starts('g'));
    await registry.create(paths.start('g', 't'), '{"at":1,"offsets":{"0":[4,7]}}');
    const member = await clientOf().lead();
    expect(await member.fetch([0, 1])).toEqual([4, 7]);
    expect(await deleteOffsets(member, 't', 0)).toBe('GROUP_SUBSCRIBED_TO_TOPIC');
    await member.leave();
    expect(await deleteOffsets(member, 't', 0)).toBe('NONE');
    expect(await member.fetch([0, 1])).toEqual([-1, 7]);
    await deleteOffsets(member, 't', 1);
    expect((await admin.describeTopic('t')).groups).toEqual([]);
  });

  test('leaves no offset to a topic that is made again', async (context) => {
    const { clientOf, admin } = await groupSite(context, adminSite);
    await admin.createTopic('again');
    const client = clientOf();
    await until(async () => expect(await client.commit(9, { topic: 'again' })).toBe('NONE'));
    let isDeleted = false;
    const deletion = admin.deleteTopic('again', { execute: true }).finally(() => (isDeleted = true));
    while (!isDeleted) await client.commit(9, { topic: 'again' });
    await deletion;
    expect(await client.commit(9, { topic: 'again' })).toBe('UNKNOWN_TOPIC_OR_PARTITION');
    await admin.createTopic('again');
    expect(await client.fetch([0], 'again')).toEqual([-1]);
  });

  test('is open to them again once no replica has a Kafka port', async (context) => {
    const { clientOf, broker, start, subscribe } = await groupSite(context, adminSite);
    await clientOf().lead();
    await broker.close();
    await start({ topics: TOPICS, system: { kafkaPort: undefined } });
    await expect(subscribe('t', { group: 'g' })).resolves.toBeDefined();
  });
});

describe.concurrent("a Kafka group in metaq's own tools", () => {
  test('shows its members, owners and lag, and can be reset and deleted once they have left', async (context) => {
    const { clientOf, admin, producer, zookeeper } = await groupSite(context, adminSite);
    await producer.sendBatch(
      't',
      numbered(8, (at) => ({ partition: `0-${at % 2}` })),
    );
    const member = await clientOf().lead(assignmentOf('t', [0, 1]));
    const owner = member.memberId;
    expect(await admin.groups()).toMatchObject([{ group: 'g', protocol: 'kafka', memberCount: 1, lag: 8 }]);
    await member.commit(3);
    expect(await admin.describeGroup('g')).toMatchObject({
      members: [{ consumerId: owner, topics: ['t'] }],
      partitions: [
        { owner, offset: 3, lag: 1 },
        { owner, offset: null, lag: 4 },
      ],
    });
    expect((await runCommand(['groups', '-z', zookeeper])).stdout).toMatch(/^g +kafka +1 +1 +5 /m);
    const { stdout } = await runCommand(['groups', 'describe', 'g', '-z', zookeeper]);
    expect(stdout).toMatch(/PARTITION +IN KAFKA +OFFSET.*\nt +0-0 +0 +3 .*\nt +0-1 +1 +- /);
    const execute = true;
    const changes = [
      admin.resetGroup('g', { to: 0, topic: 'other', execute }),
      admin.deleteGroup('g', { execute }),
      admin.deleteTopic('t', { execute }),
    ];
    for (const { reason } of await Promise.allSettled(changes))
      expect(reason).toMatchObject({ code: 'GROUP_ACTIVE' });

    await member.leave();
    await admin.resetGroup('g', { to: 'latest', execute });
    expect(await member.fetch([0, 1])).toEqual([4, 4]);
    await admin.deleteGroup('g', { execute });
    expect(await member.fetch([0, 1])).toEqual([-1, -1]);
    expect((await member.request(DescribeGroups, { groupIds: ['g'] })).groups[0].state).toBe('Dead');
    await member.lead();
  });

  test('holds up a drain until it has read the broker to its end and left', async (context) => {
    const { clientOf, admin, producer, start } = await groupSite(context, adminSite);
    await start({ topics: TOPICS, system: { brokerId: 1 } });
    await producer.sendBatch(
      't',
      numbered(3, () => ({ partition: '0-0' })),
    );
    const member = await clientOf().lead();
    await member.commit(1);
    const drain = () => admin.drainBroker(0, { wait: false });
    await until(async () =>
      expect((await drain()).waitingFor).toEqual(['Topic "t": Group "g" is 2 behind.']),
    );
    expect([await member.commit(3), await member.leave()]).toEqual(['NONE', 'NONE']);
    await until(async () => expect(await drain()).toMatchObject({ state: 'drained', waitingFor: [] }));
  });

  test('appears over HTTP and in the metrics', async (context) => {
    const site = await httpBroker({ topics: TOPICS, system: { kafkaPort: 0 } });
    context.onTestFinished(() => site.close());
    const { memberId } = await new RawGroupClient(context, site.broker.kafkaPort).lead();
    expect((await site.call('GET', '/v1/groups/g')).body).toMatchObject({
      protocol: 'kafka',
      partitions: [{ owner: memberId }, { owner: null }],
    });
    await until(async () =>
      expect(await (await fetch(`http://127.0.0.1:${site.broker.httpPort}/metrics`)).text()).toMatch(
        /^metaq_group_members\{.*group="g".* 1$/m,
      ),
    );
  });
});
