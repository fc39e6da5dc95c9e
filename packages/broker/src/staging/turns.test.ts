import { describe, expect, test } from 'vitest';
import { adminSite } from '../../../../test/support/admin.ts';
import { skipAhead } from '../../../../test/support/clock.ts';
import { until } from '../../../../test/support/registry.ts';
import { range, watchTopics } from '../../../../test/support/staging.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';
import { StagingEventLog } from './event-log.ts';
import { StagedMessageReleaser } from './staged-message-releaser.ts';

const HOUR_MS = 3_600_000;
const padded = (name: string) => name.padEnd(1_000_000);

async function scene(context, disk?: TestDisk) {
  const site = await adminSite(context);
  const start = async () => (await site.start({ system: { numPartitions: 1 } }, { disk })).broker;
  const broker = await start();
  const watching = await watchTopics(context, site.zookeeper, 't');
  return { ...site, start, broker, names: () => watching.values().map((value) => value.trim()) };
}

/** Holds every release back until two transactions have asked to end. Gives a wait for the first. */
function holdReleases({ onTestFinished }) {
  const [{ note }, { end }] = [StagingEventLog.prototype, StagedMessageReleaser.prototype];
  onTestFinished(
    () =>
      void [
        Object.assign(StagingEventLog.prototype, { note }),
        Object.assign(StagedMessageReleaser.prototype, { end }),
      ],
  );
  const tokens = new Set();
  StagedMessageReleaser.prototype.end = function (ending) {
    tokens.add(ending.token);
    return end.call(this, ending);
  };
  StagingEventLog.prototype.note = async function (event) {
    if (event.type === 'release') await until(() => expect(tokens.size).toBe(2));
    return note.call(this, event);
  };
  return () => until(() => expect(tokens.size).toBe(1));
}

describe('a small transaction that is committed during a large one', () => {
  test.for([
    ['takes turns with it', {}, true],
    ["waits for it, if it has the same producer's keys for its partition", { key: 'k' }, false],
  ] as const)('%s', async ([, options, overtakes], context) => {
    const { producer, names } = await scene(context);
    const [large, small] = [await producer.begin(), await producer.begin()];
    for (const n of range(24)) await large.send('t', padded(`large ${n}`), options);
    await small.send('t', 'small', options);
    const untilFirstEnds = holdReleases(context);
    const committing = large.commit();
    await untilFirstEnds();
    await Promise.all([committing, small.commit()]);
    await until(() => expect(names()).toHaveLength(25));
    expect(names().filter((name) => name !== 'small')).toEqual(range(24).map((n) => `large ${n}`));
    if (overtakes) expect(names().indexOf('small')).toBeLessThanOrEqual(10);
    else expect(names().at(-1)).toBe('small');
  });
});

test('staged messages that the disk cannot read hold up no others, are logged, and come once it can', async (context) => {
  const disk = new TestDisk();
  const { producer, broker, start, names, logged } = await scene(context, disk);
  const stuck = await producer.begin();
  stuck.send('t', 'stuck commit');
  await stuck.prepare();
  await producer.send('t', padded('stuck delay'), { delayMs: HOUR_MS });
  // So that a snapshot follows them, and a start need not read them.
  const waste = await producer.begin();
  for (const _ of range(6)) await waste.send('t', padded('waste'));
  await waste.abort();
  await broker.close();
  await start();
  await producer.transaction((tx) => tx.send('t', 'before'));

  disk.failsRead = (path, start) => path.endsWith('staging/0/00000000000000000000.log') && start < 1_000_000;
  const committing = stuck.commit();
  context.onTestFinished(skipAhead(HOUR_MS));
  await until(() => expect(logged.join()).toContain('EIO'));
  await producer.transaction((tx) => tx.send('t', 'commit'));
  await producer.send('t', 'delay', { delayMs: 1 });
  await until(() => expect(names()).toEqual(['before', 'commit', 'delay']));

  disk.failsRead = () => false;
  await committing;
  await until(() => expect(names().slice(3).sort()).toEqual(['stuck commit', 'stuck delay']));
});
