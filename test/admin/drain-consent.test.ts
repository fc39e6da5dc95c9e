import { codecs, paths } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { adminSite, numbered } from '../support/admin.ts';
import { runCommand } from '../support/command.ts';
import { openRegistry, until } from '../support/registry.ts';

/** Two brokers. The second holds `counts[topic]` messages of each topic. */
async function twoBrokers(context, counts) {
  const site = await adminSite(context);
  await site.start();
  const { broker } = await site.start({ system: { brokerId: 1 } });
  for (const [topic, count] of Object.entries(counts))
    await site.producer.sendBatch(
      topic,
      numbered(count, () => ({ partition: '1-0' })),
    );
  const command = (...args) => runCommand(['brokers', ...args, '--zookeeper', site.zookeeper]);
  return { ...site, leaver: broker, command };
}

test.concurrent('messages that no group has read leave only with consent, in both commands', async (context) => {
  const counts = { unread: 5, tailed: 3, failed: 2, grouped: 4 };
  const { admin, read, leaver, command } = await twoBrokers(context, counts);
  await read('tailed', 3, { from: 'earliest' });
  await read('grouped', 4, { group: 'g', from: 'earliest' });

  expect((await command('remove', '1')).stdout).toContain('It holds 14 messages in 4 topics');
  expect(await command('drain', '1')).toMatchObject({
    status: 1,
    stdout: '',
    stderr: expect.stringMatching(
      /10 in all, with 5 in "unread", 3 in "tailed", 2 in "failed".*--accept-data-loss/,
    ),
  });
  expect((await admin.brokers())[1].state).toBe('draining');
  const accepted = await command('drain', '1', '--accept-data-loss');
  expect(accepted.stdout).toMatch(
    /takes 14 messages out of the cluster. No group has read 10 .*can be stopped/s,
  );

  await leaver.close();
  expect((await admin.removeBroker(1)).leaving).toMatchObject({ messages: 14, unread: 10 });
  expect(await command('remove', '1', '--execute')).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/10 in all.*--accept-data-loss/),
  });
  expect(await admin.brokers()).toHaveLength(2);
  expect(await command('remove', '1', '--execute', '--accept-data-loss')).toMatchObject({ status: 0 });
  expect(await admin.brokers()).toHaveLength(1);
});

test.concurrent('a refused drain ends once a group has read the messages', async (context) => {
  const { admin, read, leaver } = await twoBrokers(context, { t: 5 });
  await expect(admin.drainBroker(1)).rejects.toMatchObject({ code: 'WOULD_LOSE_DATA' });
  await read('t', 5, { group: 'late', from: 'earliest' });
  expect(await admin.drainBroker(1)).toMatchObject({ state: 'drained', leaving: { messages: 5, unread: 0 } });
  await leaver.close();
  expect(await admin.removeBroker(1, { execute: true })).toMatchObject({ executed: true });
});

test.concurrent('consent does not pass over a group that is behind', async (context) => {
  const { admin, read, producer } = await twoBrokers(context, { t: 1 });
  await read('t', 1, { group: 'g', from: 'earliest' });
  await producer.send('t', 'later', { partition: '1-0' });
  await until(async () =>
    expect((await admin.drainBroker(1, { acceptDataLoss: true, wait: false })).waitingFor).toEqual([
      'Topic "t": Group "g" is 1 behind.',
    ]),
  );
});

test.concurrent('a drain that 0.1.0 finished without counting is counted before the broker goes', async (context) => {
  const { admin, start, leaver, zookeeper } = await twoBrokers(context, { t: 5 });
  await admin.drainBroker(1, { acceptDataLoss: true });
  await leaver.close();
  const registry = await openRegistry(context, { zookeeper });
  await registry.write(paths.drain(1), codecs.drain.encode({ isDone: true, waitingFor: [] }));
  await expect(admin.removeBroker(1, { execute: true })).rejects.toThrow(/did not count.*drain it again/);
  await start({ system: { brokerId: 1 } });
  await expect(admin.drainBroker(1)).rejects.toThrow('5 in "t"');
});
