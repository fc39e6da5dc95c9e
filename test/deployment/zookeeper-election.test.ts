import { parseConnectString } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { scratchFolder } from '../support/command.ts';
import { Ensemble } from '../support/ensemble.ts';
import { FaultProxy } from '../support/proxy.ts';
import { openRegistry, recordEvents, until } from '../support/registry.ts';
import { Switchboard } from '../support/switchboard.ts';
import { askZooKeeper } from '../support/zookeeper.ts';

const zxidOf = async (server) => BigInt(/Zxid: (\w+)/.exec(await askZooKeeper(server, 'srvr'))[1]);

test('a session moves from a new leader to a follower that shows an older zxid', async (context) => {
  const ensemble = new Ensemble();
  context.onTestFinished(() => ensemble.close());
  await ensemble.start(scratchFolder());
  const findLeader = () => until(async () => (await ensemble.leader()) ?? expect.fail('No server leads.'));
  const first = await findLeader();

  // The client has one address, and the test chooses which server is behind it.
  const proxies = new Map(
    ensemble.servers.map((server) => [
      server,
      new FaultProxy(parseConnectString(server.address).servers[0].port),
    ]),
  );
  let chosen = first;
  const door = new Switchboard(() => proxies.get(chosen));
  await door.open();
  context.onTestFinished(() => Promise.all([door, ...proxies.values()].map((part) => part.close())));
  const zookeeper = `127.0.0.1:${door.port}`;
  const registry = await openRegistry(context, { zookeeper, sessionTimeoutMs: 60_000 });
  const { session } = registry;
  await until(() => session.ensure('/written'));
  const events = recordEvents(registry);

  await first.stop();
  chosen = await findLeader();
  await until(() => session.sync());
  const leader = chosen;
  chosen = ensemble.servers.find((server) => server !== first && server !== leader);
  await until(async () => expect(await zxidOf(chosen)).toBeLessThan(await zxidOf(leader)));

  events.length = 0;
  proxies.get(leader).cut();
  await until(() => expect(events).toContain('connected'));
  expect(events).toEqual(['disconnected', 'connected']);
  expect(registry.session).toBe(session);
});
