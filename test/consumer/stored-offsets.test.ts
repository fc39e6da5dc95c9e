import { join } from 'node:path';
import { paths } from '@metaq/common/zookeeper';
import { createConsumer, fileOffsetStore } from '@metaq/consumer';
import { describe, expect, test } from 'vitest';
import { adminSite, numbered, valuesOf } from '../support/admin.ts';
import { openProducer } from '../support/producers.ts';
import { openRegistry, until } from '../support/registry.ts';
import { freshRoot } from '../support/zookeeper.ts';

const upTo = (count: number) => valuesOf(numbered(count));

/** A store without `commit`, whose handler stores each offset. It refuses an epoch that has gone back. */
function handlerStore() {
  const row = { epoch: -1, offset: undefined };
  return {
    row,
    async claim(_group, _topic, _partition, epoch) {
      if (epoch < row.epoch) throw new Error(`epoch ${epoch} is below ${row.epoch}`);
      row.epoch = epoch;
      return row.offset;
    },
  };
}

/** Reads up to the message `last` as the group `g`, and gives the values with the epoch that they came in. */
async function readTo(options, last: unknown) {
  const consumer = await createConsumer({ group: 'g', ...options });
  const read = { values: [], epoch: -1 };
  await consumer.subscribe('t', ({ value, offset }, { epoch }) => {
    read.values.push(value);
    read.epoch = epoch;
    if (options.offsetStore?.row) options.offsetStore.row.offset = offset + 1;
  });
  await until(() => {
    if (read.values.includes(last)) return;
    expect.fail(JSON.stringify(consumer.health()));
  }).finally(() => consumer.close());
  return read;
}

describe.concurrent('an offset store', () => {
  test.for(['file', 'handler'])(
    '(%s) skips nothing of a topic that was made again',
    async (kind, context) => {
      const { start, admin, producer, options, dataPath } = await adminSite(context);
      await start();
      const offsetStore = kind === 'file' ? fileOffsetStore(join(dataPath, 'offsets.json')) : handlerStore();
      const member = { ...options, offsetStore };
      await producer.sendBatch('t', numbered(5));
      await readTo(member, 4);

      await admin.deleteGroup('g', { execute: true });
      await admin.deleteTopic('t', { execute: true });
      await admin.createTopic('t');
      // An owner that handles nothing leaves the stale offset in a store without `commit`.
      const idle = await createConsumer({ group: 'g', ...member });
      await idle.subscribe('t', () => {});
      await until(() => expect(idle.assignment()).toHaveLength(1));
      await idle.close();

      await producer.sendBatch('t', numbered(8));
      expect((await readTo(member, 7)).values).toEqual(upTo(8));
      await admin.deleteGroup('g', { execute: true });
      await producer.send('t', 'next');
      expect((await readTo(member, 'next')).values).toEqual(['next']);
    },
  );

  test('takes its consumer back after each loss of ZooKeeper, and repeats nothing', async (context) => {
    const { start, producer, options, dataPath } = await adminSite(context);
    let { broker } = await start();
    const offsetStore = fileOffsetStore(join(dataPath, 'offsets.json'));
    await producer.sendBatch('t', numbered(3));
    await readTo({ ...options, offsetStore }, 2);
    // As version 0.1.0 would have left it, on an ensemble that has had 5,000 elections.
    let epoch = 5000 * 2 ** 32;
    await offsetStore.claim('g', 't', '0-0', epoch);

    for (const value of ['after one loss', 'after another']) {
      await broker.close();
      const zookeeper = freshRoot();
      ({ broker } = await start({ zookeeper: { 'zk.zkConnect': zookeeper } }, { adoptRegistry: true }));
      const { producer } = await openProducer(context, { zookeeper });
      await producer.send('t', value);
      const read = await readTo({ ...options, zookeeper, offsetStore }, value);
      expect(read.values).toEqual([value]);
      expect(read.epoch).toBeGreaterThan(epoch);
      epoch = read.epoch + 100 * 2 ** 32;
      await offsetStore.claim('g', 't', '0-0', epoch);
    }
  });
});

describe.concurrent("a handler's epoch", () => {
  test('rises when a group that began before its topic is made again', async (context) => {
    const { start, admin, producer, options } = await adminSite(context);
    await start();
    await producer.send('t', 'first');
    const before = await readTo(options, 'first');
    await admin.deleteGroup('g', { execute: true });
    // Such a group has no offset nodes until its partitions are claimed.
    const registry = await openRegistry(context, options);
    await registry.ensure(paths.starts('g'));
    await registry.create(paths.start('g', 't'), JSON.stringify({ at: 'earliest', offsets: {} }));
    expect((await readTo(options, 'first')).epoch).toBeGreaterThan(before.epoch);
  });

  test('rises in a running consumer when a broker raises the base', async (context) => {
    const { start, producer, options, closing } = await adminSite(context);
    await start();
    const consumer = closing(await createConsumer({ ...options, group: 'g' }));
    const epochs = [];
    await producer.send('t', 'before');
    await consumer.subscribe('t', (_, { epoch }) => void epochs.push(epoch));
    await until(() => expect(epochs).toHaveLength(1));

    const registry = await openRegistry(context, options);
    const cluster = JSON.parse((await registry.read(paths.cluster)).data);
    const assigned = new Promise((resolve) => consumer.on('assigned', resolve));
    await registry.write(paths.cluster, JSON.stringify({ ...cluster, epochBase: 2 ** 48 }));
    await assigned;
    await producer.send('t', 'after');
    await until(() => expect(epochs.at(-1)).toBeGreaterThan(2 ** 48));
  });
});
