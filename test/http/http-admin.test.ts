import { createProducer, type Producer } from '@metaq/producer';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { numbered, valuesOf } from '../support/admin.ts';
import { type HttpBroker, httpBroker, receiptsOf, refusalOf } from '../support/http.ts';
import { until } from '../support/registry.ts';

let site: HttpBroker;
let producer: Producer;
beforeAll(async () => {
  site = await httpBroker({ topics: { 't*': {} } });
  producer = await createProducer(site.options);
});
afterAll(async () => {
  await producer.close();
  await site.close();
  expect(site.errors).toEqual([]);
});

describe.concurrent('administration', () => {
  test("a fixed topic is created, and takes a key in the partition that Java's producer chooses", async () => {
    const { body } = await site.call('PUT', '/v1/topics/fixed', { totalPartitions: 5 });
    expect(body.partitions.map(({ kafkaPartition }) => kafkaPartition)).toEqual([0, 1, 2, 3, 4]);
    await site.publish('fixed', [{ key: 'foobar', value: 1 }]);
    const { messages } = (await site.call('GET', '/v1/topics/fixed/messages')).body;
    expect(messages).toMatchObject([{ partition: '0-1' }]);
  });

  test('what discards or replays data only shows its effect until told to execute', async () => {
    const read = async (path) => (await site.call('GET', path)).body;
    expect((await site.call('PUT', '/v1/topics/kept', { numPartitions: 1 })).status).toBe(201);
    expect(refusalOf(await site.call('PUT', '/v1/topics/kept'))).toBe('409 TOPIC_EXISTS');
    await site.publish('kept', numbered(3));
    await site.group('admin', 'ack', receiptsOf(await site.take('admin', 3, { topic: 'kept' })));
    expect(refusalOf(await site.group('admin', 'reset', { to: 1, execute: true }))).toBe('409 GROUP_ACTIVE');
    await site.group('admin', 'leave');

    expect((await site.group('admin', 'reset', { to: '24h' })).body).toMatchObject({
      executed: false,
      replayed: 3,
    });
    expect((await site.call('DELETE', '/v1/groups/admin')).body.executed).toBe(false);
    expect((await site.call('DELETE', '/v1/topics/kept?execute=false')).body.executed).toBe(false);
    expect(refusalOf(await site.call('DELETE', '/v1/topics/kept?execute=yes'))).toBe('400 INVALID_OPTION');
    expect(await read('/v1/groups/admin')).toMatchObject({ lag: 0 });
    expect(await read('/v1/topics/kept')).toMatchObject({ messages: 3, groups: ['admin'] });
    expect(valuesOf((await read('/v1/topics/kept/messages?from=1&limit=1')).messages)).toEqual([1]);

    await site.group('admin', 'reset', { to: 1, execute: true });
    expect((await read('/v1/groups')).groups).toContainEqual(
      expect.objectContaining({ group: 'admin', lag: 2 }),
    );
    await site.call('DELETE', '/v1/groups/admin?execute=true');
    await site.call('DELETE', '/v1/topics/kept?execute=true');
    expect((await read('/v1/groups/admin')).error.code).toBe('UNKNOWN_GROUP');
    expect((await read('/v1/topics')).topics.map(({ topic }) => topic)).not.toContain('kept');
  });

  test('prepared transactions are listed and decided', async () => {
    for (const id of ['yes', 'no']) {
      const transaction = await producer.begin({ id });
      await transaction.send('t-decided', id);
      await transaction.prepare();
    }
    expect((await site.call('GET', '/v1/transactions')).body.transactions).toHaveLength(2);
    expect((await site.call('POST', '/v1/transactions/no/abort')).body).toEqual({
      id: 'no',
      state: 'aborted',
    });
    expect((await site.call('POST', '/v1/transactions/yes/commit')).body).toEqual({
      id: 'yes',
      state: 'committed',
    });
    expect(valuesOf((await site.call('GET', '/v1/topics/t-decided/messages')).body.messages)).toEqual([
      'yes',
    ]);
  });

  test('a broker is reloaded, drained and removed', async ({ onTestFinished }) => {
    const first = await httpBroker();
    const second = await httpBroker({ system: { brokerId: 1 }, zookeeper: first.settings.zookeeper });
    onTestFinished(() => Promise.all([first.close(), second.close()]));
    expect((await first.call('POST', '/v1/brokers/reload', { brokerId: 1 })).body.replicas).toMatchObject([
      { problem: null },
    ]);
    await first.call('PUT', '/v1/brokers/1/drain');
    expect((await first.call('DELETE', '/v1/brokers/1/drain')).body.state).toBe('serving');
    await until(async () =>
      expect((await first.call('PUT', '/v1/brokers/1/drain')).body.state).toBe('drained'),
    );
    await second.broker.close();
    expect((await first.call('DELETE', '/v1/brokers/1')).body.executed).toBe(false);
    expect((await first.call('GET', '/v1/brokers')).body.brokers).toMatchObject([
      { up: true },
      { up: false },
    ]);
    await first.call('DELETE', '/v1/brokers/1?execute=true');
    expect((await first.call('GET', '/v1/brokers')).body.brokers).toHaveLength(1);
  });
});
