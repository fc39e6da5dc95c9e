import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { MetaqError } from '@metaq/common/protocol';
import { codecs, paths, updateNode } from '@metaq/common/zookeeper';
import { describe, expect, test } from 'vitest';
import { skipAhead } from '../../../../test/support/clock.ts';
import { brokerSite } from '../../../../test/support/embedded-broker.ts';
import { openProducer, outcomeOf } from '../../../../test/support/producers.ts';
import { openRegistry, until } from '../../../../test/support/registry.ts';
import { range, sorted, watchTopics } from '../../../../test/support/staging.ts';
import { LeaderEpoch } from '../replication/leader-epoch.ts';

const settings = { system: { numPartitions: 2 } };

/** By topic: how many more released batches its partitions take. */
const allowances = new Map<string, { left: number; refused: number }>();
const { append } = LeaderEpoch.prototype;
LeaderEpoch.prototype.append = function (log, batch, ...rest) {
  const allowance =
    batch.extensions.release === undefined ? undefined : allowances.get(log.key.split('"')[1]);
  if (!allowance || allowance.left-- > 0) return append.call(this, log, batch, ...rest);
  allowance.refused++;
  throw new MetaqError('DISK_FULL', 'Not now.');
};

async function scene(context, topic) {
  const site = await brokerSite(context);
  let { broker } = await site.start(settings);
  const { producer } = await openProducer(context, { zookeeper: site.zookeeper });
  await producer.partitions(topic);
  return {
    producer,
    zookeeper: site.zookeeper,
    watch: () => watchTopics(context, site.zookeeper, topic),
    async restart(between = () => {}) {
      await broker.close();
      await between();
      ({ broker } = await site.start(settings));
    },
    async stagedBytes() {
      const folder = join(site.dataPath, 'broker-0', 'staging');
      const names = (await readdir(folder, { recursive: true })).filter((name) => name.endsWith('.log'));
      const files = await Promise.all(names.map((name) => stat(join(folder, name))));
      return files.reduce((sum, { size }) => sum + size, 0);
    },
  };
}

describe.concurrent('a release that stops after some of its batches is finished once', () => {
  test.for([0, 1, 3])('by the next leader epochs: a transaction, after %i', async (left, context) => {
    const topic = `transaction-${left}`;
    const { producer, watch, restart } = await scene(context, topic);
    const tx = await producer.begin();
    for (const wave of range(3)) await Promise.all([0, 1].map((n) => tx.send(topic, 2 * wave + n)));
    let committing: Promise<unknown> | undefined;
    for (const allowance of [
      { left, refused: 0 },
      { left: 1, refused: 0 },
    ]) {
      if (committing) await restart(() => allowances.set(topic, allowance));
      else allowances.set(topic, allowance);
      committing ??= outcomeOf(tx.commit());
      await until(() => expect(allowance.refused).toBeGreaterThan(0));
    }
    await restart(() => allowances.delete(topic));
    expect(await committing).toBeUndefined();
    expect(sorted(await (await watch()).settled(producer))).toEqual(range(6));
  });

  test.for([0, 1])('by the next leader epoch: delayed messages, after %i', async (left, context) => {
    const topic = `delayed-${left}`;
    const { producer, watch, restart } = await scene(context, topic);
    const allowance = { left, refused: 0 };
    allowances.set(topic, allowance);
    await producer.sendBatch(
      topic,
      range(10).map((value) => ({ value, deliverAt: 1 })),
    );
    await until(() => expect(allowance.refused).toBeGreaterThan(0));
    await restart(() => allowances.delete(topic));
    const watching = await watch();
    await watching.reaches(10);
    expect(sorted(await watching.settled(producer))).toEqual(range(10));
  });
});

test('what is staged follows its topic to another id', async (context) => {
  const { producer, zookeeper, watch, restart } = await scene(context, 'adopted');
  const registry = await openRegistry(context, { zookeeper });
  await producer.send('adopted', 'delayed', { delayMs: 3_600_000 });
  const tx = await producer.begin();
  tx.send('adopted', 'prepared');
  await tx.prepare();
  await restart(() =>
    updateNode(registry, paths.topic('adopted'), codecs.topic, (node) => ({ ...node, id: node.id + 1 })),
  );
  await tx.commit();
  const watching = await watch();
  expect(await watching.settled(producer)).toEqual(['prepared']);
  context.onTestFinished(skipAhead(3_600_000));
  await watching.reaches(2);
});

test('a prepared transaction and a far message survive while what came after them is deleted', async (context) => {
  const { producer, watch, restart, stagedBytes } = await scene(context, 'kept');
  const kept = await producer.begin();
  kept.send('kept', 'prepared');
  await kept.prepare();
  await producer.send('kept', 'far', { delayMs: 3_600_000 });
  const padding = Buffer.alloc(4 << 20);
  const waste = await producer.begin();
  for (const _ of range(44)) await waste.send('kept', padding);
  await waste.abort();
  await until(async () => expect(await stagedBytes()).toBeLessThan(40 << 20));

  await restart();
  await kept.commit();
  const watching = await watch();
  expect(await watching.settled(producer)).toEqual(['prepared']);
  context.onTestFinished(skipAhead(3_600_000));
  await watching.reaches(2);
});

test('runs that are merged while they are released lose nothing, and leave nothing on the disk', async (context) => {
  const { producer, watch, restart, stagedBytes } = await scene(context, 'merged');
  const watching = await watch();
  const padding = 'x'.repeat(400);
  const count = 40_000;
  const startMs = Date.now();
  // Half fall due while the others are being sorted.
  const dueMs = (n) => startMs + (n % 2 ? 3_600_000 : 0) + ((n * 7919) % 1500);
  for (let from = 0; from < count; from += 500) {
    const messages = range(500).map((n) => ({ value: { n: from + n, padding }, deliverAt: dueMs(from + n) }));
    await producer.sendBatch('merged', messages);
  }
  await restart();
  await watching.reaches(count / 2);
  expect(await watching.settled(producer)).toHaveLength(count / 2);

  context.onTestFinished(skipAhead(3_600_000));
  await watching.reaches(count);
  expect(sorted((await watching.settled(producer)).map(({ n }) => n))).toEqual(range(count));
  expect(watching.seen.filter(({ tag, value, timestamp }) => !tag && timestamp < dueMs(value.n))).toEqual([]);
  await until(async () => expect(await stagedBytes()).toBeLessThan(4096));
});
