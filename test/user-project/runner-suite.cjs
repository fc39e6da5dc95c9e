// What a user's tests do to the clients. Jest and vitest both run it, each with its own `runner` and `load`.
const { readFile } = require('node:fs/promises');

/** Far from now, so that a client that believed it would deliver early, or start in the wrong place. */
const FAKE_NOW = new Date('2001-02-03T00:00Z');

module.exports = ({ test, expect, beforeAll, afterAll, runner, fakeTimers, load }) => {
  let metaq;
  let cluster;
  let topics = 0;
  const fake = () => runner.useFakeTimers({ ...fakeTimers, now: FAKE_NOW });

  beforeAll(async () => {
    fake();
    metaq = await load('metaq');
    cluster = await (await load('metaq/testing')).startCluster();
  });
  afterAll(() => cluster.close());

  async function withClients(options, work) {
    const topic = `topic-${topics++}`;
    const shared = { zookeeper: cluster.zookeeper, sessionTimeoutMs: 20_000 };
    const producer = await metaq.createProducer({ ...shared, ...options });
    const consumer = await metaq.createConsumer({ ...shared, group: topic });
    try {
      await work({ topic, producer, consumer, shared });
    } finally {
      await Promise.all([producer.close(), consumer.close()]);
    }
  }

  const nextOf = async (messages) => (await messages.next()).value;

  test('timers may be faked and restored at any moment', async () => {
    await withClients({}, async ({ topic, producer, consumer }) => {
      const messages = consumer.messages(topic);
      const changes = [fake, () => runner.useRealTimers(), fake, () => runner.advanceTimersByTime(3_600_000)];
      for (const [index, change] of changes.entries()) {
        const sent = producer.send(topic, index, { key: 'k' });
        change();
        await sent;
        expect((await nextOf(messages)).value).toBe(index);
      }
      await messages.return();
      expect([producer.health().ok, consumer.health().ok, runner.getTimerCount()]).toEqual([true, true, 0]);
    });
  });

  test.each(['none', 'lz4', 'gzip'])(
    "values of the test's realm and of Node's arrive, with %s",
    async (compression) => {
      await withClients({ compression }, async ({ topic, producer, consumer }) => {
        const messages = consumer.messages(topic);
        const { mtime } = require('node:fs').statSync(__filename);
        const text = '\ufeffé'.repeat(500);
        const value = { dates: [new Date(), mtime], bytes: [Buffer.of(1), Uint8Array.of(2)], text };
        await producer.sendBatch(
          topic,
          [value, Buffer.of(3), Uint8Array.of(4)].map((value) => ({ value, key: 'k' })),
        );
        const got = (await nextOf(messages)).value;
        expect(got.dates.map((date) => date.getTime())).toEqual([Date.now(), +mtime]);
        const bytes = [...got.bytes, (await nextOf(messages)).bytes, (await nextOf(messages)).bytes];
        expect([got.text, ...bytes.map((each) => each.toString('hex'))]).toEqual([
          text,
          '01',
          '02',
          '03',
          '04',
        ]);
        await messages.return();
      });
    },
  );

  test('delays, transactions, retries and dead letters run in real time', async () => {
    await withClients({}, async ({ topic, producer, consumer, shared }) => {
      const letters = consumer.messages(`${topic}.dead-letters`);
      const failing = () => readFile('/no/such/file');
      await consumer.subscribe(topic, failing, {
        retry: { attempts: 2, backoffMs: 5 },
        handlerTimeoutMs: 60_000,
      });
      const { signal } = new AbortController();
      await producer.send(topic, 'in an hour', { key: 'k', delayMs: 3_600_000, signal });
      await producer.send(topic, 'soon', { key: 'k', delayMs: 20 });
      const letter = await nextOf(letters);
      expect([letter.value, Object.values(letter.headers)]).toEqual([
        'soon',
        expect.arrayContaining([expect.stringMatching(/^ENOENT/)]),
      ]);
      await producer.transaction((tx) => tx.send(topic, 'committed', { key: 'k' }));
      expect((await nextOf(letters)).value).toBe('committed');
      await letters.return();
      const admin = await metaq.createAdmin(shared);
      expect((await admin.browse(topic, { signal })).messages.map(({ value }) => value)).toEqual([
        'soon',
        'committed',
      ]);
      await admin.close();
    });
  });

  test("'latest' is now, also with a strategy and a store of the user's", async () => {
    await withClients({}, async ({ topic, producer, shared }) => {
      await producer.send(topic, 'old', { key: 'k' });
      const assign = ([{ consumerId }], partitions) => partitions.map((each) => ({ ...each, consumerId }));
      const strategy = { name: 'first', assign };
      const offsetStore = metaq.fileOffsetStore(`${cluster.brokers[0].dataFolder}-offsets.json`);
      const consumer = await metaq.createConsumer({
        ...shared,
        group: 'late',
        from: 'latest',
        offsetStore,
        strategy,
      });
      let take;
      const first = new Promise((resolve) => {
        take = resolve;
      });
      await consumer.subscribe(topic, ({ value }) => take(value));
      await producer.send(topic, 'new', { key: 'k' });
      expect(await first).toBe('new');
      await consumer.close();
    });
  });

  test('the modules may be reset, and the clients find a broker that has restarted', async () => {
    await withClients({}, async ({ topic, producer }) => {
      runner.resetModules();
      metaq = await load('metaq');
      await withClients({ compression: 'lz4' }, async (second) => {
        const messages = second.consumer.messages(topic);
        await cluster.brokers[0].restart();
        await producer.send(topic, 'first copy', { key: 'k' });
        await second.producer.send(topic, 'second copy', { key: 'k' });
        expect([(await nextOf(messages)).value, (await nextOf(messages)).value]).toEqual([
          'first copy',
          'second copy',
        ]);
        await messages.return();
      });
    });
  });
};
