/** Each folder in fixtures/ is what one version stored. `FREEZE=format-2 npm test -- stored-formats` adds one. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { createAdmin } from '@metaq/admin';
import { createProducer } from '@metaq/producer';
import { expect, type TestContext, test } from 'vitest';
import { CHECKOUT, runCommand, scratchFolder } from '../support/command.ts';
import { freeze, readRecords, thaw } from '../support/frozen-cluster.ts';
import { QUIET } from '../support/quiet.ts';

const FIXTURES = join(CHECKOUT, 'test/fixtures');

const byPlace = (records) =>
  Object.fromEntries(records.map((record) => [`${record.partition}@${record.offset}`, record]));

async function expectWhole(context: TestContext, folder: string) {
  const { cluster, contents } = await thaw(context, folder);
  const { zookeeper } = cluster;
  for (const [topic, records] of Object.entries(contents.topics))
    expect(byPlace(await readRecords(zookeeper, topic, records.length))).toEqual(byPlace(records));

  // The group goes on from its offsets, and across the seals in each key's order.
  const { orders } = contents.topics;
  const unread = orders.filter(({ headers }) => headers.step !== '0');
  const billed = await readRecords(zookeeper, 'orders', unread.length, 'billing');
  expect(byPlace(billed)).toEqual(byPlace(unread));
  for (const { key } of billed) {
    const steps = billed.filter((record) => record.key === key).map(({ headers }) => headers.step);
    expect(steps).toEqual(['1', '2']);
  }

  await using admin = await createAdmin({ zookeeper, logger: QUIET });
  await admin.redriveGroup('billing', { execute: true });
  expect(await readRecords(zookeeper, 'orders', 1, 'billing')).toMatchObject([{ id: contents.deadLetterId }]);

  await using producer = await createProducer({ zookeeper, logger: QUIET });
  const prepared = await producer.prepared();
  expect(prepared.map(({ id }) => id)).toEqual(['invoice-7']);
  await prepared[0].commit();
  const staged = await readRecords(zookeeper, 'staged', 2);
  expect(staged.map(({ value }) => value).sort()).toEqual(['delayed', 'prepared']);

  const last = unread.findLast(({ headers }) => headers.step === '2');
  const sent = await producer.send('orders', 'new', { key: last.key });
  expect(sent.partition).toBe(last.partition);
  expect(sent.offset).toBe(orders.filter(({ partition }) => partition === last.partition).length);

  await cluster.brokers[0].stop();
  expect(await runCommand(['verify', cluster.brokers[0].dataFolder])).toMatchObject({ status: 0 });
}

test.concurrent('what this version stores opens whole', async (context) => {
  const { FREEZE } = process.env;
  const folder = FREEZE ? join(FIXTURES, FREEZE) : join(scratchFolder(), 'frozen');
  await freeze(context, folder);
  await expectWhole(context, folder);
});

test.concurrent.for(readdirSync(FIXTURES))('%s opens whole', (name, context) =>
  expectWhole(context, join(FIXTURES, name)),
);
