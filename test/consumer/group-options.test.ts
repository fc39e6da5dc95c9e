import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { paths } from '@metaq/common/zookeeper';
import { createConsumer, fileOffsetStore } from '@metaq/consumer';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { topicScene } from '../support/consumers.ts';
import { openProducer } from '../support/producers.ts';
import { until } from '../support/registry.ts';

let cluster: Cluster;
let folder: string;
beforeAll(async () => {
  cluster = await startCluster({ brokers: 1, settings: { system: { numPartitions: 3 } } });
  folder = await mkdtemp(join(tmpdir(), 'metaq-test-'));
});
afterAll(() => Promise.all([cluster.close(), rm(folder, { recursive: true })]));

async function sceneOf(context, topic) {
  const scene = await topicScene(context, cluster.zookeeper, topic);
  return {
    ...scene,
    put: (...values) =>
      Promise.all(values.map((tag) => scene.producer.send(topic, tag, { tag, partition: '0-0' }))),
    async read(options = {}, subscription = {}, topics = [topic]) {
      const member = await scene.open(options);
      const values = [];
      await member.consumer.subscribe(topics, ({ value }) => void values.push(value), subscription);
      return { ...member, values, gets: (...all) => until(() => expect(values).toEqual(all)) };
    },
  };
}

describe.concurrent('tags', () => {
  test.for(['none', 'lz4'])(
    'matches keep their ids and offsets, compression %s',
    async (compression, context) => {
      const scene = await sceneOf(context, `tags-${compression}`);
      const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper, compression });
      const tagOf = (index) =>
        index % 500 < 20 || index % 500 === 26 ? 'rare' : index % 2 ? 'common' : undefined;
      const sent = await Promise.all(
        Array.from({ length: 3000 }, (_, index) => producer.send(scene.topic, index, { tag: tagOf(index) })),
      );
      const { consumer } = await scene.open();
      const got = [];
      const note = ({ value, id, partition, offset }) => void got.push({ value, id, partition, offset });
      await consumer.subscribe(scene.topic, note, {
        tags: ['rare'],
        concurrency: compression === 'none' ? 1 : 4,
      });
      await until(async () => expect(Object.values(await scene.offsets())).toEqual(['1000', '1000', '1000']));
      expect(got.sort((a, b) => a.value - b.value)).toEqual(
        sent.flatMap((result, value) => (tagOf(value) === 'rare' ? [{ ...result, value }] : [])),
      );
    },
  );

  test('other tags or another strategy are refused, also by an idle group, until a takeover', async (context) => {
    const scene = await sceneOf(context, 'h5');
    await (await scene.read({}, { tags: ['a', 'b'] })).consumer.close();
    await scene.put('a', 'c');
    const refusal = (text) => ({ code: 'GROUP_MISMATCH', message: expect.stringContaining(text) });
    await expect(scene.read({}, { tags: ['c'] })).rejects.toMatchObject(refusal('the tags "a", "b"'));
    await expect(scene.read()).rejects.toMatchObject(refusal('no tags'));
    await expect(scene.read({ strategy: 'balanced' }, { tags: ['a', 'b'] })).rejects.toMatchObject(
      refusal('"range"'),
    );

    const former = await scene.read({}, { tags: ['b', 'a'] });
    await former.gets('a');
    const taker = await scene.read({ takeOver: true }, { tags: ['d'] });
    await scene.put('a', 'd');
    await taker.gets('d');
    expect(former.values).toEqual(['a']);
    expect(former.consumer.health().problems).toEqual([
      { topic: 'h5', reason: expect.stringContaining('taken over') },
    ]);
    expect(taker.logged).toEqual([expect.stringContaining('Taking over')]);
  });
});

describe.concurrent('sharing', () => {
  test('each broadcast consumer gets everything, and goes on from its own offsets', async (context) => {
    const scene = await sceneOf(context, 'cast');
    const read = (consumerId) => scene.read({ broadcast: true, consumerId });
    const [one, two] = await Promise.all([read('one'), read('two')]);
    await scene.put('a');
    await Promise.all([one.gets('a'), two.gets('a')]);
    await one.consumer.close();
    expect((await scene.registry.read(paths.offset('cast@one', 'cast', '0-0')))?.data).toBe('1');
    await scene.put('b');
    await Promise.all([(await read('one')).gets('b'), two.gets('a', 'b')]);
  });

  test('balanced counts the topics of other members too', async (context) => {
    const scene = await sceneOf(context, 'even');
    const both = await scene.read({ strategy: 'balanced', consumerId: 'a' }, {}, ['even', 'odd']);
    const single = await scene.read({ strategy: 'balanced', consumerId: 'b' });
    await until(() => expect([both.partitions().length, single.partitions().length]).toEqual([3, 3]));
  });

  test("the user's strategy decides, an idle member says so, and a faulty one is refused", async (context) => {
    const scene = await sceneOf(context, 'own');
    const strategy = {
      name: 'first',
      assign: ([{ consumerId }], places) => places.map((place) => ({ ...place, consumerId })),
    };
    const first = await scene.read({ strategy, consumerId: 'a' });
    const spare = await scene.read({ strategy, consumerId: 'b' });
    expect([first.partitions().length, spare.logged]).toEqual([3, [expect.stringContaining('is idle')]]);
    await first.consumer.close();
    await until(() => expect(spare.partitions()).toHaveLength(3));
    await expect(scene.read({ group: 'lazy', strategy: { name: 'lazy', assign: () => [] } })).rejects.toThrow(
      'left out',
    );
  });
});

describe.concurrent('an offset store', () => {
  test("a file's offset counts over ZooKeeper's copy", async (context) => {
    const scene = await sceneOf(context, 'filed');
    const read = () => scene.read({ offsetStore: fileOffsetStore(join(folder, 'new/offsets.json')) });
    const first = await read();
    await scene.put('a', 'b');
    await until(async () => expect((await scene.offsets())['0-0']).toBe('2'));
    await first.consumer.close();
    await scene.registry.write(paths.offset('filed', 'filed', '0-0'), '0');
    await scene.put('c');
    await (await read()).gets('c');
  });

  test('a shared file loses no write, fences a former owner, and is left alone when damaged', async () => {
    const path = join(folder, 'shared.json');
    const stores = [fileOffsetStore(path), fileOffsetStore(path)];
    await Promise.all(stores.map((store, index) => store.commit('g', 't', `0-${index}`, 1, 7)));
    expect(await Promise.all([0, 1].map((index) => stores[0].claim('g', 't', `0-${index}`, 2)))).toEqual([
      7, 7,
    ]);
    await expect(stores[1].commit('g', 't', '0-0', 1, 9)).rejects.toThrow('epoch 2');
    expect(await stores[1].claim('g', 't', '0-0', 2)).toBe(7);
    await writeFile(path, '{');
    await expect(stores[0].claim('g', 't', '0-0', 3)).rejects.toThrow('not a file of offsets');
    expect(await readFile(path, 'utf8')).toBe('{');
  });

  test('a claim that fails or hangs holds up only its partition, which can still be handed over', async (context) => {
    const scene = await sceneOf(context, 'stuck');
    const answers = { '0-0': '5', '0-2': new Promise(() => {}) };
    const epochs = [];
    const claim = async (_group, _topic, partition, epoch) => {
      if (partition === '0-2') epochs.push(epoch);
      return answers[partition];
    };
    const first = await scene.read({ offsetStore: { claim }, consumerId: 'a' });
    await until(() => expect(first.partitions()).toEqual(['0-1']));
    expect(first.consumer.health().problems).toContainEqual({
      topic: 'stuck',
      partition: '0-0',
      reason: expect.stringContaining("gave '5'"),
    });
    Object.assign(answers, { '0-0': 0, '0-2': 0 });
    const second = await scene.read({ offsetStore: { claim }, consumerId: 'b' });
    await until(() => expect([first.partitions(), second.partitions()]).toEqual([['0-0', '0-1'], ['0-2']]));
    expect(epochs[1]).toBeGreaterThan(epochs[0]);
    await expect(first.consumer.subscribe('x', () => {}, { concurrency: 2 })).rejects.toThrow('concurrency');
  });
});

test.for([
  [{ broadcast: true, consumerId: 'a' }, 'broadcast needs the option group'],
  [{ strategy: 'balanced' }, 'strategy needs the option group'],
  [{ offsetStore: { claim() {} } }, 'offsetStore needs the option group'],
  [{ takeOver: true }, 'takeOver needs the option group'],
  [{ group: 'g', broadcast: true }, 'needs a consumerId'],
  [
    { group: 'g', broadcast: true, consumerId: 'a', strategy: 'range' },
    'strategy does not go with broadcast',
  ],
  [{ group: 'g', strategy: 'toString' }, 'option strategy'],
  [{ group: 'g', strategy: { name: 'range', assign() {} } }, "metaq's own"],
  [{ group: 'g', offsetStore: { commit() {} } }, 'option offsetStore'],
])('%j is refused', async ([options, text]) => {
  await expect(createConsumer({ zookeeper: cluster.zookeeper, ...options })).rejects.toThrow(text);
});
