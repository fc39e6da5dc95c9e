import { createAdmin } from '@metaq/admin';
import { createConsumer, NonRetriableError } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { numbered } from '../support/admin.ts';
import { startCommand } from '../support/command.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';
import { freshRoot, proxyZooKeeper } from '../support/zookeeper.ts';

const SYSTEM = { numPartitions: 1, deletePolicy: 'delete,1s', deleteWhen: '* * * * * ?' };
const SETTINGS = {
  system: SYSTEM,
  zookeeper: { 'zk.zkSessionTimeoutMs': 20_000 },
  topics: { '*': { deletePolicy: 'delete,1h' }, 'brief*': {} },
};

async function startSite(clusterOptions) {
  const cluster = await startCluster({ settings: SETTINGS, ...clusterOptions });
  const options = { ...cluster.clientOptions, logger: QUIET, sessionTimeoutMs: 20_000 };
  const [admin, producer] = await Promise.all([createAdmin(options), createProducer(options)]);
  const clients = [admin, producer];
  const startOf = async (topic) => (await admin.describeTopic(topic)).partitions[0].startOffset;
  let probes = 0;

  async function join(group, topic, handler, subscription?) {
    const consumer = await createConsumer({ ...options, group });
    clients.push(consumer);
    await consumer.subscribe(topic, handler, subscription);
    return consumer;
  }

  return {
    ...{ cluster, admin, producer, startOf, join },
    /** Sends messages to the topic of the group's name, and has them become its dead letters. */
    async fail(group, count, deadLetter?) {
      await producer.sendBatch(group, numbered(count));
      const refuse = (_, { isRedriven }) => isRedriven || Promise.reject(new NonRetriableError('no'));
      const consumer = await join(group, group, refuse, { deadLetter });
      await until(async () => expect((await admin.describeGroup(group)).lag).toBe(0));
      await consumer.close();
    },
    async redrive(group) {
      const consumer = await join(group, group, () => {});
      await admin.redriveGroup(group, { execute: true });
      await until(async () => expect(await admin.redriveGroup(group)).toMatchObject({ pending: 0 }));
      await consumer.close();
    },
    /** Waits until retention has taken two ordinary messages in turn, and so has had its chance at all that is older. */
    async outlastRetention() {
      const topic = `brief ${probes++}`;
      for (const count of [1, 2]) {
        await producer.send(topic, count);
        await until(async () => expect(await startOf(topic)).toBe(count));
      }
    },
    expires: (topic, offset) => until(async () => expect(await startOf(topic)).toBe(offset)),
    async close() {
      await Promise.allSettled(clients.map((client) => client.close({ timeoutMs: 0 })));
      await cluster.close();
    },
  };
}

/** How far a replica has logged the topic to have expired, each time that its retention took some of it. */
function expiriesOf({ log }, topic) {
  const lines = log.split('\n').filter((line) => line.includes('end of their retention'));
  const ends = lines
    .map((line) => JSON.parse(line))
    .filter(({ partition }) => partition.startsWith(`"${topic}"`));
  return ends.map(({ toOffset }) => toOffset);
}

let site: Awaited<ReturnType<typeof startSite>>;
beforeAll(async () => {
  site = await startSite({ replicas: 2 });
});
afterAll(() => site.close());

describe.concurrent('dead letters', () => {
  test.for([
    ['default', undefined],
    ['named', 'parked'],
  ])(
    'expire from a %s topic on every replica once they are redriven, and not before',
    async ([group, named]) => {
      const topic = named ?? `${group}.dead-letters`;
      await site.fail(group, 5, named);
      await site.outlastRetention();
      await site.admin.redriveGroup(group, { execute: true });
      await site.outlastRetention();
      expect(await site.startOf(topic)).toBe(0);

      await site.redrive(group);
      await site.fail(group, 2, named);
      await site.expires(topic, 5);
      await site.outlastRetention();
      expect(await site.admin.redriveGroup(group)).toMatchObject({ letters: 2, pending: 0 });
      for (const broker of site.cluster.brokers)
        await until(() => expect(expiriesOf(broker, topic).at(-1)).toBe(5));
    },
  );

  test("stay in a shared topic until every group's earlier ones are redriven", async () => {
    await site.fail('first', 2, 'shared');
    await site.outlastRetention();
    await site.fail('second', 3, 'shared');
    await site.redrive('second');
    await site.outlastRetention();
    expect(await site.startOf('shared')).toBe(0);
    await site.redrive('first');
    await site.expires('shared', 5);
  });

  test('that have expired are no gap to a later redrive', async () => {
    for (const group of ['early', 'between']) {
      await site.fail(group, 2, 'spaced');
      await site.redrive(group);
    }
    await site.expires('spaced', 4);
    await site.fail('early', 1, 'spaced');
    const seen = [];
    (await site.join('early', 'early', ({ offset }) => seen.push(offset))).on('gap', (gap) => seen.push(gap));
    await site.admin.redriveGroup('early', { execute: true });
    await until(() => expect(seen).toContain(2));
    expect(seen).toEqual([2]);
  });

  test('stay until a group that reads their topic has read them', async () => {
    await site.fail('audited', 3);
    const never = await site.join('auditor', 'audited.dead-letters', () => new Promise(() => {}));
    await never.close({ timeoutMs: 0 });
    await site.redrive('audited');
    await site.outlastRetention();
    expect(await site.startOf('audited.dead-letters')).toBe(0);
    await site.join('auditor', 'audited.dead-letters', () => {});
    await site.expires('audited.dead-letters', 3);
  });

  test.for(['Group', 'Topic'])('are still told apart after delete%s', async (what) => {
    const [group, topic] = [`gone ${what}`, `gone ${what}.dead-letters`];
    await site.fail(group, 3);
    // Until the deletion is over, this group holds the letters back.
    await site.admin.resetGroup(`holder ${what}`, { topic, to: 'earliest', execute: true });
    await site.redrive(group);
    await site.outlastRetention();
    await site.fail(group, 2);
    await site.admin[`delete${what}`](group, { execute: true });
    await site.admin.deleteGroup(`holder ${what}`, { execute: true });
    await site.expires(topic, 3);
    await site.outlastRetention();
    expect(await site.startOf(topic)).toBe(3);
  });

  test('whose topic is gone are not promised by a redrive', async () => {
    await site.fail('orphans', 3);
    await site.admin.deleteTopic('orphans', { execute: true });
    expect(await site.admin.redriveGroup('orphans', { execute: true })).toMatchObject({
      ...{ letters: 0, pending: 0, partitions: [] },
      orphaned: [{ topic: 'orphans', letters: 3 }],
    });
    const args = ['groups', 'redrive', 'orphans', '--zookeeper', site.cluster.zookeeper];
    expect((await startCommand(args).ended).stdout).toContain('3 letters cannot be delivered');
  });

  test('that were deleted in mid-redrive leave the group healthy, and later ones can be redriven', async () => {
    await site.fail('emptied', 3);
    await site.admin.redriveGroup('emptied', { execute: true });
    await site.admin.deleteTopic('emptied.dead-letters', { execute: true });
    const redriven = [];
    const consumer = await site.join('emptied', 'emptied', ({ value }, { isRedriven }) => {
      if (!isRedriven) throw new NonRetriableError('no');
      redriven.push(value);
    });
    await site.producer.send('emptied', 'later');
    await until(async () =>
      expect((await site.admin.redriveGroup('emptied', { execute: true })).letters).toBe(1),
    );
    await until(() => expect(redriven).toEqual(['later']));
    expect(consumer.health()).toEqual({ ok: true, problems: [] });
  });
});

test('without ZooKeeper, dead letters stay and other messages expire, and then redriven letters do too', async (context) => {
  const { proxy, zookeeper } = await proxyZooKeeper(freshRoot());
  const own = await startSite({ zookeeper });
  context.onTestFinished(() => own.close().finally(() => proxy.close()));
  const [broker] = own.cluster.brokers;
  await own.fail('g', 2);
  await own.admin.resetGroup('holder', { topic: 'g.dead-letters', to: 'earliest', execute: true });
  await own.redrive('g');
  await own.producer.send('brief', 0);

  proxy.blackHole();
  for (const count of [2, 3, 4]) {
    await own.producer.send('brief', count);
    await until(() => expect(expiriesOf(broker, 'brief')).toContain(count));
  }
  expect(expiriesOf(broker, 'g.dead-letters')).toEqual([]);
  proxy.heal();
  await until(() => own.admin.resetGroup('holder', { to: 'latest', execute: true }));
  await own.expires('g.dead-letters', 2);
});
