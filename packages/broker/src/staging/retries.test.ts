import { codecs, paths } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { batchOf } from '../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../test/support/embedded-broker.ts';
import { openProducer } from '../../../../test/support/producers.ts';
import { openRegistry } from '../../../../test/support/registry.ts';
import { watchTopics } from '../../../../test/support/staging.ts';

test('a transactional batch is delivered once, from this version of the producer and from 0.1.0', async (context) => {
  const site = await brokerSite(context);
  const { zookeeper } = site;
  let running = await site.start({ system: { numPartitions: 1 } });
  // Without their nodes, the broker would discard the transactions' batches.
  const registry = await openRegistry(context, { zookeeper });
  await registry.ensure(paths.transactions);
  const node = {
    state: 'open',
    beganMs: 0,
    timeoutMs: 60_000,
    keepMs: 0,
    brokers: [],
    withdrawn: [],
    messages: 0,
  };
  for (const id of ['new', 'old'])
    await registry.transact([
      { type: 'create', path: paths.transaction(id), data: codecs.transaction.encode({ ...node, id }) },
    ]);
  const stage = async (value, transaction, sequence = 0, lowestAwaited = 0) => {
    const fields = { kind: 'staging', producerId: 7, sequence, lowestAwaited, extensions: { transaction } };
    return (await topicOn(await running.connect())).produce(batchOf([value], fields));
  };
  const commit = async (token, withdrawn) =>
    (await (await running.connect()).request('endTransaction', { token, isCommitted: true, withdrawn }))
      .reply;
  const label = (part) => ['new', part, 0, 0, true];

  expect(await stage('b', label(1), 1)).toMatchObject({ code: 'OUT_OF_SEQUENCE' });
  const first = await stage('a', label(0));
  expect(await stage('a', label(0))).toBe(first);
  await stage('b', label(1), 1);
  // A batch that waited for a seal comes again under a later sequence number.
  await stage('b', label(1), 2, 2);
  expect(await commit('new', [])).toEqual({ offset: 1 });

  for (const [part, value] of ['c', 'c', 'd'].entries()) await stage(value, ['old', part, 0]);
  await running.broker.close();
  running = await site.start({ system: { numPartitions: 1 } });
  const { producer } = await openProducer(context, { zookeeper });
  await producer.transaction((tx) => tx.send('other', 'This waits until the staging log has been replayed.'));
  // Late attempts, which arrive after their transaction's release.
  expect(await stage('a', label(0))).toMatchObject({ code: 'OUT_OF_SEQUENCE' });
  expect(await stage('b', label(1), 2, 2)).toBeTypeOf('number');
  expect(await commit('new', [])).toEqual({});
  await commit('old', [0]);
  const watch = await watchTopics(context, zookeeper, 't');
  expect((await watch.settled(producer)).map(String)).toEqual(['a', 'b', 'c', 'd']);

  const tx = await producer.begin();
  tx.send('t', 'located');
  expect(await tx.commitAndLocate()).toEqual(new Map([['0-0', 5]]));
});
