import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { adminSite, numbered, valuesOf } from '../support/admin.ts';
import { runCommand } from '../support/command.ts';
import { httpBroker, refusalOf } from '../support/http.ts';
import { Random } from '../support/random.ts';
import { until } from '../support/registry.ts';

const TIMES_AS_NUMBERS = [1_798_880_000_000, 1_798_880_000, 20_270_102, 20_270_102_093_000];
const LOSS = 2 ** 46;

/** Follows one of the two cursors to its end, and gives the pages with the oldest first. */
async function pagesOf(browse, direction, first) {
  const pages = [first];
  while (pages.at(-1)[direction] !== null) pages.push(await browse(pages.at(-1)[direction]));
  return direction === 'newer' ? pages : pages.reverse();
}

const messagesIn = (pages) => pages.flatMap(({ messages }) => messages);
const idsOf = (messages) => messages.map(({ id }) => id);

describe.concurrent('browsing', () => {
  test.for([1, 2])(
    'every message is on one page, either way, across growth (seed %d)',
    async (seed, context) => {
      const { start, admin, producer } = await adminSite(context);
      const random = new Random(seed);
      await start();
      const sent = [];
      for (const numPartitions of [1, 2, 4]) {
        await (numPartitions === 1
          ? admin.createTopic('t', { numPartitions })
          : admin.alterTopic('t', { numPartitions }));
        // Keys move to the new partitions a moment later, which leaves seals in the old ones.
        await until(async () => {
          const batch = numbered(random.int(50, 200), (n) => ({
            key: `k${n % 40}`,
            headers: { parity: `${n % 2}` },
          }));
          const results = await producer.sendBatch('t', batch);
          sent.push(...batch.map((message, at) => ({ ...message, ...results[at] })));
          expect(new Set(results.map(({ partition }) => partition)).size).toBe(numPartitions);
        });
      }

      for (const [search, matches] of [
        [{ limit: random.int(100, 300) }, () => true],
        [{ limit: 5, key: 'k7' }, ({ key }) => key === 'k7'],
        [{ limit: 100, headers: { parity: '1' } }, ({ value }) => value % 2 === 1],
        [
          { limit: 100, partition: '0-0', filter: ({ value }) => value < 9 },
          (at) => at.partition === '0-0' && at.value < 9,
        ],
        [{ limit: 1000, searchMs: 0 }, () => true],
      ]) {
        const browse = (cursor) => admin.browse('t', { ...search, cursor });
        const expected = idsOf(sent.filter(matches)).sort();
        const forwards = await pagesOf(browse, 'newer', await admin.browse('t', search));
        const backwards = await pagesOf(
          browse,
          'older',
          await admin.browse('t', { ...search, from: 'latest' }),
        );
        // From a page in the middle, its two cursors reach all the rest.
        const middle = random.pick(random.pick([forwards, backwards]));
        const around = [
          ...(await pagesOf(browse, 'older', middle)),
          ...(await pagesOf(browse, 'newer', middle)).slice(1),
        ];
        for (const pages of [forwards, backwards, around]) {
          expect(idsOf(messagesIn(pages)).sort()).toEqual(expected);
          if (search.searchMs !== undefined) continue;
          expect(idsOf(messagesIn(pages))).toEqual(idsOf(messagesIn(forwards)));
        }
      }
      // A seal takes up an offset, and no place on the page.
      expect(
        (await admin.browse('t', { partition: '0-0', from: 'latest', limit: 90 })).messages,
      ).toHaveLength(90);
    },
  );

  test('a page that its size cuts short says where to go on', async (context) => {
    const { start, admin, producer } = await adminSite(context);
    await start({ topics: { t: { numPartitions: 1 } } });
    await producer.sendBatch(
      't',
      numbered(10, (n) => ({ key: `${n}`, value: 'x'.repeat(4_000_000) })),
    );
    const browse = (cursor) => admin.browse('t', { cursor });
    const keysOf = (pages) => pages.map(({ messages }) => messages.map(({ key }) => key).join(''));
    expect(keysOf(await pagesOf(browse, 'newer', await browse()))).toEqual(['01234567', '89']);
    expect(keysOf(await pagesOf(browse, 'older', await admin.browse('t', { from: 'latest' })))).toEqual([
      '01',
      '23456789',
    ]);
  });

  test('a cursor takes in partitions that were down or did not exist, and belongs to one search', async (context) => {
    const { start, admin, producer } = await adminSite(context);
    const one = { system: { brokerId: 1 } };
    const [, { broker }] = [await start(), await start(one)];
    await admin.createTopic('t', { numPartitions: 1 });
    await producer.sendBatch(
      't',
      numbered(6, (n) => ({ partition: `${n % 2}-0` })),
    );
    await broker.close();
    const first = await admin.browse('t', { limit: 2 });
    expect(first).toMatchObject({
      messages: [{ value: 0 }, { value: 2 }],
      unavailable: [{ partition: '1-0' }],
    });

    await start(one);
    await admin.alterTopic('t', { numPartitions: 2 });
    await until(() => producer.send('t', 6, { partition: '0-1' }));
    await until(async () => {
      const rest = await admin.browse('t', { cursor: first.newer });
      expect(valuesOf(rest.messages).sort()).toEqual([1, 3, 4, 5, 6]);
    });

    await admin.createTopic('other');
    await expect(admin.browse('other', { cursor: first.newer })).rejects.toThrow('belongs to another topic');
    await expect(admin.browse('t', { cursor: first.newer, partition: '0-0' })).rejects.toThrow(
      'all partitions',
    );
    for (const cursor of ['a', 'nonsense', first.newer.slice(0, -9)])
      await expect(admin.browse('t', { cursor })).rejects.toThrow('That is no cursor');
  });

  test('a search stops reading when its signal aborts', async (context) => {
    const { start, admin, producer } = await adminSite(context);
    await start({ topics: { t: { numPartitions: 1 } } });
    await producer.sendBatch(
      't',
      numbered(5, () => ({ value: Buffer.alloc(1_100_000) })),
    );
    const leaving = new AbortController();
    const searched = [];
    const onProgress = (offsets) => {
      searched.push(offsets);
      leaving.abort(new Error('Left.'));
    };
    await expect(admin.browse('t', { key: 'absent', signal: leaving.signal, onProgress })).rejects.toThrow(
      'Left.',
    );
    expect(searched).toEqual([1]);
  });

  test('HTTP and the command page by cursor, filter by header, and take an offset with commas', async (context) => {
    const site = await httpBroker({ topics: { t: { numPartitions: 1 } } });
    context.onTestFinished(() => site.close());
    await site.publish(
      't',
      numbered(1600, (n) => ({ headers: { third: `=${n % 3}` } })),
    );
    const get = async (query) => (await site.call('GET', `/v1/topics/t/messages?${query}`)).body;
    const pages = await pagesOf(
      (cursor) => get(`limit=1000&cursor=${cursor}`),
      'newer',
      await get('limit=1000'),
    );
    expect(valuesOf(messagesIn(pages))).toEqual(valuesOf(numbered(1600)));
    expect(valuesOf((await get('from=1,594&header=third%3D%3D0')).messages)).toEqual([1596, 1599]);
    expect((await get('header=third')).error.message).toContain('a name, "=" and a value');

    const browse = async (...flags) =>
      (
        await runCommand([
          'topics',
          'browse',
          't',
          '-z',
          site.options.zookeeper,
          '-n',
          '2',
          '-H',
          'third==0',
          ...flags,
        ])
      ).stdout;
    const { id } = pages[1].messages[2];
    expect(valuesOf(JSON.parse(await browse('--id', id, '--json')).messages)).toEqual([1002]);
    const [, cursor] = /For older messages, repeat this with --cursor (\S+)/.exec(
      await browse('--from', '1,594'),
    );
    expect(
      valuesOf(JSON.parse(await browse('--from', '1,594', '--cursor', cursor, '--json')).messages),
    ).toEqual([1590, 1593]);
  });
});

describe.concurrent('a number that can only be a time', () => {
  test('is refused by reset, browse and seek, also where offsets have jumped past it', async (context) => {
    const { start, dataPath, admin, producer, subscribe } = await adminSite(context);
    const settings = { topics: { t: { numPartitions: 1 } } };
    const { broker } = await start(settings);
    await producer.sendBatch('t', numbered(3));
    await admin.resetGroup('g', { topic: 't', to: 0, execute: true });
    const expectRefusals = async () => {
      const { consumer } = await subscribe('t');
      await until(() => expect(consumer.assignment()).toHaveLength(1));
      for (const number of TIMES_AS_NUMBERS) {
        const refusal = /looks like a time.* 2027-01-02/;
        await expect(admin.resetGroup('g', { to: number, execute: true })).rejects.toThrow(refusal);
        await expect(admin.browse('t', { from: number })).rejects.toThrow(refusal);
        await expect(consumer.seek('t', '0-0', number)).rejects.toThrow(refusal);
      }
      expect((await admin.describeGroup('g')).partitions).toMatchObject([{ offset: 0 }]);
      return consumer;
    };
    await (await expectRefusals()).close();

    await broker.close();
    await rm(join(dataPath, 'broker-0'), { recursive: true });
    await start(settings, { acceptDataLoss: true });
    expect(await producer.sendBatch('t', numbered(3))).toMatchObject([{ offset: LOSS }, {}, {}]);
    const consumer = await expectRefusals();
    await consumer.seek('t', '0-0', LOSS + 1);
    expect(await admin.resetGroup('g', { to: LOSS + 1 })).toMatchObject({ moves: [{ to: LOSS + 1 }] });
    expect(await admin.browse('t', { from: 'latest' })).toMatchObject({
      messages: numbered(3),
      gaps: [{ fromOffset: 0, toOffset: LOSS }],
      older: null,
    });
  });

  test('is refused over HTTP and by the commands, which say how to write it', async (context) => {
    const site = await httpBroker({ topics: { t: { numPartitions: 1 } } });
    context.onTestFinished(() => site.close());
    await site.publish('t', numbered(3));
    const [time] = TIMES_AS_NUMBERS;
    const hint = 'write it as 2027-01-02T08:53:20.000Z';
    for (const reply of [
      await site.group('g', 'reset', { topic: 't', to: time, execute: true }),
      await site.group('g', 'reset', { topic: 't', to: `${time}`, execute: true }),
      await site.group('g', 'receive', { topic: 't', from: `${time}` }),
      await site.call('GET', `/v1/topics/t/messages?from=${time}`),
    ]) {
      expect(refusalOf(reply)).toMatch(/^400/);
      expect(reply.body.error.message).toContain(hint);
    }
    for (const line of [
      'groups reset g -t t --execute --to',
      'consume t --from',
      'mirror t --to nowhere --from',
    ]) {
      const result = await runCommand([...line.split(' '), `${time}`, '-z', site.options.zookeeper]);
      expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining(hint) });
    }
  });
});

test('a reset past the end of a partition is refused if it would skip messages there', async (context) => {
  const { start, admin, producer } = await adminSite(context);
  await start({ topics: { t: { numPartitions: 2 } } });
  await producer.sendBatch(
    't',
    numbered(9, () => ({ partition: '0-0' })),
  );
  const reset = (to) => admin.resetGroup('g', { topic: 't', to, execute: true });
  expect(await reset(5)).toMatchObject({ moves: [{ to: 5 }, { to: 0 }] });
  await producer.send('t', 'unread', { partition: '0-1' });
  await expect(reset(6)).rejects.toThrow(
    /Offset 6 is past the end of partition 0-1 of "t", which is 1.*latest/,
  );
  expect((await admin.describeGroup('g')).partitions).toMatchObject([{ offset: 5 }, { offset: 0 }]);
});
