import type { Random } from '../../support/random.ts';
import type { ClientProcess } from '../client-process.ts';
import { cut, type Fault, type Heal } from '../fault.ts';

export const killClient = onClient('kill', async (client) => {
  await client.kill();
  return () => client.start();
});

export const freezeClient = onClient('freeze', (client) => {
  client.signal('SIGSTOP');
  return () => client.signal('SIGCONT');
});

export const cutClient = onClient('cut from ZooKeeper:', (client, random) =>
  cut(client.zooKeeperLinks, random),
);

function onClient(
  verb: string,
  begin: (client: ClientProcess, random: Random) => Heal | Promise<Heal>,
): Fault {
  return {
    weight: 1.5,
    aim(world, random) {
      const client = random.pick([...world.clients]);
      return (
        client && { what: `${verb} ${client.name}`, takes: [client], begin: () => begin(client, random) }
      );
    },
  };
}
