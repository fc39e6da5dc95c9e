/** The steps of docs/runbook.md, by their commands. */
import { execFile } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { type ClusterOptions, type LocalBroker, startCluster } from '@metaq/testing';
import { expect, type TestContext, test } from 'vitest';
import { runCommand, scratchFolder } from '../support/command.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';
import { freshRoot } from '../support/zookeeper.ts';

const tar = (...args: string[]) => promisify(execFile)('tar', args);

async function site(context: TestContext, options: ClusterOptions = {}) {
  const cluster = await startCluster(options);
  context.onTestFinished(() => cluster.close());
  return { cluster, ...clientsOf(cluster.zookeeper) };
}

function clientsOf(zookeeper: string) {
  return {
    async send(...values: string[]) {
      const producer = await createProducer({ zookeeper, logger: QUIET });
      const results = await producer.sendBatch(
        't',
        values.map((value) => ({ value, key: value })),
      );
      await producer.close();
      return results;
    },
    /** What a group gets, gaps included, up to the messages `last`. */
    async readTo(last: string | string[], group: string) {
      const consumer = await createConsumer({ zookeeper, group, logger: QUIET });
      const seen: unknown[] = [];
      // What was staged is lost too, and has a gap of its own.
      consumer.on('gap', () => seen.at(-1) === '(gap)' || seen.push('(gap)'));
      await consumer.subscribe('t', ({ value }) => void seen.push(value));
      await until(() => expect(seen).toEqual(expect.arrayContaining([last].flat())));
      await consumer.close();
      return seen;
    },
  };
}

/** Gives the function that restores it. */
async function backUp(replica: LocalBroker) {
  const { dataFolder } = replica;
  const archive = join(scratchFolder(), 'backup.tar');
  await replica.stop();
  await tar('-C', dirname(dataFolder), '-cf', archive, basename(dataFolder));
  await replica.restart();
  await replica.inSync();
  return async () => {
    await rm(dataFolder, { recursive: true, force: true });
    await tar('-C', dirname(dataFolder), '-xf', archive);
  };
}

test.concurrent('a broker restored from a backup says what it lost, and uses no offset twice', async (context) => {
  const { cluster, send, readTo } = await site(context);
  const [broker] = cluster.brokers;
  await send('saved');
  const restore = await backUp(broker);
  let [{ offset: highest }] = await send('lost');
  await readTo('lost', 'ahead');

  for (const value of ['after one restore', 'after another']) {
    await broker.stop();
    await restore();
    await expect(broker.restart()).rejects.toThrow('is an earlier copy');
    await broker.restart({}, ['--accept-data-loss']);
    const [{ offset }] = await send(value);
    expect(offset).toBeGreaterThan(highest);
    highest = offset;
    expect(await readTo(value, 'ahead')).toEqual(['(gap)', value]);
  }
  await broker.restart();
  expect(await readTo('after another', 'new')).toEqual(['saved', '(gap)', 'after another']);
});

test.concurrent('a restored replica catches up, and leads only when told that the others are gone', async (context) => {
  const { cluster, send, readTo } = await site(context, { replicas: 2 });
  const [first, second] = cluster.brokers;
  await send('saved');
  const restore = await backUp(second);
  await send('later');

  // The registry has both in sync.
  await Promise.all([first.kill(), second.kill()]);
  await restore();
  await second.restart();
  await until(async () => {
    const reply = await fetch(`http://127.0.0.1:${second.httpPort}/readyz`);
    expect(await reply.text()).toContain('--accept-data-loss');
  });
  await first.restart();
  await second.inSync();
  await first.stop();
  expect(await readTo('later', 'g')).toEqual(['saved', 'later']);

  await second.stop();
  await rm(first.dataFolder, { recursive: true });
  await restore();
  await second.restart({}, ['--accept-data-loss']);
  await first.restart();
  await send('new');
  expect(await readTo('new', 'other')).toEqual(['saved', '(gap)', 'new']);
});

test.concurrent("after ZooKeeper's data is lost, keys that had moved still flow, and a group is put back near where it was", async (context) => {
  const { cluster, send, readTo } = await site(context);
  const [broker] = cluster.brokers;
  await send('read');
  await readTo('read', 'billing');
  const time = new Date().toISOString();
  await runCommand(['topics', 'alter', 't', '--partitions', '2', '-z', cluster.zookeeper]);
  await until(async () =>
    expect((await send('unread', 'a', 'b', 'c')).map(({ partition }) => partition)).toContain('0-1'),
  );

  const zookeeper = freshRoot();
  const empty = { zookeeper: { 'zk.zkConnect': zookeeper } };
  await expect(broker.restart(empty)).rejects.toThrow('--adopt-registry');
  await broker.restart(empty, ['--adopt-registry']);
  const reset = ['groups', 'reset', 'billing', '--topic', 't', '--to', time, '--execute', '-z', zookeeper];
  expect(await runCommand(reset)).toMatchObject({ status: 0 });
  await broker.restart();
  const clients = clientsOf(zookeeper);
  const seen = await clients.readTo(['unread', 'a', 'b', 'c'], 'billing');
  expect(seen).not.toContain('read');
  await clients.send('d', 'e', 'f', 'g');
  await clients.readTo(['d', 'e', 'f', 'g'], 'billing');
});
