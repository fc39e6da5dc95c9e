/** Counts count messages, whatever else takes up offsets or waits outside the partitions. */
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { createAdmin } from '@metaq/admin';
import { OFFSETS_PER_LOSS } from '@metaq/common/protocol';
import { fileOffsetStore } from '@metaq/consumer';
import { startCluster } from '@metaq/testing';
import { describe, expect, test } from 'vitest';
import { adminSite, numbered } from '../support/admin.ts';
import { CHECKOUT, runCommand, scratchFolder } from '../support/command.ts';
import { thaw } from '../support/frozen-cluster.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';

const HOUR_MS = 3_600_000;
const keyed = (count) => numbered(count, (value) => ({ key: `k${value}` }));
const offsetsOf = ({ partitions }) =>
  partitions.reduce((sum, { startOffset, endOffset }) => sum + endOffset - startOffset, 0);
const printed = async ({ zookeeper }, ...words) =>
  (await runCommand([...words, '--zookeeper', zookeeper])).stdout;

describe.concurrent('counts', () => {
  test('the seals of two growths are no messages, and have no age', async (context) => {
    const site = await adminSite(context);
    const { admin, producer } = site;
    const { broker } = await site.start({ system: { numPartitions: 2 } });
    await producer.sendBatch('t', keyed(20));
    const { consumer } = await site.subscribe('t', { group: 'g' });
    for (const [numPartitions, offsets] of [
      [4, 22],
      [8, 26],
    ]) {
      await admin.alterTopic('t', { numPartitions });
      await until(async () =>
        expect(offsetsOf(await admin.describeTopic('t'))).toBeGreaterThanOrEqual(offsets),
      );
    }
    await until(async () => expect((await admin.describeGroup('g')).lag).toBe(0));
    await consumer.close();

    expect(await admin.topics()).toMatchObject([{ messages: 20 }]);
    expect((await broker.vitals()).topics).toMatchObject([{ storedMessages: 20, messagesOut: 20 }]);
    expect(await admin.resetGroup('g', { to: 'earliest', execute: true })).toMatchObject({
      replayed: 20,
      skipped: 0,
    });
    const { lag, partitions } = await admin.describeGroup('g');
    expect(lag).toBe(20);
    const onlySealed = partitions.filter(({ lag, offset, endOffset }) => lag === 0 && offset < endOffset);
    expect(onlySealed.map(({ lagMs }) => lagMs)).toEqual([0, 0]);
    expect(await admin.resetGroup('g', { to: 'latest' })).toMatchObject({ replayed: 0, skipped: 20 });
  });

  test('the jump after an accepted loss is no lag, in the admin client and in the metrics', async (context) => {
    const site = await adminSite(context);
    const { zookeeper, admin, producer } = site;
    await using cluster = await startCluster({ zookeeper });
    await producer.sendBatch('t', numbered(3));
    await site.read('t', 3, { group: 'g' });
    const [broker] = cluster.brokers;
    await broker.stop();
    await rm(broker.dataFolder, { recursive: true });
    await broker.restart({}, ['--accept-data-loss']);
    expect((await producer.send('t', 'after')).offset).toBe(OFFSETS_PER_LOSS);

    expect(await admin.describeTopic('t')).toMatchObject({ messages: 1 });
    expect((await admin.describeGroup('g')).partitions).toMatchObject([{ offset: 3, lag: 1, expired: 0 }]);
    expect(await admin.resetGroup('g', { to: 'latest' })).toMatchObject({ skipped: 1 });
    await until(async () => {
      const metrics = await (await fetch(`http://127.0.0.1:${broker.httpPort}/metrics`)).text();
      expect(metrics).toContain('metaq_group_lag_messages{group="g",topic="t"} 1\n');
    });
  });

  test('the seals that version 0.1.0 stored are no messages', async (context) => {
    const { cluster, contents } = await thaw(context, join(CHECKOUT, 'test/fixtures/format-1'));
    await using admin = await createAdmin({ zookeeper: cluster.zookeeper, logger: QUIET });
    const orders = await admin.describeTopic('orders');
    expect(offsetsOf(orders)).toBeGreaterThan(contents.topics.orders.length);
    expect(orders.messages).toBe(contents.topics.orders.length);
  });

  test("the preview of a deletion counts the topic's delayed messages, also among those of others", async (context) => {
    const site = await adminSite(context);
    const { admin, producer } = site;
    await site.start();
    // So many single batches are merged into runs that mix the two topics.
    for (let round = 0; round < 400; round++)
      await Promise.all(['t', 'other'].map((topic) => producer.send(topic, round, { delayMs: HOUR_MS })));
    await producer.send('other', 'one more', { delayMs: HOUR_MS });
    const transaction = await producer.begin({ id: 'invoice' });
    await Promise.all([transaction.send('t', 1), transaction.send('t', 2)]);
    await transaction.prepare();

    expect(await admin.deleteTopic('other')).toMatchObject({ delayedMessages: 401, transactionMessages: 0 });
    expect(await printed(site, 'topics', 'delete', 't')).toMatch(
      /with 0 messages .*, 400 delayed messages, 2 messages in unfinished transactions and/,
    );
  });

  test('a reset promises no replay to a group that has an offset store of its own', async (context) => {
    const site = await adminSite(context);
    const { admin, producer } = site;
    await site.start();
    await producer.sendBatch('t', numbered(5));
    await site.read('t', 5, {
      group: 'g',
      offsetStore: fileOffsetStore(join(scratchFolder(), 'offsets.json')),
    });
    expect(await admin.resetGroup('g', { to: 'earliest' })).toMatchObject({
      replayed: 0,
      offsetStoreTopics: ['t'],
    });
    const preview = await printed(site, 'groups', 'reset', 'g', '--to', 'earliest');
    expect(preview).toContain('an offset store of its own');
    expect(preview).not.toContain('again');
    expect(await printed(site, 'groups', 'delete', 'g')).toContain('an offset store of its own');

    await site.read('t', 0, { group: 'g' });
    expect(await admin.resetGroup('g', { to: 'earliest' })).toMatchObject({
      replayed: 5,
      offsetStoreTopics: [],
    });
  });

  test('the retention in effect is given for each broker, wherever it comes from', async (context) => {
    const site = await adminSite(context);
    const { admin } = site;
    await site.start({ topics: { t: { deletePolicy: 'archive,36h', retentionBytes: '1GiB' } } });
    await site.start({ system: { brokerId: 1 }, topics: { t: {} } });
    expect((await admin.describeTopic('t')).retention).toMatchObject([
      { brokerId: 0, action: 'archive', ageMs: 36 * HOUR_MS, retentionBytes: 2 ** 30 },
      { brokerId: 1, action: 'delete', ageMs: 168 * HOUR_MS, retentionBytes: null },
    ]);
    expect(await printed(site, 'topics', 'describe', 't')).toMatch(
      /0 +1\.5 d +1 GiB +archive\n +1 +7 d +any size +delete/,
    );
    const { retention } = await admin.alterTopic('t', { deletePolicy: 'delete,1h' });
    expect(retention.map(({ ageMs }) => ageMs)).toEqual([HOUR_MS, HOUR_MS]);
    expect((await admin.createTopic('g.dead-letters')).retention[0]).toMatchObject({
      ageMs: null,
      redrivenAgeMs: 168 * HOUR_MS,
      retentionBytes: null,
    });
  });
});
