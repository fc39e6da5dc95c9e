import { once } from 'node:events';
import { createServer } from 'node:net';
import { decodeBatches } from '@metaq/common/records';
import { createProducer } from '@metaq/producer';
import { expect, type TestContext, test } from 'vitest';
import { valuesIn } from '../support/batches.ts';
import { runCommand } from '../support/command.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { openProducer, outcomeOf, readTopic } from '../support/producers.ts';
import { startProxy } from '../support/proxy.ts';
import { until } from '../support/registry.ts';

const alone = (system, topics?) => ({ system, topics, zookeeper: { 'zk.zkEnable': false } });
const numbers = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index);

/** A TCP load balancer that hands each connection to the next of these brokers. */
async function balancerOver({ onTestFinished }: TestContext, nodes) {
  const backends = await Promise.all(nodes.map(({ broker }) => startProxy(broker.port)));
  let turn = 0;
  const server = createServer((client) => backends[turn++ % backends.length].accept(client));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => Promise.all([server.close(), ...backends.map((backend) => backend.close())]));
  return { brokers: [`127.0.0.1:${server.address().port}`], backends };
}

async function valuesOn({ connect }) {
  const topic = await topicOn(await connect());
  return [...valuesIn((await topic.fetch([0])).body).values()];
}

async function balancedPair(context: TestContext) {
  const site = await brokerSite(context);
  const nodes = await Promise.all([0, 1].map((brokerId) => site.start(alone({ brokerId }))));
  const { brokers, backends } = await balancerOver(context, nodes);
  const { producer } = await openProducer(context, { brokers });
  const partitionsBecome = (expected) =>
    until(async () => expect(await producer.partitions('t')).toEqual(expected));
  await partitionsBecome(['0-0', '1-0']);
  const sendAll = (values) => Promise.all(values.map((value) => producer.send('t', value)));
  return { site, nodes, backends, producer, partitionsBecome, sendAll };
}

test.concurrent('through a balancer that loses replies and moves connections, each message is stored once', async (context) => {
  const { nodes, backends, partitionsBecome, sendAll } = await balancedPair(context);
  const stored = async () => (await Promise.all(nodes.map(valuesOn))).flat().sort((a, b) => a - b);
  for (const round of [0, 1, 2]) {
    const backend = backends[round % 2];
    await partitionsBecome(['0-0', '1-0']);
    backend.drop('replies');
    const sent = sendAll(numbers(10, 10 * round));
    await until(async () => expect(await stored()).toHaveLength(10 * round + 10));
    backend.cut();
    backend.heal();
    expect(new Set((await sent).map(({ partition }) => partition)).size).toBe(2);
  }
  expect(await stored()).toEqual(numbers(30));
});

test.concurrent('no send fails with a lost broker, and it is used again when it returns with more partitions', async (context) => {
  const { site, nodes, backends, producer, partitionsBecome, sendAll } = await balancedPair(context);
  backends[1].drop('requests');
  const inDoubt = sendAll(numbers(10));
  await until(async () => expect(await valuesOn(nodes[0])).toHaveLength(5));
  backends[1].refuse();
  backends[1].cut();
  await nodes[1].broker.close();
  await Promise.all([inDoubt, sendAll(numbers(10, 10))]);
  expect((await valuesOn(nodes[0])).sort((a, b) => a - b)).toEqual(numbers(20));
  expect(producer.health().problems).toMatchObject([{ topic: 't', partition: '1-0' }]);

  const { broker } = await site.start(alone({ brokerId: 1, numPartitions: 2 }));
  backends[1].retarget(broker.port);
  backends[1].heal();
  await partitionsBecome(['0-0', '1-0', '1-1']);
  expect(await producer.send('t', 'a', { partition: '1-1' })).toMatchObject({ offset: 0 });
  expect(producer.health().ok).toBe(true);
});

test.concurrent('behind a balancer it finds the leader among followers, and the next one after a failover', async (context) => {
  const site = await brokerSite(context);
  const leader = await site.start();
  const follower = await site.start({ system: { replicaId: 1 } });
  await until(() => expect(follower.broker.readiness().ready).toBe(true));
  const { brokers, backends } = await balancerOver(context, [follower, leader]);
  const { producer } = await openProducer(context, { brokers });
  await producer.send('t', 'a');
  backends[1].drop('replies');
  const inDoubt = producer.send('t', 'b');
  await until(async () => expect(await valuesOn(leader)).toEqual(['a', 'b']));
  backends[1].refuse();
  backends[1].cut();
  await leader.broker.close();
  expect(await inDoubt).toMatchObject({ partition: '0-0', offset: 1 });
  expect((await readTopic(site.zookeeper, 't', ['0-0'])).map(({ value }) => value)).toEqual(['a', 'b']);
});

test.concurrent('two brokers with one id are not taken for one', async (context) => {
  const nodes = await Promise.all([0, 1].map(async () => (await brokerSite(context)).start(alone({}))));
  const { producer } = await openProducer(context, { brokers: (await balancerOver(context, nodes)).brokers });
  await until(() => expect(producer.health().problems[0].reason).toContain('Two different brokers'));
  await producer.send('t', 'a');
  expect(await Promise.all(nodes.map(valuesOn))).toEqual([['a'], []]);
});

test.concurrent('what needs ZooKeeper is refused by name, and the rest works', async (context) => {
  const node = await (await brokerSite(context)).start(alone({}, { t: {} }));
  const { producer } = await openProducer(context, { brokers: [`127.0.0.1:${node.broker.port}`] });
  const refusals = [
    ['key', producer.send('t', 'a', { key: 'k' })],
    ['key', producer.send('t', 'a', { key: 'k', delayMs: 1 })],
    ['key', producer.sendBatch('t', [{ value: 'a', key: 'k', partition: '0-0' }])],
    ['transaction', producer.transaction(() => {})],
    ['transaction', producer.prepared()],
  ].map(([name, call]) => [name, outcomeOf(call)]);
  for (const [name, error] of refusals) {
    const message = expect.stringMatching(`${name} needs ZooKeeper`);
    expect(await error).toMatchObject({ code: 'INVALID_OPTION', outcome: 'not-written', message });
  }
  expect(await outcomeOf(producer.send('other', 'a'))).toMatchObject({ code: 'UNKNOWN_TOPIC' });
  await producer.send('t', 'later', { delayMs: 1 });
  await until(async () => expect(await valuesOn(node)).toEqual(['later']));
});

test.concurrent.for([
  [{ brokers: [] }, 'option brokers'],
  [{ brokers: '127.0.0.1:1,' }, 'option brokers'],
  [{ brokers: ['127.0.0.1'] }, 'option brokers'],
  [{ brokers: ['127.0.0.1:65536'] }, 'option brokers'],
  [{ brokers: ['127.0.0.1:1'], zookeeper: '127.0.0.1:1' }, 'brokers and zookeeper'],
  [{ brokers: ['127.0.0.1:1'], sessionTimeoutMs: 1000 }, 'brokers and sessionTimeoutMs'],
  [{ compression: 'zstd' }, 'option compression'],
])('%j is refused by name', async ([options, named]) => {
  const message = expect.stringContaining(named);
  expect(await outcomeOf(createProducer(options))).toMatchObject({ code: 'INVALID_OPTION', message });
});

test.concurrent('the first messages may name a partition whose broker has not been found yet', async (context) => {
  const site = await brokerSite(context);
  const nodes = await Promise.all([0, 1].map((brokerId) => site.start(alone({ brokerId }))));
  const { brokers } = await balancerOver(context, [nodes[0], nodes[0], nodes[1]]);
  const { producer } = await openProducer(context, { brokers });
  const sent = ['1-0', '2-0'].map((partition) => outcomeOf(producer.send('t', 'a', { partition })));
  expect(await Promise.all(sent)).toMatchObject([{ offset: 0 }, { code: 'UNKNOWN_PARTITION' }]);
  expect(await producer.partitions('another')).toEqual(['0-0', '1-0']);
});

test.concurrent('metaq produce takes --brokers and --compression, and ends by itself', async (context) => {
  const { broker, connect } = await (await brokerSite(context)).start(alone({}));
  const flags = ['--brokers', `127.0.0.1:${broker.port}`, '--compression', 'lz4'];
  const input = `${'again and '.repeat(50)}\n`;
  expect(await runCommand(['produce', 't', ...flags], { input })).toMatchObject({ status: 0 });
  const { body } = await (await topicOn(await connect())).fetch([0]);
  expect(decodeBatches(body).map(({ codec }) => codec)).toEqual(['lz4']);
});
