import type { Random } from '../../support/random.ts';
import type { WiredReplica } from '../../support/wired-cluster.ts';
import { cut, type Fault, freeze, type Heal } from '../fault.ts';
import type { World } from '../world.ts';

const MAX_STARTS = 5;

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
  cut([replica.clientLink, ...replica.zooKeeperLinks, ...replica.linksWith(...replica.peers)], random),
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
  cut([replica.clientLink], random),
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

/** Mostly a leader. Otherwise any replica, without waiting, so that some faults land inside a failover. */
async function choose(world: World, random: Random) {
  const any = random.pick(running(world));
  if (random.chance(0.5)) return any;
  const leader = await world.wired.leader(any.brokerId).catch(() => any);
  return leader.isMeantToRun ? leader : any;
}

/** As a supervisor would: a start may fail while ZooKeeper is away. Any other refusal fails the run. */
async function start(world: World, replica: WiredReplica) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await replica.start();
    } catch (error) {
      if (attempt === MAX_STARTS || !/ZooKeeper/.test(error.message)) throw error;
      world.say(`${replica.name} is started again. ${error.message}`);
    }
  }
}
