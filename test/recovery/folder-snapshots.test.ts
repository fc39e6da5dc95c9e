/** Folders restored from snapshots of running brokers, by the steps of docs/runbook.md. */
import { readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { ClusterOptions, LocalBroker } from '@metaq/testing';
import { describe, expect, type TestContext, test } from 'vitest';
import { scratchFolder } from '../support/command.ts';
import { openConsumer, ownCluster } from '../support/consumers.ts';
import { untilCounterRises } from '../support/counters.ts';
import { openProducer } from '../support/producers.ts';
import { openRegistry, until } from '../support/registry.ts';
import { snapshotFolder } from '../support/snapshots.ts';

async function site(context: TestContext, options: ClusterOptions = {}) {
  const cluster = await ownCluster(context, options);
  const { zookeeper } = cluster;
  const { producer } = await openProducer(context, { zookeeper });
  const registry = await openRegistry(context, { zookeeper });

  async function follow(group?: string) {
    const { consumer } = await openConsumer(context, { zookeeper, group, from: 'earliest' });
    const seen: unknown[] = [];
    consumer.on('gap', () => seen.at(-1) === '(gap)' || seen.push('(gap)'));
    await consumer.subscribe('t', ({ value }) => void seen.push(value));
    return { consumer, seen, gets: (last: string) => until(() => expect(seen).toContain(last)) };
  }
  return {
    cluster,
    registry,
    follow,
    send: async (value: string) => (await producer.send('t', value, { key: 'k' })).offset,
    async readTo(last: string, group: string) {
      const { consumer, seen, gets } = await follow(group);
      await gets(last);
      await consumer.close();
      return seen;
    },
    async snapshot(replica: LocalBroker) {
      const restore = await snapshotFolder(replica, join(scratchFolder(), 'copy'));
      return {
        restore,
        /** Restores it as if the broker had died before its counter rose again. */
        async restoreLastSecond() {
          const files = [0, 1].map((copy) => join(replica.dataFolder, `counter.${copy}`));
          const contents = await Promise.all(files.map((file) => readFile(file)));
          await restore();
          await Promise.all(files.map((file, copy) => writeFile(file, contents[copy])));
        },
      };
    },
  };
}

describe.concurrent('a snapshot of a running broker', () => {
  test('is recognised like any other backup, and a crash is not', async (context) => {
    const { cluster, registry, send, readTo, snapshot } = await site(context);
    const [broker] = cluster.brokers;
    await send('saved');
    await broker.kill();
    await broker.restart();
    const { restore } = await snapshot(broker);
    const lost = await send('lost');
    await readTo('lost', 'ahead');
    await untilCounterRises(registry, broker, () => send('also lost'));

    await broker.kill();
    await restore();
    await expect(broker.restart()).rejects.toThrow('is an earlier copy');
    await broker.restart({}, ['--accept-data-loss']);
    expect(await send('new')).toBeGreaterThan(lost + 1);
    expect(await readTo('new', 'ahead')).toEqual(['(gap)', 'new']);
    expect(await readTo('new', 'other')).toEqual(['saved', '(gap)', 'new']);
  });

  test('of a follower does not lead without the messages that it lacks', async (context) => {
    const { cluster, registry, send, readTo, snapshot } = await site(context, { replicas: 2 });
    const [leader, follower] = cluster.brokers;
    await send('saved');
    const { restore } = await snapshot(follower);
    await untilCounterRises(registry, follower, () => send('later'));
    // The leader goes first, so that the follower stays in the in-sync set.
    await leader.kill();
    await follower.stop();
    await restore();
    await follower.restart();
    await until(async () => {
      const reply = await fetch(`http://127.0.0.1:${follower.httpPort}/readyz`);
      expect(await reply.text()).toContain('--accept-data-loss');
    });
    await rm(leader.dataFolder, { recursive: true });
    await follower.restart({}, ['--accept-data-loss']);
    await send('new');
    expect(await readTo('new', 'g')).toEqual(['saved', '(gap)', 'new']);
  });

  test('of every replica, from their last second, is known by a group', async (context) => {
    const { cluster, send, readTo, snapshot } = await site(context, { replicas: 2 });
    await send('saved');
    const snapshots = await Promise.all(cluster.brokers.map(snapshot));
    const lost = await send('lost');
    await readTo('lost', 'g');
    // Frozen first, so that neither sees the other go.
    for (const { pid } of cluster.brokers) process.kill(pid, 'SIGSTOP');
    await Promise.all(cluster.brokers.map((replica) => replica.kill()));
    for (const { restoreLastSecond } of snapshots) await restoreLastSecond();
    await Promise.all(cluster.brokers.map((replica) => replica.restart()));
    expect(await send('new')).toBeGreaterThan(lost);
    expect(await readTo('new', 'other')).toEqual(['saved', '(gap)', 'new']);
  });

  test('from its last second is known by a group, by a reader, or by the flag', async (context) => {
    const { cluster, send, readTo, follow, snapshot } = await site(context);
    const [broker] = cluster.brokers;
    await send('saved');
    const loseLastSecond = async (value: string, witness: () => Promise<unknown>, flags: string[] = []) => {
      const { restoreLastSecond } = await snapshot(broker);
      const offset = await send(value);
      await witness();
      await broker.kill();
      await restoreLastSecond();
      await broker.restart({}, flags);
      return offset;
    };

    let lost = await loseLastSecond('read by a group', () => readTo('read by a group', 'g'));
    expect(await send('one')).toBeGreaterThan(lost);
    expect(await readTo('one', 'g')).toEqual(['(gap)', 'one']);

    const reader = await follow();
    lost = await loseLastSecond('read by a reader', () => reader.gets('read by a reader'));
    await until(() => expect(reader.seen.slice(-2)).toEqual(['read by a reader', '(gap)']));
    expect(await send('two')).toBeGreaterThan(lost);
    await reader.gets('two');
    await reader.consumer.close();

    lost = await loseLastSecond('read by nobody', async () => {}, ['--accept-data-loss']);
    expect(await send('three')).toBeGreaterThan(lost);
    expect(await readTo('three', 'other')).toEqual([
      'saved',
      '(gap)',
      'one',
      '(gap)',
      'two',
      '(gap)',
      'three',
    ]);
  });
});
