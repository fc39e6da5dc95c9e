import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { TransactionCoordinator } from '@metaq/common/client';
import { readTransaction, transactionTokens } from '@metaq/common/zookeeper';
import { describe, expect, test, vi } from 'vitest';
import { batchOf, batchWith } from '../../../../test/support/batches.ts';
import { skipAhead } from '../../../../test/support/clock.ts';
import { openConsumer } from '../../../../test/support/consumers.ts';
import { brokerSite, topicOn } from '../../../../test/support/embedded-broker.ts';
import { openProducer } from '../../../../test/support/producers.ts';
import { openRegistry, until } from '../../../../test/support/registry.ts';
import { range, watchTopics } from '../../../../test/support/staging.ts';
import { StagingEventLog } from './event-log.ts';
import { TransactionSweeper } from './transaction-sweeper.ts';

const VICTIM = 'the victim of damage';

/** A batch as a producer sends it with a due time long past. */
function delayedBatchOf(text: string) {
  return batchWith([{ value: Buffer.from(text), dueMs: 0 }], {
    kind: 'staging',
    extensions: { delayed: true },
  });
}

async function scene(context, settings = {}) {
  const site = await brokerSite(context);
  let running = await site.start(settings);
  const { producer } = await openProducer(context, { zookeeper: site.zookeeper });
  await producer.partitions('t');
  const segments = async (folder: string) => {
    const path = join(site.dataPath, 'broker-0', folder);
    const names = await readdir(path, { recursive: true });
    return names.filter((name) => name.endsWith('.log')).map((name) => join(path, name));
  };
  const holds = async (folder: string, text: string) =>
    (await Promise.all((await segments(folder)).map((path) => readFile(path)))).some((bytes) =>
      bytes.includes(text),
    );
  return {
    ...{ site, producer, holds },
    stop: () => running.broker.close(),
    async start() {
      running = await site.start(settings);
    },
    topic: async () => topicOn(await running.connect()),
    /** Restarts the broker with a bit flipped wherever the folder has the victim. */
    async damage(folder: string, victim = VICTIM) {
      await running.broker.close();
      expect(await holds(folder, victim)).toBe(true);
      for (const path of await segments(folder)) {
        const bytes = await readFile(path);
        for (let at = bytes.indexOf(victim); at >= 0; at = bytes.indexOf(victim)) bytes[at] ^= 1;
        await writeFile(path, bytes);
      }
      running = await site.start(settings);
    },
    async read() {
      const { consumer } = await openConsumer(context, { zookeeper: site.zookeeper });
      const found = [];
      consumer.on('gap', ({ partition, fromOffset, toOffset, reason }) =>
        found.push(`${toOffset - fromOffset} lost to ${reason} in ${partition}`),
      );
      await consumer.subscribe('t', ({ value }) => void found.push(value));
      return found;
    },
  };
}

/** Enough behind what is staged for the broker to take a snapshot of that. */
async function forceSnapshot({ producer, holds }) {
  const waste = await producer.begin();
  for (const _ of range(2)) await waste.send('t', Buffer.alloc(3 << 20));
  await waste.abort();
  await until(async () => expect(await holds('staging', 'snapshot')).toBe(true));
  await producer.transaction((tx) => tx.send('t', 'before', { partition: '0-0' }));
}

describe('consumers are told of damage', () => {
  const twoPartitions = { system: { numPartitions: 2 } };

  test("to a transaction's messages, in their location", async (context) => {
    const { producer, holds, damage, read } = await scene(context, twoPartitions);
    const tx = await producer.begin();
    for (const values of [['first'], [VICTIM, 'beside it'], ['last']])
      await Promise.all(values.map((value) => tx.send('t', value, { partition: '0-0' })));
    await tx.prepare();
    await forceSnapshot({ producer, holds });
    await damage('staging');
    await tx.commit();
    const found = await read();
    await until(() => expect(found).toEqual(['before', 'first', '2 lost to damage in 0-0', 'last']));
  });

  test('to delayed messages, when they are due', async (context) => {
    const { producer, holds, damage, read } = await scene(context, twoPartitions);
    const deliverAt = Date.now() + 3_600_000;
    await producer.sendBatch(
      't',
      range(3).map(() => ({ value: VICTIM, partition: '0-0', deliverAt })),
    );
    await producer.send('t', 'spared', { partition: '0-0', deliverAt: deliverAt + 1 });
    await forceSnapshot({ producer, holds });
    await damage('staging');
    const found = await read();
    context.onTestFinished(skipAhead(3_600_000));
    await until(() => expect(found).toEqual(['before', '3 lost to damage in 0-0', 'spared']));
  });

  test('in every partition, if it took the note of where the messages were going', async (context) => {
    const { producer, damage, read } = await scene(context, twoPartitions);
    await producer.sendBatch('t', [{ value: VICTIM, delayMs: 86_400_000 }]);
    await damage('staging');
    const found = await read();
    await until(() =>
      expect(found.toSorted()).toEqual(['1 lost to damage in 0-0', '1 lost to damage in 0-1']),
    );
  });
});

test.for([1, 2])(
  'what is released stays so when damage takes the note of that, over %i starts',
  async (starts, context) => {
    // So that the notes are all that says what is staged, and the commit is left for the broker to finish.
    const mocks = [
      vi.spyOn(StagingEventLog.prototype, 'isSnapshotCheap', 'get').mockReturnValue(false),
      vi.spyOn(TransactionCoordinator.prototype, 'forget').mockResolvedValue(),
      vi.spyOn(TransactionSweeper.prototype, 'run').mockResolvedValueOnce(),
      vi.spyOn(StagingEventLog.prototype, 'snapshot'),
    ];
    const [isSnapshotCheap, , sweep, snapshot] = mocks;
    context.onTestFinished(() => mocks.forEach((mock) => void mock.mockRestore()));
    const { site, producer, damage, read, stop, start } = await scene(context);
    await producer.transaction((tx) => tx.send('t', 'committed'));
    await producer.send('t', 'due', { deliverAt: 1 });
    const found = await read();
    await until(() => expect(found).toEqual(['committed', 'due']));

    if (starts === 2) {
      sweep.mockResolvedValueOnce();
      isSnapshotCheap.mockRestore();
    }
    await damage('staging', 'discarded');
    if (starts === 2) {
      // The next replay begins at this snapshot, and so sees no damage.
      await until(() => expect(snapshot).toHaveResolved());
      await stop();
      await start();
    }
    const registry = await openRegistry(context, { zookeeper: site.zookeeper });
    const [token] = await transactionTokens(registry);
    await until(async () =>
      expect((await readTransaction(registry, token))?.value.brokers ?? []).toEqual([]),
    );
    await producer.send('t', 'later', { deliverAt: 2 });
    await until(() => expect(found.at(-1)).toBe('later'));
    expect(found).toEqual(['committed', 'due', '1 lost to damage in 0-0', 'later']);
  },
);

describe.concurrent('a retry', () => {
  test.for([
    ['topics', batchOf([VICTIM])],
    ['staging', delayedBatchOf(VICTIM)],
  ])(
    'is not acknowledged in the name of a batch that damage took from %s',
    async ([folder, batch], context) => {
      const { producer, topic, damage } = await scene(context);
      // It keeps the staging log from being trimmed.
      await producer.send('t', 'far', { delayMs: 86_400_000 });
      expect(await (await topic()).produce(batch)).toBeTypeOf('number');
      await damage(folder);
      const retried = await topic();
      const answer = await until(async () => {
        const result = await retried.produce(batch);
        expect(result.code).not.toBe('REPAIRING');
        return result;
      });
      expect(answer).toMatchObject({ code: 'DAMAGED', outcome: 'unknown' });
    },
  );

  test('of a delayed batch is known to a replica that began after its staged copy was deleted', async (context) => {
    const { site, producer, topic, holds, stop } = await scene(context);
    const batch = delayedBatchOf('only once');
    const offset = await (await topic()).produce(batch);
    await until(async () => expect(await holds('topics', 'only once')).toBe(true));
    await until(async () => expect(await holds('staging', 'only once')).toBe(false));
    const follower = await site.start({ system: { replicaId: 1 } });
    await until(() => expect(follower.broker.readiness().ready).toBe(true));
    await stop();

    const retried = await until(async () => topicOn(await follower.connect()));
    const answer = await until(async () => {
      const result = await retried.produce(batch);
      expect(result).toBeTypeOf('number');
      return result;
    });
    expect(answer).toBe(offset);
    await producer.send('t', 'later', { deliverAt: 2 });
    const watching = await watchTopics(context, site.zookeeper, 't');
    await until(() => expect(watching.values().map(String)).toEqual(['only once', 'later']));
  });
});
