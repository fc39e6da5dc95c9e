import { createAdmin } from '@metaq/admin';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import { expect, test } from 'vitest';
import { runCommand } from '../support/command.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';

test('a set says which replicas run, whether reads and writes work, and what to start', async () => {
  const settings = { system: { replicas: 3 }, zookeeper: { 'zk.zkSessionTimeoutMs': 6000 } };
  await using cluster = await startCluster({ replicas: 3, settings });
  const options = { zookeeper: cluster.zookeeper, logger: QUIET, sessionTimeoutMs: 20_000 };
  await using admin = await createAdmin(options);
  await using producer = await createProducer(options);
  await using consumer = await createConsumer({ ...options, group: 'g' });
  const command = async (what = 'brokers') =>
    (await runCommand([what, '--zookeeper', cluster.zookeeper])).stdout;
  const becomes = (broker) => until(async () => expect(await admin.brokers()).toMatchObject([broker]));
  const areHealthy = () =>
    until(() => expect([producer.health().ok, consumer.health().ok]).toEqual([true, true]));
  const running = (...up) => cluster.brokers.map((replica) => ({ up: up.includes(replica) }));

  await producer.send('t', 'first');
  await consumer.subscribe('t', () => {});
  await becomes({
    state: 'serving',
    up: true,
    writable: true,
    problem: null,
    replicas: running(...cluster.brokers),
  });
  await areHealthy();
  const leader = await cluster.leader();
  const [first, second] = cluster.brokers.filter((replica) => replica !== leader);

  process.kill(first.pid, 'SIGSTOP');
  await becomes({ state: 'serving', copiesInSync: 2, replicas: running(leader, second) });
  await first.kill();

  // The registry goes on listing the second as in sync, and neither client sends or receives anything.
  await second.kill();
  await becomes({
    state: 'read-only',
    up: true,
    writable: false,
    copiesInSync: 2,
    replicas: running(leader),
  });
  const stalled = {
    ok: false,
    problems: [{ topic: 't', reason: expect.stringContaining('takes no messages') }],
  };
  await until(() => expect([producer.health(), consumer.health()]).toMatchObject([stalled, stalled]));
  await until(async () =>
    expect((await admin.describeTopic('t')).partitions[0].writeProblem).toContain('takes no messages'),
  );
  expect(await command('topics')).toMatch(/^t +0 +1 +0 +0 +1 .*\n\n.*Broker 0.*takes no messages/m);
  const table = await command();
  expect(table).toMatch(/leader +yes +1 of 3 +yes +no +read-only/);
  expect(table).toMatch(/down +yes +1 of 3/);
  expect(table).toContain(`Start replica ${first.replicaId} on 127.0.0.1 and replica ${second.replicaId} on`);

  await second.restart();
  await becomes({ state: 'serving', writable: true, problem: null });
  await areHealthy();

  await Promise.all([leader.kill(), second.kill()]);
  await becomes({ state: 'down', up: false, writable: false, leader: null, replicas: running() });
  await first.restart();
  await becomes({ state: 'down', replicas: running(first) });
  const advice = await command();
  expect(advice).toMatch(/waiting +no +0 of 3 +no +no +down/);
  expect(advice).toMatch(new RegExp(`Start .*replica ${leader.replicaId} on`));
  expect(advice).not.toMatch(new RegExp(`Start .*replica ${first.replicaId} on`));
});
