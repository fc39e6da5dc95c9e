import { open, readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hashPassword } from '@metaq/broker';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { expect, test, vi } from 'vitest';
import { nodeDisk } from '../../packages/broker/src/log/disk/node-disk.ts';
import { ApiVersions } from '../../packages/broker/src/protocols/kafka/apis/api-versions.ts';
import { adminSite, numbered } from '../support/admin.ts';
import { CHECKOUT } from '../support/command.ts';
import { httpBroker } from '../support/http.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { promtool } from '../support/promtool.ts';
import { freshRoot } from '../support/zookeeper.ts';

const EXAMPLES = join(CHECKOUT, 'deploy/prometheus');

/** `scrape` gives the samples by series, as they are written. */
async function scraped({ onTestFinished }, settings = {}) {
  const http = await httpBroker(settings);
  onTestFinished(() => http.close());
  const read = async (auth) => {
    const response = await http.open('GET', '/metrics', undefined, { auth });
    expect(response.headers['content-type']).toMatch(/^text\/plain; version=0\.0\.4/);
    return Buffer.concat(await response.toArray()).toString();
  };
  const scrape = async (auth) =>
    Object.fromEntries(
      Array.from((await read(auth)).matchAll(/^([^#\n].*) (\S+)$/gm), ([, series, value]) => [
        series,
        +value,
      ]),
    );
  const shows = (samples) =>
    vi.waitFor(async () => expect(await scrape()).toMatchObject(samples), { timeout: 60_000, interval: 200 });
  const closing = (client) => {
    onTestFinished(() => client.close({ timeoutMs: 0 }).catch(() => {}));
    return client;
  };
  return { http, read, scrape, shows, closing };
}

test.concurrent('the example alerts fire when they should, and not before', async () => {
  await promtool(['check', 'config', join(EXAMPLES, 'prometheus.yml')]);
  await promtool(['test', 'rules', join(EXAMPLES, 'alerts.test.yml')]);
});

test.concurrent('a scrape counts what happened, keeps names as text and passes promtool', async (context) => {
  const topics = { '*': { numPartitions: 1 }, closed: { acceptSubscribe: false } };
  const { http, read, scrape, shows, closing } = await scraped(context, { topics, system: { kafkaPort: 0 } });
  await kafkaClient(context, http.broker.kafkaPort).request(ApiVersions, {}, 0);
  const topic = 'a"} 1 \\n é';
  const inTopic = 'topic="a\\"} 1 \\\\n é"';
  const inGroup = `{group="g,topic:\\"",${inTopic}}`;
  const producer = closing(await createProducer(http.options));
  await producer.sendBatch(topic, numbered(10));
  await producer.send(topic, 'later', { delayMs: 3_600_000 });
  await closing(await createConsumer(http.options)).subscribe(topic, () => {});
  await shows({
    [`metaq_served_messages_total{${inTopic}}`]: 10,
    [`metaq_served_bytes_total{${inTopic}}`]: (await scrape())[`metaq_stored_bytes{${inTopic}}`],
  });

  const consumer = closing(await createConsumer({ ...http.options, group: 'g,topic:"' }));
  await expect(consumer.subscribe('closed', () => {})).rejects.toMatchObject({ code: 'SUBSCRIBE_REFUSED' });
  await consumer.subscribe(topic, ({ value }) => (value === 6 ? Promise.reject(new Error('no')) : undefined));
  await shows({
    [`metaq_received_messages_total{${inTopic}}`]: 11,
    [`metaq_group_lag_messages${inGroup}`]: 4,
    [`metaq_group_retrying_partitions${inGroup}`]: 1,
    [`metaq_group_unowned_partitions${inGroup}`]: 0,
    'metaq_group_members{group="g,topic:\\""}': 1,
    metaq_delayed_messages: 1,
    metaq_acknowledge_seconds_count: 2,
    'metaq_append_seconds_bucket{le="+Inf"}': 2,
    metaq_kafka_connections: 1,
    'metaq_kafka_requests_total{api="ApiVersions"}': 1,
    metaq_copies: 1,
    metaq_writable: 1,
    metaq_zookeeper_connected: 1,
    metaq_groups_known: 1,
  });
  const samples = await scrape();
  expect(
    Object.entries(samples).filter(([series, value]) => series.includes('refusals') && value > 0),
  ).toEqual([['metaq_refusals_total{code="SUBSCRIBE_REFUSED"}', 1]]);
  for (const series of [`metaq_group_lag_seconds${inGroup}`, 'metaq_sync_seconds_sum', 'metaq_connections'])
    expect(samples[series], series).toBeGreaterThan(0);

  await consumer.close();
  await shows({
    [`metaq_group_unowned_partitions${inGroup}`]: 1,
    [`metaq_group_retrying_partitions${inGroup}`]: 0,
  });
  const text = await read();
  await promtool(['check', 'metrics'], text);

  const namesIn = (source) => new Set(source.replaceAll('_bucket', '').match(/\bmetaq_\w+/g));
  const exposed = namesIn(`${text.match(/^# TYPE .*/gm)} metaq_certificate_expiry_time_seconds`);
  expect(namesIn(await readFile(join(CHECKOUT, 'docs/monitoring.md'), 'utf8'))).toEqual(exposed);
  for (const name of namesIn(await readFile(join(EXAMPLES, 'alerts.yml'), 'utf8')))
    expect(exposed).toContain(name);
});

test.concurrent('each replica reports its own role, and only the leader reports groups', async (context) => {
  const zookeeper = { 'zk.zkConnect': freshRoot() };
  const first = await scraped(context, { zookeeper });
  const second = await scraped(context, { zookeeper, system: { replicaId: 1 } });
  const set = { metaq_copies: 2, metaq_replicas: 2, metaq_in_sync: 1 };
  await first.shows({ ...set, 'metaq_role{role="leader"}': 1, metaq_groups_known: 1 });
  await second.shows({ ...set, 'metaq_role{role="follower"}': 1, metaq_writable: 0 });
  const { metaq_epoch: epoch, ...samples } = await second.scrape();
  expect(samples).not.toHaveProperty('metaq_groups_known');

  await first.http.broker.close();
  await second.shows({ metaq_writable: 1, metaq_copies: 1, metaq_replicas: 2 });
  expect((await second.scrape()).metaq_epoch).toBeGreaterThan(epoch);
});

test.concurrent('a user sees the totals, and only the names that it has a right to', async (context) => {
  const passwordHash = await hashPassword('secret');
  const users = { admin: { passwordHash, admin: true }, shop: { passwordHash, subscribe: 'shop.*' } };
  const { http, scrape } = await scraped(context, { users, zookeeper: { 'zk.zkEnable': false } });
  const brokers = [`127.0.0.1:${http.broker.port}`];
  await using producer = await createProducer({ brokers, auth: { user: 'admin', password: 'secret' } });
  await producer.sendBatch('shop.orders', numbered(2));
  await producer.sendBatch('salaries', numbered(3));

  const samples = await scrape('shop:secret');
  expect(samples).toMatchObject({
    'metaq_received_messages_total{topic="shop.orders"}': 2,
    metaq_received_messages_total: 3,
  });
  expect(Object.keys(samples).join()).not.toMatch(/salaries|zookeeper|group/);
  const overview = await http.open('GET', '/dashboard/overview', undefined, { auth: 'shop:secret' });
  expect(JSON.parse(Buffer.concat(await overview.toArray()))).toMatchObject({
    problem: expect.stringContaining('without ZooKeeper'),
    topics: [{ topic: 'shop.orders', storedMessages: 2 }],
    groups: null,
  });
});

test.concurrent('the vitals tell of a full disk, an open transaction and damage', async (context) => {
  const { start, producer, admin, dataPath } = await adminSite(context);
  let isFull = false;
  const disk = Object.create(nodeDisk);
  disk.open = async (...target) => {
    const file = await nodeDisk.open(...target);
    const write = file.write.bind(file);
    const full = Object.assign(new Error('no space'), { code: 'ENOSPC', syscall: 'write' });
    return Object.assign(file, { write: (...parts) => (isFull ? Promise.reject(full) : write(...parts)) });
  };
  let { broker } = await start({}, { disk });
  const shows = (vitals) =>
    vi.waitFor(async () => expect(await broker.vitals()).toMatchObject(vitals), { timeout: 60_000 });

  await producer.sendBatch(
    't',
    numbered(3, () => ({ value: 'to be damaged' })),
  );
  isFull = true;
  const sending = producer.send('t', 'kept');
  await shows({ disk: { state: 'full' }, refusals: { DISK_FULL: expect.any(Number) } });
  isFull = false;
  await sending;
  await producer.transaction(async (tx) => {
    await tx.send('u', 'staged');
    await shows({ disk: { state: 'working', lostOffsets: 0 }, problem: null, staging: { transactions: 1 } });
  });

  await broker.close();
  for (const name of await readdir(dataPath, { recursive: true })) {
    const at = await readFile(join(dataPath, name)).then(
      (bytes) => bytes.indexOf('to be damaged'),
      () => -1,
    );
    if (at < 0) continue;
    const file = await open(join(dataPath, name), 'r+');
    await file.write('!', at).finally(() => file.close());
  }
  ({ broker } = await start());
  await vi.waitFor(async () => expect((await admin.browse('t')).gaps).toHaveLength(1), { timeout: 60_000 });
  await shows({ disk: { lostOffsets: 3, damagedOffsets: 0 } });
});
