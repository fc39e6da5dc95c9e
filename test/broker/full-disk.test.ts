import { randomBytes } from 'node:crypto';
import { readdir, readFile, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { adminSite } from '../support/admin.ts';
import { valuesIn } from '../support/batches.ts';
import { skipAhead } from '../support/clock.ts';
import { openProducer } from '../support/producers.ts';
import { until } from '../support/registry.ts';
import { fillDisk, smallDisk } from '../support/small-disk.ts';
import { range, sorted, watchTopics } from '../support/staging.ts';

const HOUR_MS = 3_600_000;
const PADDING = randomBytes(100_000);

/** A broker whose replicas each have a small disk of these sizes. */
async function scene(context, sizes: string[], topicSettings = {}) {
  const disks = await Promise.all(sizes.map((size) => smallDisk(context, size)));
  const site = await adminSite(context);
  const brokers = [];
  const restart = async (replicaId: number) => {
    await brokers[replicaId]?.close();
    const system = { dataPath: disks[replicaId], replicaId, numPartitions: 1, minInSync: sizes.length };
    const settings = {
      system,
      topics: { '*': topicSettings },
      zookeeper: { 'zk.zkSessionTimeoutMs': 20_000 },
    };
    brokers[replicaId] = (await site.start(settings)).broker;
  };
  for (const replicaId of disks.keys()) await restart(replicaId);
  await until(() => expect(brokers.map((broker) => broker.readiness().ready)).not.toContain(false));
  await site.producer.send('t', 'first', { tag: 'mark' });
  const { producer: hasty } = await openProducer(context, {
    zookeeper: site.zookeeper,
    deliveryTimeoutMs: 3000,
  });

  /** Sends until the disk is full, and gives the numbers that were acknowledged. */
  async function sendUntilFull(topic: string, optionsOf = (_: number) => ({}), atOnce = 10) {
    const acknowledged = [];
    for (let start = 0; ; start += atOnce) {
      const numbers = range(atOnce).map((n) => start + n);
      const sends = numbers.map((n) => hasty.send(topic, { n, PADDING }, optionsOf(n)));
      const results = await Promise.allSettled(sends);
      acknowledged.push(...numbers.filter((_, at) => results[at].status === 'fulfilled'));
      if (results.some(({ reason }) => reason?.code === 'DISK_FULL')) return acknowledged;
      // A test that has timed out must not go on sending.
      context.signal.throwIfAborted();
    }
  }
  const expectDelivered = async (numbers: number[]) => {
    const { values } = await watchTopics(context, site.zookeeper, 't');
    const delivered = () => values().map(({ n }) => n);
    await until(() => expect(numbers.filter((n) => !delivered().includes(n))).toEqual([]));
    expect(sorted(delivered())).toEqual(sorted([...new Set(delivered())]));
  };
  const untilReserved = async () => {
    for (const [replicaId, disk] of disks.entries()) {
      const reserve = join(disk, replicaId === 0 ? 'broker-0' : `broker-0-${replicaId}`, 'reserve');
      await until(async () => expect((await readFile(reserve)).length).toBeGreaterThan(2_000_000));
    }
  };
  /** Resolves once the broker has had its turn to reserve space, and another program has taken all the rest. */
  const fillFromOutside = async (filled = disks) => {
    await untilReserved();
    for (const disk of filled) await fillDisk(disk, { isBlocking: true });
  };
  const freeBytes = async () => {
    const { bavail, bsize } = await statfs(disks[0]);
    return bavail * bsize;
  };
  return {
    ...site,
    disks,
    restart,
    sendUntilFull,
    expectDelivered,
    untilReserved,
    fillFromOutside,
    freeBytes,
  };
}

describe('on a full disk', () => {
  test.for([
    ['alone', ['64m'], 10],
    ['with a follower that it needs, whose disk is smaller', ['256m', '64m'], 10],
    ['when a flood of them has filled that follower', ['256m', '64m'], 600],
  ] as const)('a broker releases all its delayed messages, %s', async ([, sizes, atOnce], context) => {
    const { sendUntilFull, expectDelivered } = await scene(context, [...sizes]);
    // Every run has some of the earliest and some of the latest, so none can be deleted before the end.
    const startMs = Date.now() + HOUR_MS;
    const numbers = await sendUntilFull('t', (n) => ({ deliverAt: startMs + (n % 10) }), atOnce);
    expect(numbers.length).toBeGreaterThan(100);
    context.onTestFinished(skipAhead(HOUR_MS + 1000));
    await expectDelivered(numbers);
  });

  test.for([
    ['alone', ['96m']],
    ['with a follower', ['96m', '96m']],
  ] as const)(
    'that another program has filled, a broker restarts and releases more than its reserve, %s',
    async ([, sizes], context) => {
      const { producer, restart, expectDelivered, fillFromOutside } = await scene(context, [...sizes]);
      const numbers = range(200);
      for (const n of numbers) await producer.send('t', { n, PADDING }, { delayMs: HOUR_MS });
      await fillFromOutside();
      await restart(0);
      context.onTestFinished(skipAhead(HOUR_MS));
      await expectDelivered(numbers);
    },
  );

  test('of a follower alone, a leader with plenty of space releases no more at a time than fits there', async (context) => {
    const { producer, disks, expectDelivered, fillFromOutside } = await scene(context, ['512m', '96m']);
    const numbers = range(200);
    for (const n of numbers) await producer.send('t', { n, PADDING }, { delayMs: HOUR_MS });
    await fillFromOutside(disks.slice(1));
    context.onTestFinished(skipAhead(HOUR_MS));
    await expectDelivered(numbers);
  });

  test('transactions commit and abort, and their space comes back', async (context) => {
    const { producer, expectDelivered, fillFromOutside, freeBytes } = await scene(context, ['96m']);
    const [kept, dropped] = [await producer.begin(), await producer.begin()];
    for (const n of range(100)) await Promise.all([kept, dropped].map((tx) => tx.send('t', { n, PADDING })));
    await fillFromOutside();
    await dropped.abort();
    await kept.commit();
    await expectDelivered(range(100));
    await producer.send('t', 'taken again');
    await until(async () => expect(await freeBytes()).toBeGreaterThan(5_000_000));
  });

  test('a small topic that is being deleted does not hold up the deletion of a large one', async (context) => {
    const { admin, producer, sendUntilFull } = await scene(context, ['8m']);
    await sendUntilFull('large');
    await admin.deleteTopic('t', { execute: true });
    await admin.deleteTopic('large', { execute: true });
    await producer.send('new', 'taken again');
  });

  test('archives are compressed, with every message in them', async (context) => {
    const policy = { deletePolicy: 'archive,30s,true', deleteWhen: '* * * * * ?' };
    const { producer, disks, untilReserved, fillFromOutside } = await scene(context, ['48m'], policy);
    // The disk then fills right after the sends, which are larger than the reserve, and before an idle checkpoint.
    await untilReserved();
    for (const n of range(100)) await producer.send('t', `${n}`.padEnd(100_000));
    await fillFromOutside();
    context.onTestFinished(skipAhead(HOUR_MS));
    const archived = async () => {
      const names = (await readdir(disks[0], { recursive: true })).filter((name) => name.endsWith('.arc.gz'));
      const files = await Promise.all(names.sort().map((name) => readFile(join(disks[0], name))));
      return [...valuesIn(Buffer.concat(files.map((file) => gunzipSync(file)))).keys()];
    };
    await until(async () => expect(await archived()).toEqual(range(101)));
    await producer.send('t', 'taken again');
  });
});
