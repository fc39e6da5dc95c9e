import type { LocalZooKeeper } from '../../../packages/testing/src/zookeeper/index.ts';
import type { Random } from '../../support/random.ts';
import { cut, type Fault, freeze, type Heal } from '../fault.ts';
import { administer, removeStopped, start } from '../operator.ts';
import type { World } from '../world.ts';

export const killZooKeeper = onServer('kill', async (server) => {
  await server.stop();
  return () => server.start();
});

export const freezeZooKeeper = onServer('freeze', (server) => freeze(server.pid));

/** Its clients still reach it, so it can mislead them until it finds itself alone. */
export const cutZooKeeper = onServer('cut off', (server, { ensemble }, random) =>
  cut(ensemble.linksOf(server), random),
);

/** The snapshot is taken among the other faults. It is restored after the round, since the runbook stops the clients. */
export const restoreZooKeeper: Fault = {
  weight: 0.5,
  aim(world) {
    if (world.afterRound.has('restore')) return undefined;
    return {
      what: 'snapshot ZooKeeper',
      takes: [world.ensemble],
      async begin() {
        const restore = await world.ensemble.snapshot();
        world.afterRound.set('restore', () => followRunbook(world, restore));
        return () => {};
      },
    };
  },
};

async function followRunbook(world: World, restore: () => Promise<void>) {
  world.say('Restoring ZooKeeper to its snapshot');
  const { wired } = world;
  const brokerIds = [...new Set(wired.replicas.map(({ brokerId }) => brokerId))];
  const leaders = await Promise.all(brokerIds.map((brokerId) => wired.leader(brokerId)));
  // The followers go first, so that none takes over.
  await Promise.all(leaders.flatMap(({ peers }) => peers).map((replica) => replica.end('stop')));
  await Promise.all(leaders.map((leader) => leader.end('stop')));
  await restore();

  const known = await administer(world, (admin) => admin.brokers());
  const starts = leaders.map(async (leader) => {
    if (known.some(({ brokerId }) => brokerId === leader.brokerId))
      return Promise.all(wired.setOf(leader.brokerId).map((replica) => start(world, replica)));
    await start(world, leader, ['--adopt-registry']);
    return Promise.all(leader.peers.map((replica) => start(world, replica)));
  });
  await Promise.all(starts);
  await Promise.all(wired.replicas.map(({ process }) => process.inSync()));
  for (const { brokerId, state } of known) {
    if (!brokerIds.includes(brokerId)) await removeStopped(world, brokerId);
    else if (state !== 'serving') await administer(world, (admin) => admin.cancelDrain(brokerId));
  }
}

/** One server at a time, and mostly the leader. */
function onServer(
  verb: string,
  begin: (server: LocalZooKeeper, world: World, random: Random) => Heal | Promise<Heal>,
): Fault {
  return {
    weight: 2,
    async aim(world, random) {
      const { ensemble } = world;
      const [any, wantsLeader] = [random.pick(ensemble.servers), random.chance(0.7)];
      const leader = await ensemble.leader();
      const server = (wantsLeader && leader) || any;
      return {
        what: `${verb} zookeeper-${ensemble.servers.indexOf(server)}${server === leader ? ', the leader' : ''}`,
        takes: [ensemble],
        begin: () => begin(server, world, random),
      };
    },
  };
}
