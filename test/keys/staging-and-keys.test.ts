import { createAdmin } from '@metaq/admin';
import { codecs, paths, readNode } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { brokerSite } from '../support/embedded-broker.ts';
import { openProducer } from '../support/producers.ts';
import { openRegistry, until } from '../support/registry.ts';
import { range, watchTopics } from '../support/staging.ts';

const KEYS = range(16).map((n) => `key-${n}`);

async function scene(context) {
  const site = await brokerSite(context);
  const { zookeeper } = site;
  await site.start();
  const [{ producer }, registry] = await Promise.all([
    openProducer(context, { zookeeper }),
    openRegistry(context, { zookeeper }),
  ]);
  const sendAll = (sender, value, options = {}) =>
    Promise.all(KEYS.map((key) => sender.send('t', value, { key, ...options })));
  await sendAll(producer, 0);
  const watch = await watchTopics(context, zookeeper, 't');
  return {
    ...{ site, producer, sendAll, watch },
    isSealed: async () =>
      !!(await readNode(registry, paths.topic('t'), codecs.topic)).value.keys.generations[1]?.seals,
    reports: (text) => until(() => expect(site.logged.join('\n')).toContain(text)),
    async hasOrder(values) {
      await watch.reaches(values.length * KEYS.length);
      for (const key of KEYS)
        expect(watch.seen.filter((message) => message.key === key).map(({ value }) => value)).toEqual(values);
    },
  };
}

test.concurrent('a seal waits for an open transaction, and holds a newer one back', async (context) => {
  const { site, producer, sendAll, isSealed, reports, hasOrder } = await scene(context);
  const older = await producer.begin();
  await sendAll(older, 2);
  await site.start({ system: { brokerId: 1 } });
  await reports('Transactions have yet to end');
  const newer = await producer.begin();
  const held = sendAll(newer, 4);
  await sendAll(producer, 1);
  await sendAll(older, 3);
  expect([await isSealed(), await Promise.race([held, 'held'])]).toEqual([false, 'held']);

  await older.commit();
  expect(new Set((await held).map(({ partition }) => partition))).toEqual(new Set(['0-0', '1-0']));
  await newer.commit();
  await hasOrder([0, 1, 2, 3, 4]);
});

test.concurrent('a prepared transaction postpones a seal, holds nothing back and is reported', async (context) => {
  const { site, producer, sendAll, isSealed, reports, hasOrder } = await scene(context);
  const prepared = await producer.begin({ id: 'forgotten' });
  await sendAll(prepared, 2);
  await prepared.prepare();
  await site.start({ system: { brokerId: 1 } });
  await reports('"forgotten" is prepared');
  await producer.transaction((tx) => sendAll(tx, 1));
  expect(await isSealed()).toBe(false);
  await prepared.commit();
  await until(async () => expect(await isSealed()).toBe(true));
  await producer.transaction((tx) => sendAll(tx, 3));
  await hasOrder([0, 1, 2, 3]);
});

test.concurrent('a drain does not wait for the delayed messages of a deleted topic', async (context) => {
  const { site, producer } = await scene(context);
  await using admin = await createAdmin({ zookeeper: site.zookeeper });
  await producer.send('deleted', 'never', { delayMs: 86_400_000 });
  await admin.deleteTopic('deleted', { execute: true });
  await site.start({ system: { brokerId: 1 } });
  await admin.drainBroker(0, { acceptDataLoss: true });
  expect(await admin.brokers()).toMatchObject([{ brokerId: 0, state: 'drained' }, { brokerId: 1 }]);
});

test.concurrent('a drain waits for what is staged, and delayed messages follow their keys meanwhile', async (context) => {
  const { site, producer, sendAll, watch } = await scene(context);
  await using admin = await createAdmin({ zookeeper: site.zookeeper });
  const last = await producer.begin({ id: 'last' });
  await last.send('t', 'prepared');
  await last.prepare();
  await site.start({ system: { brokerId: 1 } });
  const seen = [];
  const draining = admin.drainBroker(0, {
    acceptDataLoss: true,
    onProgress: ({ waitingFor }) => seen.push(...waitingFor),
  });
  await until(() => expect(seen.join()).toContain('"last" is prepared'));

  const dueMs = Date.now() + 3000;
  await sendAll(producer, 'waiting', { deliverAt: dueMs });
  await last.commit();
  let rounds = 0;
  for (let partitions = ['0-0']; partitions.includes('0-0'); rounds++)
    partitions = (await sendAll(producer, `moving ${rounds}`, { delayMs: 1 })).map(
      ({ partition }) => partition,
    );
  await draining;
  expect(Date.now()).toBeGreaterThan(dueMs);
  await watch.reaches((rounds + 2) * KEYS.length + 1);
  const expected = [...range(rounds).map((round) => `moving ${round}`), 0, 'waiting'].flatMap((value) =>
    KEYS.map(() => value),
  );
  expect(watch.values().sort()).toEqual([...expected, 'prepared'].sort());
});
