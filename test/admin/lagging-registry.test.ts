import { createAdmin } from '@metaq/admin';
import { expect, test } from 'vitest';
import { scratchFolder } from '../support/command.ts';
import { brokerSite } from '../support/embedded-broker.ts';
import { Ensemble } from '../support/ensemble.ts';
import { outcomeOf } from '../support/producers.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';

const LAG_MS = 100;

test('an admin client on a ZooKeeper server that lags sees what it has had a broker write', async (context) => {
  const ensemble = new Ensemble();
  context.onTestFinished(() => ensemble.close());
  await ensemble.start(scratchFolder());
  const leader = await until(async () => (await ensemble.leader()) ?? expect.fail('No server leads.'));
  const laggard = ensemble.servers.find((server) => server !== leader);
  const site = await brokerSite(context);
  await until(() => site.start({ zookeeper: { 'zk.zkConnect': leader.address } }));
  await using admin = await until(() =>
    createAdmin({ zookeeper: laggard.address, logger: QUIET, sessionTimeoutMs: 20_000 }),
  );

  const links = ensemble.linksOf(laggard);
  const lag = setInterval(() => {
    for (const link of links) {
      link.heal();
      link.blackHole();
    }
  }, LAG_MS);
  context.onTestFinished(() => clearInterval(lag));
  /** An election would interrupt a call, which an operator then makes again. */
  const settled = (call) =>
    until(async () => {
      const outcome = await outcomeOf(call());
      return outcome.retriable ? Promise.reject(outcome) : outcome;
    });

  for (let round = 0; round < 3; round++) {
    expect(await settled(() => admin.drainBroker(0, { wait: false }))).toMatchObject({ brokerId: 0 });
    await settled(() => admin.cancelDrain(0));
    expect(await settled(() => admin.brokers())).toMatchObject([{ state: 'serving' }]);
  }
});
