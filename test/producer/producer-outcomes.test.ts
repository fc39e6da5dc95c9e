import { getEventListeners } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { SendBatchError } from '@metaq/producer';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { findFaults } from '../support/checker.ts';
import { History } from '../support/history.ts';
import { openProducer, outcomeOf } from '../support/producers.ts';
import { until } from '../support/registry.ts';
import { scriptedCluster } from '../support/scripted-broker.ts';

const FULL = { error: 'DISK_FULL' };
const HANG = { link: 'hang' };
const STORED_IN_DOUBT = { stores: true, error: 'STORAGE_FAILED', outcome: 'unknown' };
const STORED_AND_CUT = { stores: true, link: 'cut' };

/** A producer whose links are up, and whose next unkeyed message goes to partition 0-0. */
async function setUp(context, partitionCounts, options = {}) {
  const cluster = await scriptedCluster(context, partitionCounts);
  const { producer, logged } = await openProducer(context, { zookeeper: cluster.zookeeper, ...options });
  // The lookup has the deadline of a send, which some tests make shorter than a connection may take.
  for (const partition of await until(() => producer.partitions('t'))) {
    await until(() => producer.send('t', 'warm', { partition, key: 'warm' }));
  }
  await until(() => producer.send('t', 'warm', { key: 'warm' }));
  for (const broker of cluster.brokers) broker.requests.length = 0;
  const stored = () => cluster.stored().filter(({ value }) => value !== 'warm');
  const places = () => stored().map(({ value, partition }) => `${value}@${partition}`);
  return { producer, logged, brokers: cluster.brokers, stored, places };
}

describe.concurrent('a refused batch', () => {
  test('moves to another broker if it may, and otherwise waits for its own', async (context) => {
    const { producer, brokers, places, logged } = await setUp(context, [1, 1]);
    brokers[0].cue = () => FULL;
    const staying = [
      producer.send('t', 'keyed', { key: 'k' }),
      producer.send('t', 'named', { partition: '0-0' }),
    ];
    expect(await producer.send('t', 'free')).toMatchObject({ partition: '1-0' });
    expect(producer.health()).toEqual({
      ok: false,
      problems: [{ topic: 't', partition: '0-0', reason: 'The disk is full.' }],
    });
    brokers[0].play();
    await Promise.all(staying);
    expect(places()).toEqual(['keyed@0-0', 'named@0-0', 'free@1-0']);
    expect(producer.health()).toEqual({ ok: true, problems: [] });
    expect(logged).toEqual(['Broker 0 refuses messages: The disk is full.']);
  });

  test('fails for good on a final refusal, unless another broker takes it', async (context) => {
    const { producer, brokers } = await setUp(context, [1, 1]);
    brokers[0].cue = () => ({ error: 'PUBLISH_REFUSED' });
    expect(await producer.send('t', 'free')).toMatchObject({ partition: '1-0' });
    const refusal = { code: 'PUBLISH_REFUSED', outcome: 'not-written', retriable: false };
    await expect(producer.send('t', 'keyed', { key: 'k', id: 'mine' })).rejects.toMatchObject({
      ...refusal,
      messageId: 'mine',
    });
    brokers[1].cue = brokers[0].cue;
    await expect(producer.send('t', 'free')).rejects.toMatchObject(refusal);
  });

  test('is not-written at its deadline, and takes the later sends of its key along', async (context) => {
    const { producer, brokers, places } = await setUp(context, [1], { deliveryTimeoutMs: 4000 });
    brokers[0].cue = () => FULL;
    const startMs = performance.now();
    const first = outcomeOf(producer.send('t', 'a1', { key: 'a' }));
    // The pauses between tries add up to well over the longest one by then.
    await until(() => expect(brokers[0].requests.length).toBeGreaterThan(7));
    const later = ['a', 'b', 'a'].map((key) => outcomeOf(producer.send('t', `${key}2`, { key })));
    const expired = await first;
    brokers[0].play();
    expect(performance.now() - startMs).toBeGreaterThanOrEqual(4000);
    expect(expired).toMatchObject({
      code: 'DISK_FULL',
      outcome: 'not-written',
      message: expect.stringContaining('disk is full'),
    });
    const overtaken = {
      code: 'TIMEOUT',
      outcome: 'not-written',
      message: expect.stringContaining('same key'),
    };
    expect(await Promise.all(later)).toMatchObject([overtaken, { offset: 2 }, overtaken]);
    expect(places()).toEqual(['b2@0-0']);
  });

  test('is not-written too if its deadline falls during a retry', async (context) => {
    const { producer, brokers } = await setUp(context, [1, 1], { deliveryTimeoutMs: 2000 });
    brokers[1].cue = () => HANG;
    // Sent in the same turn, so the two have one deadline.
    const unanswered = outcomeOf(producer.send('t', 'a', { partition: '1-0' }));
    brokers[0].cue = () => {
      if (brokers[0].requests.length === 4) brokers[0].held = unanswered;
      return FULL;
    };
    const refused = await outcomeOf(producer.send('t', 'b', { partition: '0-0' }));
    expect(await unanswered).toMatchObject({ code: 'TIMEOUT', outcome: 'unknown' });
    expect(refused).toMatchObject({ code: 'DISK_FULL', outcome: 'not-written' });
  });
});

describe.concurrent('a batch that may have been stored', () => {
  test('is acknowledged if its deadline falls during the retry that finds it', async (context) => {
    const { producer, brokers } = await setUp(context, [1, 1], { deliveryTimeoutMs: 2000 });
    brokers[1].cue = () => HANG;
    const unanswered = outcomeOf(producer.send('t', 'a', { partition: '1-0' }));
    brokers[0].cue = () => {
      if (brokers[0].requests.length === 1) return STORED_AND_CUT;
      brokers[0].held = unanswered;
    };
    expect(await producer.send('t', 'b', { partition: '0-0' })).toMatchObject({ offset: 2 });
  });

  test('is looked for on the same partition while its broker answers', async (context) => {
    const { producer, brokers, places } = await setUp(context, [1, 1]);
    brokers[0].play(STORED_IN_DOUBT);
    expect(await producer.send('t', 'a')).toMatchObject({ partition: '0-0', offset: 2 });
    expect(places()).toEqual(['a@0-0']);
  });

  test.for([
    ['reroute', ['a@0-0', 'a@1-0']],
    ['wait', ['a@0-0']],
  ])('after a lost link follows onUnknown: %s', async ([onUnknown, copies], context) => {
    const { producer, brokers, places } = await setUp(context, [1, 1], { onUnknown });
    brokers[0].play(STORED_AND_CUT);
    const { partition } = await producer.send('t', 'a');
    expect(places()).toEqual(copies);
    expect(`a@${partition}`).toBe(copies.at(-1));
  });

  test('waits for a replica to take over, even one that then leads alone', async (context) => {
    const { zookeeper, brokers, setInSync, stored } = await scriptedCluster(context, [1, 1]);
    await setInSync(0, 2);
    const { producer } = await openProducer(context, { zookeeper });
    await producer.send('t', 'warm', { partition: '1-0' });
    const { server } = brokers[0];
    const { port } = server.address();
    brokers[0].cue = () => {
      server.close();
      return STORED_AND_CUT;
    };
    const sent = producer.send('t', 'a');
    await until(() => expect(producer.health().ok).toBe(false));
    await setInSync(0, 1);
    expect(await producer.send('t', 'b')).toMatchObject({ partition: '1-0' });

    brokers[0].play();
    server.listen(port, '127.0.0.1');
    expect(await sent).toMatchObject({ partition: '0-0', offset: 0 });
    expect(stored().map(({ value }) => value)).toEqual(['a', 'warm', 'b']);
  });

  test('never goes to another partition of the same broker', async (context) => {
    const { producer, brokers, places } = await setUp(context, [2]);
    brokers[0].play(STORED_IN_DOUBT, STORED_IN_DOUBT, STORED_IN_DOUBT);
    await producer.send('t', 'a');
    expect(places()).toEqual(['a@0-0']);
  });

  test('stays unknown, however often it is refused afterwards', async (context) => {
    const { producer, brokers } = await setUp(context, [1], { deliveryTimeoutMs: 1500 });
    brokers[0].cue = () => (brokers[0].requests.length === 1 ? { link: 'cut' } : FULL);
    await expect(producer.send('t', 'a')).rejects.toMatchObject({ code: 'DISK_FULL', outcome: 'unknown' });
    expect(brokers[0].requests.length).toBeGreaterThan(1);
  });
});

describe.concurrent('a signal', () => {
  test('takes its messages out of a batch that has not left, and the rest close up', async (context) => {
    const { producer, places } = await setUp(context, [1]);
    const controller = new AbortController();
    const { signal } = controller;
    const sends = ['a', 'b', 'c', 'd'].map((value, index) =>
      outcomeOf(producer.send('t', value, index % 2 ? {} : { signal })),
    );
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    controller.abort('enough');
    const aborted = { code: 'ABORTED', outcome: 'not-written', cause: 'enough' };
    expect(await Promise.all(sends)).toMatchObject([aborted, { offset: 2 }, aborted, { offset: 3 }]);
    await expect(producer.send('t', 'e', { signal })).rejects.toMatchObject(aborted);
    expect(places()).toEqual(['b@0-0', 'd@0-0']);
    expect(getEventListeners(signal, 'abort')).toHaveLength(0);
  });

  test('ends the wait for a batch that has left, with an unknown outcome', async (context) => {
    const { producer, brokers } = await setUp(context, [1]);
    brokers[0].play(HANG);
    const controller = new AbortController();
    const send = producer.send('t', 'a', { signal: controller.signal });
    await until(() => expect(brokers[0].requests).toEqual([1]));
    controller.abort();
    await expect(send).rejects.toMatchObject({ code: 'ABORTED', outcome: 'unknown' });
  });
});

describe.concurrent('waiting for sends', () => {
  test('flush waits for earlier sends only, and rejects if one of those fails', async (context) => {
    const { producer, brokers } = await setUp(context, [1, 1]);
    brokers[1].cue = () => HANG;
    let acknowledged = 0;
    for (let n = 0; n < 3; n++) producer.send('t', n, { key: 'k' }).then(() => acknowledged++);
    const flush = producer.flush();
    const controller = new AbortController();
    const later = outcomeOf(producer.send('t', 'aborted', { key: 'k', signal: controller.signal }));
    controller.abort();
    const second = outcomeOf(producer.flush());
    outcomeOf(producer.send('t', 'never answered', { partition: '1-0' }));
    await flush;
    expect(acknowledged).toBe(3);
    expect(await later).toMatchObject({ code: 'ABORTED' });
    expect(await second).toMatchObject({
      code: 'ABORTED',
      message: expect.stringContaining('1 of 4 sends failed'),
    });
  });

  test('the buffer refuses what is past its size, and ready waits for room', async (context) => {
    const { producer, brokers } = await setUp(context, [1], { maxBufferBytes: 100_000 });
    for (const _round of [1, 2]) {
      brokers[0].cue = () => FULL;
      const sends = Array.from({ length: 10 }, () => outcomeOf(producer.send('t', Buffer.alloc(10_000))));
      expect(await sends.pop()).toMatchObject({
        code: 'BUFFER_FULL',
        retriable: true,
        outcome: 'not-written',
      });
      const ready = producer.ready();
      expect(await Promise.race([ready, nextTurn('waiting')])).toBe('waiting');
      brokers[0].play();
      await ready;
      expect((await Promise.all(sends)).map(({ partition }) => partition)).toEqual(Array(9).fill('0-0'));
    }
    await expect(producer.send('t', Buffer.alloc(100_000))).rejects.toThrow('maxBufferBytes is only 100000');
  });

  test('close gives up at its timeout, and says which messages may have been stored', async (context) => {
    const { producer, brokers } = await setUp(context, [1]);
    brokers[0].cue = () => HANG;
    const left = outcomeOf(producer.send('t', 'left'));
    await until(() => expect(brokers[0].requests).toEqual([1]));
    const held = outcomeOf(producer.send('other', 'held'));
    await expect(producer.close({ timeoutMs: 0 })).rejects.toThrow('2 of 2 sends failed');
    expect(await left).toMatchObject({ code: 'CLOSED', outcome: 'unknown' });
    expect(await held).toMatchObject({ code: 'CLOSED', outcome: 'not-written' });
  });

  test('a sendBatch that fails in part has the outcome of each message', async (context) => {
    const { producer, places } = await setUp(context, [1]);
    const before = producer.send('t', 'a');
    const batch = outcomeOf(
      producer.sendBatch('t', [
        { value: 'b' },
        { value: new Set() },
        { valeu: 1 },
        { value: 'c', id: 'mine' },
      ]),
    );
    const after = producer.send('t', 'd');
    const error = await batch;
    expect(error).toBeInstanceOf(SendBatchError);
    expect(error).toMatchObject({ code: 'INVALID_VALUE', outcome: 'unknown' });
    expect([await before, ...error.results, await after]).toMatchObject([
      { offset: 2 },
      { offset: 3 },
      { code: 'INVALID_VALUE', outcome: 'not-written' },
      { code: 'INVALID_OPTION', message: expect.stringContaining('The nearest is value.') },
      { offset: 4, id: 'mine' },
      { offset: 5 },
    ]);
    expect(places()).toEqual(['a@0-0', 'b@0-0', 'c@0-0', 'd@0-0']);
    expect(await producer.sendBatch('t', [])).toEqual([]);
  });
});

describe.concurrent('batches', () => {
  test("a turn's sends share one request, and tell their tags and key generation", async (context) => {
    const { producer, brokers, stored } = await setUp(context, [1]);
    await Promise.all([
      producer.send('t', 1, { key: 'k', tag: 'x' }),
      producer.send('t', 2, { key: 'k', tag: 'y' }),
      producer.send('t', 3),
      ...Array.from({ length: 17 }, (_, n) => producer.send('t', 4, { partition: '0-0', tag: `tag${n}` })),
    ]);
    expect(brokers[0].requests).toEqual([3]);
    const keyed = { generation: 1, tags: ['x', 'y'] };
    expect(stored().map(({ extensions }) => extensions)).toEqual([
      keyed,
      keyed,
      {},
      ...Array(17).fill({ tags: true }),
    ]);
  });

  test("a message over its own broker's limit is refused alone", async (context) => {
    const { zookeeper, brokers, stored } = await scriptedCluster(context, [1, 1]);
    brokers[0].maxMessageBytes = 100;
    const { producer } = await openProducer(context, { zookeeper });
    const sends = [100, 101, 101, 101, 1].map((bytes) => outcomeOf(producer.send('t', Buffer.alloc(bytes))));
    const tooLarge = {
      code: 'MESSAGE_TOO_LARGE',
      outcome: 'not-written',
      message: expect.stringContaining('is 100.'),
    };
    expect(await Promise.all(sends)).toMatchObject([
      { offset: 0 },
      { offset: 0 },
      tooLarge,
      { offset: 1 },
      { offset: 1 },
    ]);
    expect(stored().map(({ value }) => value.length)).toEqual([100, 1, 101, 101]);
  });

  test('keys are not routed by a hash that this version lacks', async (context) => {
    const { zookeeper } = await scriptedCluster(context, [1], 'future');
    const { producer } = await openProducer(context, { zookeeper });
    for (const _try of [1, 2]) {
      await expect(producer.send('t', 1, { key: 'k' })).rejects.toMatchObject({
        code: 'UNSUPPORTED_VERSION',
      });
    }
    expect(await producer.send('t', 1)).toMatchObject({ offset: 0 });
  });
});

test.concurrent.for([1, 2, 3, 4, 5, 6])(
  'any run of mishaps leaves a sound history, seed %i',
  async (seed, context) => {
    const onUnknown = seed % 2 ? 'reroute' : 'wait';
    const deliveryTimeoutMs = seed > 4 ? 60 : 30_000;
    const { producer, brokers, stored } = await setUp(context, [2, 2], { onUnknown, deliveryTimeoutMs });
    const mishap = fc.constantFrom(
      FULL,
      STORED_IN_DOUBT,
      STORED_AND_CUT,
      { link: 'cut' },
      { error: 'INTERNAL' },
      { ...FULL, outcome: 'unknown' },
    );
    const cues = fc.sample(fc.oneof({ weight: 12, arbitrary: fc.constant(undefined) }, mishap), {
      seed,
      numRuns: 600,
    });
    for (const broker of brokers) broker.cue = () => cues.pop();

    const history = new History();
    const sends = [];
    const rolls = fc.sample(fc.noBias(fc.nat(999)), { seed, numRuns: 6000 });
    // Under a short deadline, how many sends reach a broker at all depends on the machine.
    for (let turn = 0; turn < rolls.length || cues.length >= 550; turn++) {
      const roll = rolls[turn % rolls.length];
      const key = roll % 2 ? `k${roll % 7}` : undefined;
      const signal = roll < 30 ? AbortSignal.timeout(roll) : undefined;
      const mayReroute = key === undefined && onUnknown === 'reroute';
      sends.push(history.send((probe) => producer.send('t', probe, { key, signal }), { key, mayReroute }));
      if (roll > 995) await sends.at(-1);
      else if (roll > 900) await nextTurn();
    }
    const outcomes = await Promise.all(sends);
    await outcomeOf(producer.flush());
    expect(findFaults({ sends: history.sends, stored: stored() })).toEqual([]);
    if (seed <= 4) expect(outcomes.filter(({ error }) => error === 'TIMEOUT')).toEqual([]);
  },
);
