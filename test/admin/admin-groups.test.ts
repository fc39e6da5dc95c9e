import { setTimeout as sleep } from 'node:timers/promises';
import { paths } from '@metaq/common/zookeeper';
import { createConsumer } from '@metaq/consumer';
import { describe, expect, test } from 'vitest';
import { adminSite, numbered, valuesOf } from '../support/admin.ts';
import { runCommand, scratchFolder } from '../support/command.ts';
import { openRegistry, until } from '../support/registry.ts';

describe.concurrent('groups', () => {
  test('show owners, and lag in messages and in time, which is unknown while a broker is down', async (context) => {
    const { start, admin, producer, subscribe, options } = await adminSite(context);
    await start({ topics: { t: {} } });
    const second = await start({ topics: { t: {} }, system: { brokerId: 1 } });
    const { consumer } = await subscribe('t', { group: 'g', consumerId: 'one' });
    await until(async () =>
      expect(await admin.describeGroup('g')).toMatchObject({
        ...{ lag: 0, lagMs: 0, members: [{ consumerId: 'one', topics: ['t'] }] },
        partitions: [{ owner: 'one' }, { owner: 'one' }],
      }),
    );
    await consumer.close();

    const beforeMs = Date.now();
    await producer.send('t', 'old', { partition: '1-0' });
    await sleep(200);
    await producer.sendBatch('t', numbered(4));
    const [group] = await admin.groups();
    expect(group).toMatchObject({ memberCount: 0, lag: 5, topics: [{ topic: 't', lag: 5 }] });
    expect(group.lagMs).toBeGreaterThanOrEqual(190);
    expect(group.lagMs).toBeLessThanOrEqual(Date.now() - beforeMs);

    await second.broker.close();
    expect(await admin.describeGroup('g')).toMatchObject({
      lag: null,
      partitions: [
        { lag: 2, problem: null },
        { lag: null, problem: expect.stringContaining('Broker 1') },
      ],
    });
    await expect(admin.resetGroup('g', { to: 'latest' })).rejects.toThrow('Nothing was reset');

    const list = async (what) => (await runCommand([what, '-z', options.zookeeper])).stdout;
    expect(await list('groups')).toMatch(/^g +0 +1 +\? +\?\n\n.*Broker 1/m);
    expect(await list('topics')).toMatch(/^t +0,1 +2 +1 +1 +\? +\?\n\n.*Broker 1/m);
  });

  test('a reset shows what it would do, and then moves to an offset, a time or either end', async (context) => {
    const { start, admin, producer, read, subscribe } = await adminSite(context);
    await start();
    await producer.sendBatch('t', numbered(5));
    await sleep(5);
    const time = new Date();
    await producer.send('t', 'later');
    await read('t', 6, { group: 'g' });

    expect(await admin.resetGroup('g', { to: 'earliest' })).toMatchObject({ executed: false, replayed: 6 });
    expect(await admin.describeGroup('g')).toMatchObject({ lag: 0 });
    for (const [to, offset] of [
      [time, 5],
      ['earliest', 0],
      ['latest', 6],
      [99, 6],
      [4, 4],
    ]) {
      expect(await admin.resetGroup('g', { to, execute: true })).toMatchObject({ moves: [{ to: offset }] });
      expect(await admin.describeGroup('g')).toMatchObject({ partitions: [{ offset, owner: null }] });
    }
    expect(valuesOf(await read('t', 2, { group: 'g' }))).toEqual([4, 'later']);

    await admin.resetGroup('new', { topic: 't', to: 5, execute: true });
    const { messages } = await subscribe('t', { group: 'new', from: 'latest' });
    await until(() => expect(valuesOf(messages)).toEqual(['later']));
    await expect(admin.resetGroup('new', { to: 0, execute: true })).rejects.toMatchObject({
      code: 'GROUP_ACTIVE',
    });
    await expect(admin.deleteGroup('new', { execute: true })).rejects.toMatchObject({ code: 'GROUP_ACTIVE' });
  });

  test('a deleted group starts afresh, and not where it first started', async (context) => {
    const { start, admin, producer, read } = await adminSite(context);
    await start();
    await producer.send('t', 'early');
    await read('t', 0, { group: 'g', from: 'latest' });
    expect(await admin.deleteGroup('g')).toMatchObject({ executed: false });
    await admin.deleteGroup('g', { execute: true });
    await expect(admin.describeGroup('g')).rejects.toMatchObject({ code: 'UNKNOWN_GROUP' });
    expect(valuesOf(await read('t', 1, { group: 'g' }))).toEqual(['early']);
  });
});

describe.concurrent('brokers', () => {
  test('a replica is removed, but never the leader or the only one in sync', async (context) => {
    const { start, admin, producer } = await adminSite(context);
    await start();
    const follower = await start({ system: { replicaId: 1 } });
    await until(async () =>
      expect(await admin.brokers()).toMatchObject([
        {
          up: true,
          leader: { replicaId: 0 },
          copiesInSync: 2,
          replicas: [{ leads: true }, { leads: false }],
        },
      ]),
    );
    const execute = true;
    await expect(admin.removeReplica(0, 0, { execute })).rejects.toMatchObject({ code: 'BROKER_RUNNING' });
    await expect(admin.removeReplica(0, 7, { execute })).rejects.toMatchObject({ code: 'UNKNOWN_BROKER' });
    expect(await admin.removeReplica(0, 1)).toMatchObject({ executed: false, copiesInSync: 1 });
    expect((await admin.brokers())[0].replicas).toHaveLength(2);

    await admin.removeReplica(0, 1, { execute });
    await expect(follower.broker.closed).rejects.toThrow('has been removed');
    await producer.send('t', 'alone');
    await expect(admin.removeReplica(0, 0, { execute })).rejects.toMatchObject({ code: 'WOULD_LOSE_DATA' });
  });

  test('a redrive finds an owner for the letters of a partition that has left', async (context) => {
    const { start, admin, producer, closing, options } = await adminSite(context);
    await start({ topics: { t: {} } });
    const leaver = await start({ topics: { t: {} }, system: { brokerId: 1 } });
    const origins = { 'metaq-origin-group': 'g', 'metaq-origin-topic': 't', 'metaq-origin-timestamp': '1' };
    const bury = (value: number) => {
      const headers = { ...origins, 'metaq-origin-partition': '1-0', 'metaq-origin-offset': `${value}` };
      return producer.send('g.dead-letters', value, { partition: '0-0', headers });
    };
    const registry = await openRegistry(context, options);
    await registry.ensure(paths.deadLetterTopic('g', 'g.dead-letters'));
    const seen = [];
    const consumer = closing(await createConsumer({ ...options, group: 'g' }));
    await consumer.subscribe('t', ({ partition, value }) => void seen.push([partition, value]));
    const redrive = async () => {
      expect(await admin.redriveGroup('g', { execute: true })).toMatchObject({ letters: 1 });
      await until(async () =>
        expect(await admin.redriveGroup('g')).toMatchObject({ letters: 0, pending: 0 }),
      );
    };

    await bury(0);
    await redrive();
    await bury(1);
    await admin.drainBroker(1);
    await leaver.broker.close();
    await redrive();
    expect(seen).toEqual([0, 1].map((value) => ['1-0', value]));
  });

  test('a removed broker that never stored a message can return on its folder', async (context) => {
    const { start, admin } = await adminSite(context);
    const settings = { system: { brokerId: 1 }, topics: { t: {} } };
    await start({ topics: { t: {} } });
    await (await start(settings)).broker.close();
    await until(() => admin.removeBroker(1, { execute: true, acceptDataLoss: true }));
    await start(settings, { adoptRegistry: true });
    expect(await admin.brokers()).toMatchObject([{ brokerId: 0 }, { brokerId: 1 }]);
  });

  test('a broker goes once it is drained and stopped, or else with consent, and its keys go on', async (context) => {
    const { start, admin, producer, read } = await adminSite(context);
    const brokers = [];
    for (const brokerId of [0, 1, 2])
      brokers.push((await start({ system: { brokerId }, topics: { t: {} } })).broker);
    const keyed = numbered(60, (n) => ({ key: `k${n}` }));
    await read('t', 0, { group: 'g' });
    const onTwo = (await producer.sendBatch('t', keyed)).filter(
      ({ partition }) => partition === '2-0',
    ).length;
    expect(await admin.removeBroker(2)).toMatchObject({
      up: true,
      unread: [{ group: 'g', messages: onTwo }],
    });
    const consent = { execute: true, acceptDataLoss: true };
    await expect(admin.removeBroker(2, consent)).rejects.toMatchObject({ code: 'BROKER_RUNNING' });
    await brokers[2].close();
    await expect(admin.removeBroker(2, { execute: true })).rejects.toMatchObject({ code: 'WOULD_LOSE_DATA' });
    await admin.removeBroker(2, consent);
    await until(async () => expect(await producer.partitions('t')).toEqual(['0-0', '1-0']));
    await producer.sendBatch('t', keyed);
    await read('t', 120 - onTwo, { group: 'g' });

    await admin.drainBroker(1);
    await brokers[1].close();
    expect(await admin.removeBroker(1, { execute: true })).toMatchObject({ undrained: [], unread: [] });
    expect(await admin.brokers()).toMatchObject([{ brokerId: 0 }]);
    await producer.sendBatch('t', keyed);
    expect(await read('t', 60, { group: 'g' })).toHaveLength(60);

    // A new broker under that id would use its offsets again.
    const stranger = { system: { brokerId: 1, dataPath: scratchFolder() }, topics: { t: {} } };
    const old = { system: { brokerId: 1 }, topics: { t: {} } };
    for (const attempt of [[stranger], [stranger, { adoptRegistry: true }], [old]])
      await expect(start(...attempt)).rejects.toThrow(/Broker 1 has been removed.*another brokerId/);
    await start(old, { adoptRegistry: true });
    await until(async () => expect(await producer.partitions('t')).toEqual(['0-0', '1-0']));
    expect((await producer.send('t', 'back', { partition: '1-0' })).offset).toBeGreaterThan(0);
  });
});
