import { expect, test, vi } from 'vitest';
import { Replication } from '../../packages/broker/src/replication/replication.ts';
import { brokerSite } from '../support/embedded-broker.ts';
import { kafkaBatch, openPartition } from '../support/kafka-data.ts';
import { until } from '../support/registry.ts';

test('a replica that stops leading answers a waiting fetch, and keeps the connection', async (context) => {
  const start = vi.spyOn(Replication.prototype, 'start');
  context.onTestFinished(() => start.mockRestore());
  const started = await (await brokerSite(context)).start();
  const [replication] = start.mock.contexts;
  const partition = await openPartition(context, started);

  const answered = vi.fn();
  void partition.fetch(0, { maxWaitMs: 600_000 }).then(answered);
  await until(async () => expect((await started.broker.vitals()).kafka.requests.Fetch).toBe(1));
  await replication.suspend();
  await until(() => expect(answered.mock.calls).toMatchObject([[{ error: 'NOT_LEADER_OR_FOLLOWER' }]]));

  await replication.refresh();
  await partition.ready();
  expect(await partition.produce(kafkaBatch(['a']))).toBe(0);
});
