import type { LocalZooKeeper } from '../../../packages/testing/src/zookeeper/index.ts';
import type { Random } from '../../support/random.ts';
import { cut, type Fault, freeze, type Heal } from '../fault.ts';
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
