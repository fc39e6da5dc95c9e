import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { moveClock } from '../../support/clock.ts';
import type { Random } from '../../support/random.ts';
import { snapshotFolder } from '../../support/snapshots.ts';
import type { WiredReplica } from '../../support/wired-cluster.ts';
import { cut, type Fault, freeze, type Heal } from '../fault.ts';
import { start } from '../operator.ts';
import type { World } from '../world.ts';

const DAY_MS = 86_400_000;

export const killReplica = onReplica(6, 'kill', async (replica, world) => {
  await replica.end('kill');
  return () => start(world, replica);
});

export const stopReplica = onReplica(2, 'stop', async (replica, world) => {
  await replica.end('stop');
  return () => start(world, replica);
});

export const freezeReplica = onReplica(4, 'freeze', (replica) => freeze(replica.process.pid));

export const isolateReplica = onReplica(3, 'isolate', (replica, _, random) =>
  cut([...replica.clientLinks, ...replica.zooKeeperLinks, ...replica.linksWith(...replica.peers)], random),
);

/** A leader keeps its clients while the others replace it. */
export const strandReplica = onReplica(4, 'leave with only its clients:', (replica, _, random) =>
  cut([...replica.zooKeeperLinks, ...replica.linksWith(...replica.peers)], random),
);

export const cutFromPeers = onReplica(2, 'cut from its peers:', (replica, _, random) =>
  cut(replica.linksWith(...replica.peers), random),
);

export const cutFromOnePeer = onReplica(2, 'cut from one peer:', (replica, _, random) =>
  cut(replica.linksWith(random.pick(replica.peers)), random),
);

export const cutFromZooKeeper = onReplica(2, 'cut from ZooKeeper:', (replica, _, random) =>
  cut(replica.zooKeeperLinks, random),
);

export const cutFromClients = onReplica(1, 'cut from its clients:', (replica, _, random) =>
  cut(replica.clientLinks, random),
);

/** One disk of a set at a time: the next may go once this one has been copied. */
export const wipeReplica: Fault = {
  weight: 1,
  async aim(world, random) {
    const replica = await choose(world, random);
    return {
      what: `wipe ${replica.name}`,
      takes: [replica, `the disks of broker ${replica.brokerId}`],
      async begin() {
        await replica.end('kill');
        await replica.wipe();
        return () => start(world, replica).then(() => replica.process.inSync());
      },
    };
  },
};

/** A snapshot is taken of a running replica, and a few seconds later the replica is put back to it. */
export const restoreReplica: Fault = {
  weight: 2,
  async aim(world, random) {
    const replica = await choose(world, random);
    return {
      what: `restore ${replica.name} to now`,
      takes: [replica, `the disks of broker ${replica.brokerId}`],
      async begin() {
        const copy = join(world.folder, `snapshot-${replica.name}`);
        const restore = await snapshotFolder(replica.process, copy);
        return async () => {
          await replica.end('kill');
          await restore();
          await rm(copy, { recursive: true });
          await start(world, replica);
          await replica.process.inSync();
        };
      },
    };
  },
};

/** One replica's disk, or else those of its whole set. Its replicas can be killed and cut off meanwhile. */
export const fillDisk: Fault = {
  weight: 3,
  async aim(world, random) {
    const replica = await choose(world, random);
    if (!world.disks.has(replica.name)) return undefined;
    const names = (random.chance(0.3) ? world.wired.setOf(replica.brokerId) : [replica]).map(
      ({ name }) => name,
    );
    return {
      what: `fill the disk of ${names.join(' and ')}`,
      takes: [`the disks of broker ${replica.brokerId}`],
      async begin() {
        const frees = await Promise.all(names.map((name) => world.disks.fill(name)));
        return () => Promise.all(frees.map((free) => free()));
      },
    };
  },
};

/** The replica can be restarted or elected meanwhile. */
export const jumpClock: Fault = {
  weight: 3,
  async aim(world, random) {
    const { name, process } = await choose(world, random);
    const days = random.pick([-8, -1, 1, 8]);
    return {
      what: `move the clock of ${name} by ${days} days`,
      takes: [`the clock of ${name}`],
      begin() {
        moveClock(process, days * DAY_MS);
        return () => moveClock(process, 0);
      },
    };
  },
};

export const killSet: Fault = {
  weight: 1,
  aim(world, random) {
    const { brokerId } = random.pick(running(world));
    const set = world.wired.setOf(brokerId);
    if (!set.every(({ isMeantToRun }) => isMeantToRun)) return undefined;
    return {
      what: `kill every replica of broker ${brokerId}`,
      takes: set,
      async begin() {
        await Promise.all(set.map((replica) => replica.end('kill')));
        return () => Promise.all(set.map((replica) => start(world, replica)));
      },
    };
  },
};

function onReplica(
  weight: number,
  verb: string,
  begin: (replica: WiredReplica, world: World, random: Random) => Heal | Promise<Heal>,
): Fault {
  return {
    weight,
    async aim(world, random) {
      const replica = await choose(world, random);
      return {
        what: `${verb} ${replica.name}`,
        takes: [replica],
        begin: () => begin(replica, world, random),
      };
    },
  };
}

function running(world: World) {
  return world.wired.replicas.filter(({ isMeantToRun }) => isMeantToRun);
}

/** Mostly a leader or the group coordinator. Otherwise any replica, without waiting, so that some faults land inside a failover. */
async function choose(world: World, random: Random) {
  const any = random.pick(running(world));
  if (random.chance(0.2)) return running(world).find(({ name }) => name === world.coordinators.at(-1)) ?? any;
  if (random.chance(0.5)) return any;
  const leader = await world.wired.leader(any.brokerId).catch(() => any);
  return leader.isMeantToRun ? leader : any;
}
