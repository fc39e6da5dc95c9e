import { inspect } from 'node:util';
import { createProducer } from '@metaq/producer';
import { type Cluster, startCluster } from '@metaq/testing';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { CHECKOUT } from '../support/command.ts';
import { openProducer, outcomeOf, readTopic } from '../support/producers.ts';
import { startScript } from '../support/script.ts';

const PARTITIONS = ['2-0', '2-1', '10-0', '10-1'];
let cluster: Cluster;

beforeAll(async () => {
  const topics = { '*': null, 'any-*': {}, 'read-only': { acceptPublish: false } };
  cluster = await startCluster({ brokers: 0, settings: { system: { numPartitions: 2 }, topics } });
  await Promise.all([2, 10].map((brokerId) => cluster.addBroker({ system: { brokerId } })));
});
afterAll(() => cluster.close());

async function open(context, options = {}) {
  return (await openProducer(context, { zookeeper: cluster.zookeeper, ...options })).producer;
}

const times = (count, send) => Promise.all(Array.from({ length: count }, (_, n) => send(n)));
const partitionsOf = (results) => results.map(({ partition }) => partition);
const read = (topic) => readTopic(cluster.zookeeper, topic, PARTITIONS);

describe.concurrent('partitions', () => {
  test('rotate in numeric order from the very first message, with a turn for each topic', async (context) => {
    const producer = await open(context);
    const results = await times(12, (n) => producer.send(`any-turn-${n % 2}`, n));
    expect(partitionsOf(results)).toEqual(
      [...PARTITIONS, '2-0', '2-1'].flatMap((partition) => [partition, partition]),
    );
    expect(await producer.send('any-turn-0', 1)).toMatchObject({ partition: '10-0', offset: 1 });
    expect(await producer.partitions('any-turn-0')).toEqual(PARTITIONS);
  });

  test('sticky fills one batch at a time', async (context) => {
    const producer = await open(context, { selector: 'sticky' });
    for (const partition of PARTITIONS) {
      const results = await times(50, (n) => producer.send('any-sticky', n));
      expect(partitionsOf(results)).toEqual(Array(50).fill(partition));
    }
    const large = await times(100, () => producer.send('any-sticky', Buffer.alloc(10_000)));
    expect(new Set(partitionsOf(large)).size).toBe(4);
  });

  test('a selector sees the message as it was sent, and its faults fail that message alone', async (context) => {
    const seen = [];
    const selector = (topic, partitions, message) => {
      seen.push([topic, partitions, structuredClone(message)]);
      return message.value.pick.toFixed() && partitions[message.value.pick];
    };
    const producer = await open(context, { selector });
    for (const _round of ['while the topic is being found', 'afterwards']) {
      seen.length = 0;
      const value = {};
      const sends = [3, null, 9, 1].map((pick) =>
        outcomeOf(producer.send('any-selected', Object.assign(value, { pick }), { key: 'k' })),
      );
      expect(await Promise.all(sends)).toMatchObject([
        { partition: '10-1' },
        { code: 'INVALID_OPTION', outcome: 'not-written', cause: expect.any(TypeError) },
        { code: 'UNKNOWN_PARTITION', outcome: 'not-written' },
        { partition: '2-1' },
      ]);
      expect(seen[0]).toEqual(['any-selected', PARTITIONS, { value: { pick: 3 }, key: 'k' }]);
    }
  });

  test('a named partition goes before the key, and must exist', async (context) => {
    const producer = await open(context);
    const results = await times(4, (n) =>
      producer.send('any-named', n, { key: 'k', partition: PARTITIONS[n] }),
    );
    expect(partitionsOf(results)).toEqual(PARTITIONS);
    await expect(producer.send('any-named', 1, { partition: '2-2' })).rejects.toThrow(
      'has no partition "2-2". It has 2-0, 2-1, 10-0, 10-1.',
    );
  });

  test('producers that race to pin the keys agree, and use every partition', async (context) => {
    const producers = await times(3, () => open(context));
    const [first, ...others] = await Promise.all(
      producers.map((producer) =>
        times(40, (n) => producer.send('any-keys', n, { key: `k${n}` })).then(partitionsOf),
      ),
    );
    expect(others).toEqual([first, first]);
    expect(new Set(first)).toEqual(new Set(PARTITIONS));
  });
});

describe.concurrent('messages', () => {
  test('come back with their fields, at the place and under the id of their result', async (context) => {
    const producer = await open(context);
    const messages = [
      { value: Buffer.of(0, 255), key: '' },
      { value: '\ufeffgröße 😀', tag: 'paid', id: 'mine' },
      { value: { at: new Date(1), big: 2n ** 80n, none: undefined, zero: -0 }, headers: { trace: 'é' } },
      { value: null },
    ];
    const results = await producer.sendBatch('any-fields', messages);
    const stored = await read('any-fields');
    for (const [index, result] of results.entries()) {
      const { id, partition, offset, value, key, tag, headers } = stored.find(({ id }) => id === result.id);
      const expected = { key: undefined, tag: undefined, headers: {}, ...messages[index], ...result };
      expect({ id, partition, offset, value, key, tag, headers }).toStrictEqual(expected);
    }
  });

  test('keep their order and their bytes, while the topic and its keys are being found and afterwards', async (context) => {
    const producer = await open(context);
    const value = Buffer.alloc(1);
    const options = { key: 'k', headers: {} };
    for (const start of [0, 100]) {
      await times(100, (n) => {
        options.headers.n = `${start + n}`;
        return producer.send('any-reused', value.fill(start + n), options);
      });
    }
    const stored = await read('any-reused');
    expect(stored.map(({ value, headers }) => [value[0], headers.n])).toEqual(
      Array.from({ length: 200 }, (_, n) => [n, `${n}`]),
    );
  });

  test('a result is plain data', async (context) => {
    const result = await (await open(context)).send('any-result', 1);
    const plain = { id: result.id, partition: '2-0', offset: 0 };
    expect(result).toStrictEqual(plain);
    expect([inspect(result), JSON.stringify(result)]).toEqual([inspect(plain), JSON.stringify(plain)]);
  });
});

describe.concurrent('refusals', () => {
  const unreadable = {
    get total() {
      throw new Error('not loaded');
    },
  };
  test.for([
    [['missing', 1], 'UNKNOWN_TOPIC', '"missing"'],
    [['missing', 1, { key: 'k' }], 'UNKNOWN_TOPIC', '"missing"'],
    [['read-only', 1], 'PUBLISH_REFUSED', 'acceptPublish'],
    [['', 1], 'INVALID_NAME', 'The topic name is empty.'],
    [['any-bad'], 'INVALID_VALUE', 'value is undefined'],
    [['any-bad', unreadable], 'INVALID_VALUE', 'not loaded'],
    [['any-bad', 1, 'k'], 'INVALID_OPTION', 'must be an object, not a string'],
    [['any-bad', 1, { header: {} }], 'INVALID_OPTION', 'The nearest is headers.'],
    [['any-bad', 1, { partition: 0 }], 'INVALID_OPTION', "such as '0-1', not 0"],
    [['any-bad', 1, { signal: {} }], 'INVALID_OPTION', 'an AbortSignal'],
    [['any-bad', 1, { key: 'k'.repeat(5000) }], 'LIMIT_EXCEEDED', '4096'],
  ])('a bad send is rejected, and harms nothing else: case %#', async ([args, code, message], context) => {
    const producer = await open(context);
    for (const _try of [1, 2]) {
      const expected = {
        code,
        outcome: 'not-written',
        retriable: false,
        message: expect.stringContaining(message),
      };
      await expect(producer.send(...args)).rejects.toMatchObject(expected);
    }
    await producer.send('any-bad', 1);
    expect(producer.health().ok).toBe(true);
  });

  test('an unknown topic has no partitions to list', async (context) => {
    await expect((await open(context)).partitions('missing')).rejects.toMatchObject({
      code: 'UNKNOWN_TOPIC',
    });
  });

  test.for([
    [{ deliveryTimeout: 1 }, 'The nearest is deliveryTimeoutMs.'],
    [
      { deliveryTimeoutMs: 3_600_001 },
      'deliveryTimeoutMs of createProducer must be a whole number from 1 to 3600000',
    ],
    [{ selector: 'random' }, `selector of createProducer must be 'round-robin' or 'sticky' or a function`],
    [{ maxBufferBytes: '1mb' }, 'maxBufferBytes of createProducer'],
    [{ onUnknown: 'retry' }, 'onUnknown of createProducer'],
  ])('the options %j are refused', async ([options, message]) => {
    await expect(createProducer({ zookeeper: cluster.zookeeper, ...options })).rejects.toThrow(message);
  });
});

test.concurrent('close finishes the sends in hand, adds no rejection of its own and leaves nothing open', async (context) => {
  const { nextLine, exited } = await startScript(
    context,
    `import { createProducer } from '${CHECKOUT}/packages/producer/src/index.ts';
    const unhandled = [];
    process.on('unhandledRejection', ({ code }) => unhandled.push(code));
    const producer = await createProducer({ zookeeper: '${cluster.zookeeper}', sessionTimeoutMs: 20000 });
    producer.send('missing', 'nobody awaits this');
    await producer.send('missing', 'handled').catch(() => {});
    let acknowledged = 0;
    for (let n = 0; n < 1000; n++) producer.send('any-closed', n).then(() => acknowledged++);
    await Promise.all([producer.close(), producer[Symbol.asyncDispose]()]);
    const late = await producer.send('any-closed', 1).catch(({ code }) => code);
    process.on('exit', () => console.log(JSON.stringify({ acknowledged, late, unhandled, ok: producer.health().ok })));`,
  );
  expect(JSON.parse(await nextLine())).toEqual({
    acknowledged: 1000,
    late: 'CLOSED',
    unhandled: ['UNKNOWN_TOPIC'],
    ok: false,
  });
  expect(await exited).toEqual([0, null]);
});

test('inherited options are refused, since a copy of them would lose some', async (context) => {
  const producer = await open(context);
  const options = Object.create({ partition: '2-1' });
  await expect(producer.send('any-inherited', 1, options)).rejects.toMatchObject({ code: 'INVALID_OPTION' });
});

test('in any mix of calls, each message gets its own outcome and keeps its own fields', async (context) => {
  const producer = await open(context);
  const kinds = fc.constantFrom(
    'plain',
    'plain',
    'keyed',
    'own id',
    'signal',
    'aborted',
    'invalid',
    'nesting',
  );
  const calls = fc.array(fc.oneof(kinds, fc.array(kinds, { maxLength: 30 })), { maxLength: 12 });
  const sent = new Map();
  let count = 0;

  const mix = fc.asyncProperty(calls, async (turn) => {
    const ending = new AbortController();
    const checks = [];
    const draft = (kind) => {
      const n = count++;
      let hasNested = false;
      const nesting = {
        get n() {
          if (!hasNested) send('keyed');
          hasNested = true;
          return n;
        },
      };
      const fields = {
        keyed: { key: `k${n}`, headers: { n: `${n}` } },
        'own id': { id: `own-${n}`, tag: 'own' },
        signal: { signal: new AbortController().signal },
        aborted: { signal: ending.signal },
      }[kind];
      return { n, kind, fields, value: { invalid: new Set(), nesting }[kind] ?? { n } };
    };
    const judge = ({ n, kind, fields }, outcome) => {
      if (kind === 'invalid' || kind === 'aborted') return expect(outcome.outcome).toBe('not-written');
      const { key, tag, headers = {}, id = outcome.id } = fields ?? {};
      sent.set(n, { ...outcome, id, key, tag, headers });
    };
    const send = (kind) => {
      const message = draft(kind);
      const sending = producer.send('any-mix', message.value, message.fields);
      checks.push(outcomeOf(sending).then((outcome) => judge(message, outcome)));
    };
    const sendBatch = (batch) => {
      const messages = batch.map(draft);
      const sending = producer.sendBatch(
        'any-mix',
        messages.map(({ value, fields }) => ({ value, ...fields })),
      );
      const outcomes = sending.catch(({ results }) => results);
      checks.push(outcomes.then((all) => messages.map((message, place) => judge(message, all[place]))));
    };
    for (const call of turn) Array.isArray(call) ? sendBatch(call) : send(call);
    ending.abort();
    await Promise.all(checks);
  });
  await fc.assert(mix, { numRuns: 60, seed: 1 });

  const stored = (await read('any-mix')).map(({ value, id, partition, offset, key, tag, headers }) => [
    value.n,
    { id, partition, offset, key, tag, headers },
  ]);
  expect(stored).toHaveLength(sent.size);
  expect(new Map(stored)).toEqual(sent);
});
