import { readFile, stat, truncate, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { Broker, loadConfig } from '@metaq/broker';
import { codecs, paths, readNode } from '@metaq/common/zookeeper';
import { describe, expect, test } from 'vitest';
import { batchOf, valuesIn } from '../support/batches.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { Random } from '../support/random.ts';
import { until } from '../support/registry.ts';
import { replicaScene, SESSION_MS, segmentsOf, untilIdentical } from '../support/replica-scene.ts';
import { steadyLoad } from '../support/steady-load.ts';
import { TestDisk } from '../support/test-disk.ts';
import type { WiredReplica } from '../support/wired-cluster.ts';
import { freshRoot } from '../support/zookeeper.ts';

const foldersOf = (replicas: WiredReplica[]) => replicas.map(({ process }) => process.dataFolder);

async function flipBit({ process }: WiredReplica) {
  const [path] = await segmentsOf(process.dataFolder);
  const bytes = await readFile(path);
  bytes[bytes.length >> 1] ^= 1;
  await writeFile(path, bytes, { flag: 'r+' });
}

async function halveFiles({ process }: WiredReplica) {
  for (const path of await segmentsOf(process.dataFolder)) await truncate(path, (await stat(path)).size >> 1);
}

describe.concurrent("a replica set's disks", { timeout: 120_000 }, () => {
  test('nothing is lost when every replica is killed at once', async (context) => {
    const { set, flows, verify } = await replicaScene(context, 3);
    await flows();
    await Promise.all(set.map((replica) => replica.end('kill')));
    await Promise.all(set.map((replica) => replica.start()));
    await flows();
    await verify();
  });

  test('nothing is lost when the power fails for all, and the leader returns last', async (context) => {
    const random = new Random(4);
    const zookeeper = freshRoot();
    let disks = [0, 1, 2].map(() => new TestDisk(random));
    const brokers: Broker[] = [];
    context.onTestFinished(() => Promise.all(brokers.map((broker) => broker.close())));
    const start = async (replicaId: number) => {
      const config = await loadConfig({
        system: { brokerId: 0, replicaId, replicas: 3, numPartitions: 2, serverPort: 0, dataPath: '/data' },
        zookeeper: { 'zk.zkConnect': zookeeper, 'zk.zkSessionTimeoutMs': SESSION_MS },
        topics: { '*': {} },
      });
      const logger = { debug() {}, info() {}, warn() {}, error() {} };
      // The broker that lost its power may be holding on to its port.
      brokers[replicaId] = await until(() =>
        Broker.start(config, { httpPort: 0, logger, disk: disks[replicaId] }),
      );
    };
    for (const replicaId of disks.keys()) await start(replicaId);
    const { flows, verify, registry } = await steadyLoad(context, zookeeper);

    for (let cuts = 0; cuts < 3; cuts++) {
      await until(() => expect(brokers.map((broker) => broker.readiness().ready)).not.toContain(false));
      await flows();
      const leaderId = (await readNode(registry, paths.broker(0), codecs.broker)).value.replicaId;
      // Followers are slow to sync, so an acknowledgement that did not wait for them would be lost.
      const before = disks;
      let changesLeft = random.int(20, 60);
      for (const [replicaId, disk] of before.entries()) {
        disk.onChange = (kind) => {
          if (--changesLeft === 0) disks = before.map((each) => each.cutPower());
          return kind === 'sync' && replicaId !== leaderId ? sleep(30) : undefined;
        };
      }
      await until(() => expect(disks).not.toBe(before));
      // On a dead disk, a stop gets as far as closing the port.
      for (const broker of brokers) void broker.close();
      for (const replicaId of disks.keys()) if (replicaId !== leaderId) await start(replicaId);
      await flows();
      await start(leaderId);
    }
    await verify();
  });

  test.for([
    ['a flipped bit', flipBit],
    ['truncated files', halveFiles],
    ['a wiped disk', (replica) => replica.wipe()],
  ])('a leader with %s returns first, and is repaired', async ([, damage], context) => {
    const { wired, set, flows, rest, verify, allInSync } = await replicaScene(context, 3);
    await flows();
    await rest();
    await untilIdentical(...foldersOf(set));
    const victim = await wired.leader();
    await Promise.all(set.map((replica) => replica.end('kill')));
    await damage(victim);

    await victim.start();
    // Longer than it waits for the others, unless it knows that it must.
    await sleep(1.5 * SESSION_MS);
    await Promise.all(victim.peers.map((replica) => replica.start()));
    await allInSync();
    await flows();
    await verify();
    await untilIdentical(...foldersOf(set));
  });

  test('a new replica and a wiped one copy everything while the set serves', async (context) => {
    const { wired, set, flows, verify } = await replicaScene(context, 2, {
      system: { maxSegmentSize: 16_384 },
    });
    await flows();
    const added = await wired.cluster.addReplica(0);
    await flows();
    await set[1].end('kill');
    await set[1].wipe();
    await set[1].start();
    await set[1].process.inSync();
    await flows();

    await set[0].end('kill');
    await set[0].wipe();
    await flows();
    await verify();
    await untilIdentical(added.dataFolder, set[1].process.dataFolder);
  });

  test("after ZooKeeper's data is lost, a stale replica is refused until the former leader has started", async (context) => {
    const site = await brokerSite(context);
    const other = await site.start({ system: { brokerId: 1 } });
    const leader = await site.start();
    const stale = await site.start({ system: { replicaId: 1 } });
    await until(() => expect(stale.broker.readiness().ready).toBe(true));
    const topic = await topicOn(await leader.connect());
    await topic.produce(batchOf(['on both']));
    await stale.broker.close();
    await topic.produce(batchOf(['on the leader'], { sequence: 1 }));
    await Promise.all([leader.broker.close(), other.broker.close()]);

    const zookeeper = { 'zk.zkConnect': freshRoot() };
    const startStale = () => site.start({ system: { replicaId: 1 }, zookeeper });
    await expect(startStale()).rejects.toThrow(/knows no cluster.*former leader first/);
    await site.start({ system: { brokerId: 1 }, zookeeper }, { adoptRegistry: true });
    await expect(startStale()).rejects.toThrow(/knows no broker 0.*--adopt-registry.*former leader first/);
    const adopter = await site.start({ zookeeper }, { adoptRegistry: true });
    const follower = await startStale();
    await until(() => expect(follower.broker.readiness().ready).toBe(true));

    await adopter.broker.close();
    await until(async () => {
      const { body } = await (await topicOn(await follower.connect())).fetch([0]);
      expect([...valuesIn(body).values()]).toEqual(['on both', 'on the leader']);
    });
  });

  test('when a stale replica has adopted the registry, the former leader keeps what only it has', async (context) => {
    const site = await brokerSite(context);
    const produce = async ({ connect }, value, fields) =>
      (await until(async () => topicOn(await connect()))).produce(batchOf([value], fields));
    const leader = await site.start();
    const stale = await site.start({ system: { replicaId: 1 } });
    await until(() => expect(stale.broker.readiness().ready).toBe(true));
    await produce(leader, 'on both');
    await stale.broker.close();
    await leader.broker.close();
    // In the epoch that the stale replica would take next.
    const again = await site.start({ zookeeper: { 'zk.zkSessionTimeoutMs': 1000 } });
    await until(async () => expect(await produce(again, 'on the leader', { sequence: 1 })).toBe(1));
    const produceLate = async ({ connect }) =>
      (await topicOn(await connect(), 'late')).produce(batchOf(['late']));
    await produceLate(again);
    await again.broker.close();

    const zookeeper = { 'zk.zkConnect': freshRoot() };
    const adopter = await site.start({ system: { replicaId: 1 }, zookeeper }, { adoptRegistry: true });
    expect(await produce(adopter, 'at the same offset', { producerId: 2 })).toBe(1);
    // It lacks this topic, and makes it anew under another id.
    await produceLate(adopter);
    for (const options of [{}, { acceptDataLoss: true }]) {
      const { broker } = await site.start({ zookeeper }, options);
      await until(() =>
        expect(broker.readiness().reason).toMatch(
          /holds messages that its leader lacks, as from offset .* empty folder/,
        ),
      );
      await broker.close();
    }

    await adopter.broker.close();
    const keeper = await site.start({ zookeeper }, { acceptDataLoss: true });
    const follower = await site.start({ system: { replicaId: 1 }, zookeeper });
    await until(() => expect(follower.broker.readiness().ready).toBe(true));
    await keeper.broker.close();
    await until(async () => {
      const { body } = await (await topicOn(await follower.connect())).fetch([0]);
      expect([...valuesIn(body).values()]).toEqual(['on both', 'on the leader']);
    });
  });

  test('the background scan finds damage that no reader has met, and has it repaired', async (context) => {
    const { set, flows, rest } = await replicaScene(context, 2);
    await flows();
    await rest();
    await untilIdentical(...foldersOf(set));
    await flipBit(set[1]);
    await until(() => expect(set[1].process.log).toContain('Repaired messages from another replica'));
    await untilIdentical(...foldersOf(set));
  });
});
