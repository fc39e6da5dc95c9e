import { randomBytes } from 'node:crypto';
import { paths } from '@metaq/common/zookeeper';
import { describe, expect, test } from 'vitest';
import { ListGroups } from '../../packages/broker/src/protocols/kafka/apis/groups/administration.ts';
import { FindCoordinator } from '../../packages/broker/src/protocols/kafka/apis/groups/find-coordinator.ts';
import { ownCluster } from '../support/consumers.ts';
import { brokerSite } from '../support/embedded-broker.ts';
import { errorOf, RawGroupClient } from '../support/kafka-groups.ts';
import { openRegistry, until } from '../support/registry.ts';
import { freshRoot, proxyZooKeeper } from '../support/zookeeper.ts';

const topics = { t: {} };
const findFrom = (client) => client.request(FindCoordinator, { key: 'g' }, 3);

/** Starts the broker that coordinates, with a link to ZooKeeper that the test can break. */
async function coordinatorSite(context) {
  const site = await brokerSite(context);
  const { proxy, zookeeper } = await proxyZooKeeper(site.zookeeper);
  context.onTestFinished(() => proxy.close());
  const { broker } = await site.start({ topics, zookeeper: { 'zk.zkConnect': zookeeper } });
  const startSecond = async () => (await site.start({ topics, system: { brokerId: 1 } })).broker;
  return { proxy, broker, startSecond, registry: await openRegistry(context, { zookeeper: site.zookeeper }) };
}

/** Sends heartbeats to `port` until it has taken the group over. Any answer on the way but "look again" is a rebalance. */
async function moveTo(member: RawGroupClient, port: number) {
  member.connect(port);
  let answer: string;
  await until(async () => {
    answer = await member.heartbeat();
    expect(answer).not.toBe('NOT_COORDINATOR');
  });
  expect(answer).toBe('NONE');
}

describe.concurrent('the group coordinator', () => {
  test('that is cut off commits nothing more, and the next goes on in the same generation', async (context) => {
    const { proxy, broker, startSecond } = await coordinatorSite(context);
    const second = await startSecond();
    const member = await new RawGroupClient(context, broker.kafkaPort).lead();
    await member.commit(10);
    const elsewhere = new RawGroupClient(context, second.kafkaPort);
    expect([await elsewhere.fetch(), await elsewhere.commit(1)]).toEqual([
      'NOT_COORDINATOR',
      'NOT_COORDINATOR',
    ]);
    expect(await elsewhere.request(ListGroups)).toMatchObject({ errorCode: 0, groups: [] });

    proxy.blackHole();
    const reader = new RawGroupClient(context, broker.kafkaPort);
    expect(await Promise.all([member.commit(11), reader.fetch()])).toEqual([
      'NOT_COORDINATOR',
      'NOT_COORDINATOR',
    ]);
    expect(await member.heartbeat()).toBe('NOT_COORDINATOR');
    await moveTo(member, second.kafkaPort);
    expect(await member.commit(20)).toBe('NONE');

    proxy.heal();
    await until(async () =>
      expect(await findFrom(reader)).toMatchObject({ nodeId: 1, port: second.kafkaPort }),
    );
    expect([await member.fetch(), await member.heartbeat()]).toEqual([[20], 'NONE']);
  });

  test("is fenced by a node's version, even while its session lasts", async (context) => {
    const { broker, registry } = await coordinatorSite(context);
    const member = await new RawGroupClient(context, broker.kafkaPort).lead();
    await member.commit(10);
    await registry.write(paths.coordinatorFence, '');
    expect(await member.commit(11)).toBe('NOT_COORDINATOR');
    await moveTo(member, broker.kafkaPort);
    expect(await member.fetch()).toEqual([10]);
  });

  test('answers nothing while ZooKeeper is down, and keeps its groups for when it is back', async (context) => {
    const { proxy, broker } = await coordinatorSite(context);
    const member = await new RawGroupClient(context, broker.kafkaPort).lead();
    await member.commit(10);
    proxy.refuse();
    expect(await member.fetch()).toBe('NOT_COORDINATOR');
    expect([await findFrom(member), await member.request(ListGroups)].map(errorOf)).toEqual([
      'COORDINATOR_NOT_AVAILABLE',
      'COORDINATOR_NOT_AVAILABLE',
    ]);
    proxy.heal();
    await moveTo(member, broker.kafkaPort);
    expect(await member.fetch()).toEqual([10]);
  });

  test('stores a generation whose reply from ZooKeeper was lost', async (context) => {
    const { proxy, broker, registry } = await coordinatorSite(context);
    const member = new RawGroupClient(context, broker.kafkaPort);
    await member.join();
    const assignment = randomBytes(50_000);
    // The link breaks in the middle of the write, and a second time just after the repeated write.
    void proxy.cutAfter('requests', 20_000).then(() => proxy.cutAfter('requests', 67_500));
    const synced = await member.sync([{ memberId: member.memberId, assignment }]);
    expect(synced.assignment).toEqual(assignment);
    expect(await registry.children(paths.kafkaMembers('g'))).toHaveLength(1);
  });

  test("hands over a group that is larger than ZooKeeper's limit on a node, and expires a member that died meanwhile", async (context) => {
    const { broker, startSecond, registry } = await coordinatorSite(context);
    const second = await startSecond();
    const protocols = [{ name: 'stream', metadata: randomBytes(1_200_000) }];
    const assignment = randomBytes(1_200_000);
    const large = await new RawGroupClient(context, broker.kafkaPort, 'g', { protocols }).lead(assignment);
    await new RawGroupClient(context, broker.kafkaPort, 'dead', { sessionTimeoutMs: 6000 }).lead();
    await broker.close();

    await moveTo(large, second.kafkaPort);
    expect((await large.sync()).assignment.equals(assignment)).toBe(true);
    expect((await large.describe()).members[0].metadata.equals(protocols[0].metadata)).toBe(true);
    await large.leave();
    expect(await registry.read(paths.kafkaMembers('g'))).toBeUndefined();
    await until(async () => expect(await registry.read(paths.kafkaMembers('dead'))).toBeUndefined());
  });

  test('that is frozen or killed causes no rebalance', async (context) => {
    const cluster = await ownCluster(context, { zookeeper: freshRoot(), brokers: 2, settings: { topics } });
    const member = new RawGroupClient(context, cluster.brokers[0].kafkaPort);
    const { nodeId } = await findFrom(member);
    const [first, second] = [cluster.brokers[nodeId], cluster.brokers[1 - nodeId]];
    member.connect(first.kafkaPort);
    await member.lead();

    process.kill(first.pid, 'SIGSTOP');
    const lateCommit = member.commit(11);
    try {
      await moveTo(member, second.kafkaPort);
      expect(await member.commit(20)).toBe('NONE');
    } finally {
      process.kill(first.pid, 'SIGCONT');
    }
    expect(await lateCommit).toBe('NOT_COORDINATOR');

    await second.kill();
    await moveTo(member, first.kafkaPort);
    expect([member.generation, await member.fetch()]).toEqual([1, [20]]);
  });
});
