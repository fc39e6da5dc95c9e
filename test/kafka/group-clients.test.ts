import { Kafka, logLevel } from 'kafkajs';
import { describe, expect, test } from 'vitest';
import { adminSite, numbered } from '../support/admin.ts';
import { KCAT, kcat } from '../support/kcat.ts';
import { startWithWatchdog } from '../support/program.ts';
import { until } from '../support/registry.ts';

const PARTITIONS = 4;

async function clientSite(context) {
  const site = await adminSite(context);
  const start = async (brokerId) => {
    const settings = { system: { brokerId }, topics: {}, zookeeper: { 'zk.zkSessionTimeoutMs': 20_000 } };
    return (
      await site.start({
        ...settings,
        topics: brokerId === 1 ? { t: { numPartitions: PARTITIONS } } : { unused: {} },
      })
    ).broker;
  };
  // The first broker coordinates, and the second holds the messages.
  const [coordinator, leader] = [await start(0), await start(1)];
  const send = (from: number) =>
    site.producer.sendBatch(
      't',
      numbered(PARTITIONS, (at) => ({ value: Buffer.from(`${from + at}`), partition: `1-${at}` })),
    );
  const ownerCount = async () => {
    const { partitions } = await site.admin.describeGroup('g');
    return partitions.some(({ owner }) => owner === null)
      ? 0
      : new Set(partitions.map(({ owner }) => owner)).size;
  };
  const untilCommitted = () => until(async () => expect((await site.admin.describeGroup('g')).lag).toBe(0));
  return {
    ...site,
    coordinator,
    send,
    ownerCount,
    untilCommitted,
    bootstrap: `127.0.0.1:${leader.kafkaPort}`,
  };
}

const sorted = (texts: string[]) => texts.map(Number).sort((a, b) => a - b);
const upTo = (count: number) => Array.from({ length: count }, (_, at) => at);

describe.concurrent('a group of unmodified clients', () => {
  test('kafkajs shares a topic, resumes from its commits, and administers the group', async (context) => {
    const { bootstrap, send, ownerCount, untilCommitted } = await clientSite(context);
    const kafka = new Kafka({ brokers: [bootstrap], logLevel: logLevel.NOTHING });
    const values = [];
    const consume = async () => {
      const consumer = kafka.consumer({ groupId: 'g', heartbeatInterval: 100, maxWaitTimeInMs: 100 });
      context.onTestFinished(() => consumer.disconnect());
      await consumer.subscribe({ topics: ['t'], fromBeginning: true });
      await consumer.run({ eachMessage: async ({ message }) => void values.push(String(message.value)) });
      return consumer;
    };
    const first = await consume();
    const second = await consume();
    await until(async () => expect(await ownerCount()).toBe(2));
    await send(0);
    await untilCommitted();
    await Promise.all([first.disconnect(), second.disconnect()]);
    await send(4);
    const third = await consume();
    await untilCommitted();
    await third.disconnect();
    expect(sorted(values)).toEqual(upTo(8));

    const admin = kafka.admin();
    context.onTestFinished(() => admin.disconnect());
    await admin.connect();
    expect((await admin.listGroups()).groups).toEqual([{ groupId: 'g', protocolType: 'consumer' }]);
    const [{ partitions }] = await admin.fetchOffsets({ groupId: 'g' });
    expect(partitions.map(({ offset }) => offset)).toEqual(Array(PARTITIONS).fill('2'));
    await admin.deleteGroups(['g']);
    expect((await admin.listGroups()).groups).toEqual([]);
  });

  test.for(['range', 'cooperative-sticky'])(
    'kcat with %s assignment keeps its partitions through a change of coordinator',
    async (strategy, context) => {
      const { bootstrap, coordinator, send, ownerCount, untilCommitted, logged, admin } =
        await clientSite(context);
      const settings = [
        ...[`partition.assignment.strategy=${strategy}`, 'auto.offset.reset=earliest'],
        ...['heartbeat.interval.ms=200', 'auto.commit.interval.ms=100'],
      ].flatMap((setting) => ['-X', setting]);
      let output = '';
      const consume = () => {
        const child = startWithWatchdog([KCAT.path(), '-b', bootstrap, '-u', ...settings, '-G', 'g', 't']);
        context.onTestFinished(() => void child.stdin.end());
        child.stdout.on('data', (chunk) => (output += chunk));
      };
      consume();
      await until(async () => expect(await ownerCount()).toBe(1));
      consume();
      await until(async () => expect(await ownerCount()).toBe(2));
      await send(0);
      await untilCommitted();

      const rebalances = () => logged.filter((line) => line.includes('has rebalanced')).length;
      const before = [rebalances(), (await admin.describeGroup('g')).members];
      await coordinator.close();
      await send(4);
      await untilCommitted();
      expect([rebalances(), (await admin.describeGroup('g')).members]).toEqual(before);
      await until(() => expect(sorted(output.trim().split('\n'))).toEqual(upTo(8)));
    },
  );

  test('kcat is told at once that the group has native members', async (context) => {
    const { bootstrap, subscribe } = await clientSite(context);
    await subscribe('t', { group: 'g' });
    await expect(kcat(bootstrap, ['-G', 'g', 't'], { timeoutMs: 60_000 })).rejects.toThrow(
      /Inconsistent group protocol/,
    );
  });
});
