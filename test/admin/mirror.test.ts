import { startMirror } from '@metaq/admin';
import { EncodedValue, PACKED_VALUE } from '@metaq/common/records';
import { describe, expect, test } from 'vitest';
import { adminSite, numbered, valuesOf } from '../support/admin.ts';
import { startCommand } from '../support/command.ts';
import { until } from '../support/registry.ts';

async function cluster(context, numPartitions = 1) {
  const site = await adminSite(context);
  return { ...site, ...(await site.start({ topics: { '*': { numPartitions } } })) };
}

const mirror = async (from, to, topics = ['t']) =>
  from.closing(await startMirror({ source: from.options, target: to.options, topics }));

/** Waits until a cluster is the source of exactly `mirrors` groups, and none of them has any lag. */
const caughtUp = ({ admin }, mirrors = 1) =>
  until(async () => {
    const groups = (await admin.groups()).filter(({ topics }) => topics.length > 0);
    expect(groups.map(({ lag }) => lag)).toEqual(Array(mirrors).fill(0));
  });

describe.concurrent('a mirror', () => {
  test('keeps ids, keys, tags, headers and the bytes of values, and takes up new topics', async (context) => {
    const [east, west] = await Promise.all([cluster(context), cluster(context)]);
    await expect(mirror(east, east)).rejects.toThrow('the same cluster');
    await mirror(east, west, ['app.*']);
    await east.producer.send('private', 'stays');
    await east.producer.sendBatch('app.a', [
      { value: 'text', key: '', tag: 'x', headers: { h: '1' } },
      { value: Buffer.from([0, 255]), id: 'own' },
      { value: { at: new Date(5), big: 2n ** 70n } },
      // The float 1.0, as another language would pack it.
      { value: new EncodedValue(PACKED_VALUE, Buffer.from('cb3ff0000000000000', 'hex')) },
    ]);
    const contents = async (site) =>
      (await site.read('app.a', 4))
        .map(({ partition, offset, timestamp, ...rest }) => rest)
        .sort((a, b) => a.id.localeCompare(b.id));
    expect(await contents(west)).toStrictEqual(await contents(east));
    expect((await west.admin.topics()).map(({ topic }) => topic)).toEqual(['app.a']);
  });

  test('routes keys into a fixed topic as any producer does', async (context) => {
    const [east, west] = await Promise.all([cluster(context), cluster(context)]);
    await west.admin.createTopic('t', { totalPartitions: 5 });
    const { partition } = await west.producer.send('t', 'own', { key: 'foobar' });
    await east.producer.send('t', 'copied', { key: 'foobar' });
    await mirror(east, west);
    expect(await west.read('t', 2)).toMatchObject([{ partition }, { partition }]);
  });

  test('lets no message overtake one of its key that the target finds too large', async (context) => {
    const [east, west] = await Promise.all([cluster(context), adminSite(context)]);
    const { broker } = await west.start({ system: { maxMessageSize: 2048 } });
    const values = ['first', 'large'.padEnd(3000), 'last'];
    await east.producer.sendBatch(
      't',
      values.map((value) => ({ key: 'k', value })),
    );
    const running = await mirror(east, west);
    await until(() => expect(JSON.stringify(running.health())).toContain('has not taken'));
    await broker.close();
    await west.start();
    expect(valuesOf(await west.read('t', 3))).toEqual(values);
  });

  test('does not loop, both ways or round a ring', async (context) => {
    const sites = await Promise.all([cluster(context), cluster(context), cluster(context)]);
    const [a, b, c] = sites;
    await Promise.all([
      mirror(a, b, ['ring', 't']),
      mirror(b, c, ['ring']),
      mirror(c, a, ['ring']),
      mirror(b, a),
    ]);
    await Promise.all(sites.map(({ producer }, value) => producer.send('ring', value)));
    await Promise.all([a, b].map(({ producer }, value) => producer.send('t', value)));
    const counts = () =>
      Promise.all(sites.map(async ({ admin }) => (await admin.topics()).map(({ messages }) => messages)));
    await until(async () => expect(await counts()).toEqual([[3, 2], [3, 2], [3]]));
    await Promise.all([caughtUp(a), caughtUp(b, 2), caughtUp(c)]);
    expect(await counts()).toEqual([[3, 2], [3, 2], [3]]);
  });

  test('shares the work, takes over from one that is killed, and keeps key order through an outage', async (context) => {
    const [east, west] = await Promise.all([cluster(context, 4), cluster(context, 3)]);
    const command = startCommand(['mirror', 't', '-z', east.zookeeper, '--to', west.zookeeper]);
    const { group } = await mirror(east, west);
    await until(async () => {
      const { partitions } = await east.admin.describeGroup(group);
      expect(new Set(partitions.map(({ owner }) => owner ?? expect.unreachable())).size).toBe(2);
    });
    const messages = numbered(3000, (n) => ({ key: `k${n % 20}` }));
    await east.producer.sendBatch('t', messages.slice(0, 1000));
    await until(async () => expect((await west.admin.describeTopic('t')).messages).toBe(1000));
    await west.broker.close();
    await east.producer.sendBatch('t', messages.slice(1000, 2000));
    command.child.kill('SIGKILL');
    await east.producer.sendBatch('t', messages.slice(2000));
    await west.start({ topics: { '*': { numPartitions: 3 } } });
    await caughtUp(east);

    const copies = await west.read('t', (await west.admin.describeTopic('t')).messages);
    const firsts = [...new Set(valuesOf(copies))];
    for (let key = 0; key < 20; key++)
      expect(firsts.filter((n) => n % 20 === key)).toEqual(valuesOf(messages).filter((n) => n % 20 === key));
    expect(new Set(copies.map(({ id }) => id)).size).toBe(3000);
  });
});
