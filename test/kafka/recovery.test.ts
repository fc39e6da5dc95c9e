/** Kafka's clients in a cluster whose brokers fail, are removed or restored, or are not all alike. */
import { cp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { createAdmin } from '@metaq/admin';
import { loadConfig } from '@metaq/broker';
import { OFFSETS_PER_LOSS } from '@metaq/common/protocol';
import { codecs, paths, updateNode } from '@metaq/common/zookeeper';
import { describe, expect, test } from 'vitest';
import { FindCoordinator } from '../../packages/broker/src/protocols/kafka/apis/groups/find-coordinator.ts';
import { Metadata } from '../../packages/broker/src/protocols/kafka/apis/metadata.ts';
import { brokerSite } from '../support/embedded-broker.ts';
import { replicaSet } from '../support/embedded-set.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { kafkaBatch, openPartition, partitionOn } from '../support/kafka-data.ts';
import { errorOf, RawGroupClient } from '../support/kafka-groups.ts';
import { createKafkaTopic, leadersOf, topicMetadata } from '../support/kafka-topics.ts';
import { QUIET } from '../support/quiet.ts';
import { openRegistry, until } from '../support/registry.ts';
import { freshRoot } from '../support/zookeeper.ts';

const clientOf = (context, { broker }) => kafkaClient(context, broker.kafkaPort);

describe.concurrent('a Kafka producer', () => {
  test("does not overtake its first batch, which is still on its way to the partition's former leader", async (context) => {
    const partition = await openPartition(context, (await replicaSet(context, 2)).replicas[0]);
    const send = (id, sequence) => partition.produce(kafkaBatch([`${id}:${sequence}`], { id, sequence }));
    expect(await Promise.all([send(7, 1), send(7, 2)])).toEqual([
      'NOT_ENOUGH_REPLICAS',
      'OUT_OF_ORDER_SEQUENCE_NUMBER',
    ]);
    await until(async () => expect(await send(7, 0)).toBe(0));
    expect(await Promise.all([send(7, 1), send(7, 2)])).toEqual([1, 2]);
    // A producer that the partition has forgotten has no earlier batch, and sends the same one again.
    expect([await send(8, 50), await send(8, 50)]).toEqual(['NOT_ENOUGH_REPLICAS', 3]);
  });

  test('is refused, as is a deletion of records, while a replica that last ran 0.1.0 is down', async (context) => {
    const { replicas, zookeeper } = await replicaSet(context, 2, { system: { minInSync: 1 } });
    const partition = await openPartition(context, replicas[0]);
    expect(await partition.produce(kafkaBatch(['a']))).toBe(0);
    await replicas[1].broker.close();
    const registry = await openRegistry(context, { zookeeper });
    await updateNode(registry, paths.replicaSet(0), codecs.replicaSet, (set) => ({
      ...set,
      members: { ...set.members, 1: { ...set.members[1], followsNumbering: undefined } },
    }));
    await until(async () => expect(await partition.produce(kafkaBatch(['b']))).toBe('INVALID_RECORD'));
    expect(await partition.deleteBefore(1)).toBe('UNSUPPORTED_VERSION');
  });
});

test.concurrent.for(['fixed', 'elastic'])(
  "a Kafka consumer skips nothing in the partition that replaces a removed broker's (%s)",
  async (kind, context) => {
    const site = await brokerSite(context);
    const topics = kind === 'fixed' ? { other: {} } : { t: {} };
    const first = await site.start({ topics });
    const second = await site.start({ topics, system: { brokerId: 1 } });
    const client = clientOf(context, first);
    if (kind === 'fixed') await createKafkaTopic(client, 't', { partitionCount: 2 });
    const lost = partitionOn(clientOf(context, second), 't', 1);
    await until(async () => expect(await lost.produce(kafkaBatch(['a', 'b']))).toBe(0));
    const group = new RawGroupClient(context, first.broker.kafkaPort);
    expect(await group.commit(2, { partition: 1 })).toBe('NONE');

    await second.broker.close();
    await using admin = await createAdmin({ zookeeper: site.zookeeper, logger: QUIET });
    await admin.removeBroker(1, { execute: true, acceptDataLoss: true });
    await until(async () => expect(await leadersOf(client, 't')).toEqual([0, 0]));
    const replacement = partitionOn(client, 't', 1);
    expect(await replacement.fetch(2)).toMatchObject({ error: undefined, values: [] });
    expect(await replacement.produce(kafkaBatch(['c', 'd', 'e']))).toBe(OFFSETS_PER_LOSS);
    expect((await replacement.fetch(2)).values).toEqual(['c', 'd', 'e']);
    expect((await admin.describeTopic('t')).messages).toBe(3);
    expect(await group.fetch([0, 1])).toEqual([-1, 2]);
    await group.commit(-1, { partition: 1 });
    expect(await group.fetch([0, 1])).toEqual([-1, -1]);

    // The next loss on the broker does not use those offsets again.
    const registry = await openRegistry(context, { zookeeper: site.zookeeper });
    expect(JSON.parse((await registry.read(paths.replicaSet(0))).data).losses).toBe(1);
  },
);

describe.concurrent('a fixed topic', () => {
  test('stays fixed when ZooKeeper is lost, and a broker without a partition of it comes back first', async (context) => {
    const site = await brokerSite(context);
    const holder = await site.start();
    const other = await site.start({ system: { brokerId: 1 } });
    const { topicId } = await createKafkaTopic(clientOf(context, other), 't', { partitionCount: 1 });
    for (const { broker } of [holder, other]) await broker.close();

    const zookeeper = { 'zk.zkConnect': freshRoot() };
    const adopt = (brokerId) =>
      site.start({ system: { brokerId }, zookeeper, topics: { t: {} } }, { adoptRegistry: true });
    const client = clientOf(context, await adopt(1));
    await adopt(0);
    expect(await topicMetadata(client, 't')).toMatchObject({ topicId, partitions: [{ leaderId: 0 }] });
  });

  test('gets no partition on a broker whose server.ini refuses its messages', async (context) => {
    const site = await brokerSite(context);
    const client = clientOf(context, await site.start());
    const settings = {
      system: { brokerId: 1, serverPort: 0, kafkaPort: 0, dataPath: site.dataPath, acceptPublish: false },
      zookeeper: { 'zk.zkConnect': site.zookeeper },
      topics: { 'open*': { acceptPublish: true } },
    };
    const { broker } = await site.start(settings, { readConfig: () => loadConfig(settings) });
    const leadersOfNew = async (name, partitionCount = -1) => {
      await createKafkaTopic(client, name, { partitionCount });
      return leadersOf(client, name);
    };
    expect([await leadersOfNew('a', 2), await leadersOfNew('b')]).toEqual([[0, 0], [0]]);
    expect(await leadersOfNew('open')).toEqual([0, 1]);
    settings.system.acceptPublish = true;
    await broker.reloader.reload();
    expect(await leadersOfNew('c', 2)).toEqual([0, 1]);
  });
});

describe.concurrent('a Kafka group', () => {
  test('reads from the start of a partition that a new broker has added, whatever its auto.offset.reset', async (context) => {
    const site = await brokerSite(context);
    const topics = { t: { numPartitions: 2 } };
    const { broker } = await site.start({ topics });
    await using admin = await createAdmin({ zookeeper: site.zookeeper, logger: QUIET });
    await admin.resetGroup('reset', { topic: 't', partition: '0-0', to: 'earliest', execute: true });
    const members = await Promise.all(
      ['g', 'reset'].map((group) => new RawGroupClient(context, broker.kafkaPort, group).lead()),
    );
    for (const member of members) expect(await member.commit(5)).toBe('NONE');
    await site.start({ topics, system: { brokerId: 1 } });
    for (const member of members) expect(await member.fetch([0, 1, 2, 3])).toEqual([5, -1, 0, 0]);
    await members[0].commit(-1, { partition: 2 });
    expect(await members[0].fetch([0, 1, 2, 3])).toEqual([5, -1, -1, 0]);
  });

  test('whose offset was set past the end causes no gap after a crash, unless a member committed it', async (context) => {
    const site = await brokerSite(context);
    const topics = { t: { numPartitions: 2 } };
    const { broker } = await site.start({ topics });
    expect(await new RawGroupClient(context, broker.kafkaPort, 'copied').commit(500)).toBe('NONE');
    const member = await new RawGroupClient(context, broker.kafkaPort).lead();
    expect(await member.commit(500, { partition: 1 })).toBe('NONE');

    // A copy of a running broker's folder is what a crash leaves, once ZooKeeper has no later count.
    const [folder, copy] = ['broker-0', 'copy'].map((name) => join(site.dataPath, name));
    const registry = await openRegistry(context, { zookeeper: site.zookeeper });
    const counter = await registry.read(paths.counter(0, 0));
    await cp(folder, copy, { recursive: true });
    await broker.close();
    await rm(folder, { recursive: true });
    await cp(copy, folder, { recursive: true });
    await registry.write(paths.counter(0, 0), counter.data);

    const client = clientOf(context, await site.start({ topics }));
    await until(async () => expect(await partitionOn(client, 't', 1).ready()).toBeGreaterThan(500));
    expect(await partitionOn(client).ready()).toBe(0);
  });

  test('goes back to its offsets in a snapshot of ZooKeeper, and its members join again', async (context) => {
    const set = await replicaSet(context, 1);
    await set.topicAt(0);
    const staticMember = () =>
      new RawGroupClient(context, set.replicas[0].broker.kafkaPort, 'g', { instanceId: 'i' });
    await (await staticMember().lead()).commit(10);
    const restore = await set.snapshotRegistry();
    const restarted = await staticMember().lead();
    expect(await restarted.commit(20)).toBe('NONE');
    await set.stop(0);
    restore();
    restarted.connect((await set.start(0)).broker.kafkaPort);

    // The snapshot has the member's former id, and a client that is told that it is fenced ends for good.
    expect(await restarted.heartbeat()).toBe('UNKNOWN_MEMBER_ID');
    expect(await restarted.commit(21)).toBe('UNKNOWN_MEMBER_ID');
    restarted.memberId = '';
    expect(await (await restarted.lead()).fetch()).toEqual([10]);
  });
});

describe.concurrent('a replica that Kafka clients cannot reach', () => {
  test('is not listed once it has stopped, although minInSync keeps it in the in-sync set', async (context) => {
    const set = await replicaSet(context, 2, { system: { minInSync: 2 } });
    const client = clientOf(context, set.replicas[0]);
    const nodes = async () =>
      (await client.request(Metadata, { topics: [] })).brokers.map(({ nodeId }) => nodeId);
    expect(await nodes()).toEqual([0, 1_000_000]);
    await set.stop(1);
    await until(async () => expect(await nodes()).toEqual([0]));
    expect((await set.standing()).inSync).toEqual([0, 1]);
  });

  test('hands its partitions to the follower that they keep asking', async (context) => {
    const set = await replicaSet(context, 2);
    const client = clientOf(context, set.replicas[1]);
    await createKafkaTopic(client, 't');
    // A client whose connections to the leader time out asks less often than one of ours would connect.
    expect(await leadersOf(client, 't')).toEqual([0]);
    await setTimeout(6500);
    await leadersOf(client, 't');
    await until(async () => expect((await set.standing()).leader).toBe(1));
  });

  test('hands the groups to the replica that they keep asking, with no rebalance', async (context) => {
    const { replicas, topicAt } = await replicaSet(context, 2);
    await topicAt(0);
    const member = await new RawGroupClient(context, replicas[0].broker.kafkaPort).lead();
    member.connect(replicas[1].broker.kafkaPort);
    await until(async () => {
      const found = await member.client.request(FindCoordinator, { key: 'g' }, 3);
      expect([errorOf(found), found.nodeId]).toEqual(['NONE', 1_000_000]);
    });
    expect([await member.heartbeat(), await member.commit(1)]).toEqual(['NONE', 'NONE']);
    expect(await new RawGroupClient(context, replicas[0].broker.kafkaPort).commit(2)).toBe('NOT_COORDINATOR');
  });
});
