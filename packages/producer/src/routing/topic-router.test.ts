import { nextTurn } from '@metaq/common/async';
import { KEY_HASH, MIB } from '@metaq/common/protocol';
import { RecordDraft } from '@metaq/common/records';
import { expect, onTestFinished, test, vi } from 'vitest';
import { batchingContext, decode, refusal, transactionNamed } from '../../../../test/support/batching.ts';
import { TopicRouter } from './topic-router.ts';

const KEYS = Array.from({ length: 16 }, (_, n) => `key-${n}`);

function found(writable, generations = [{ partitions: writable }]) {
  const keys = { hash: KEY_HASH, generations };
  return { status: 'found', route: { name: 't', id: 1, writable, readable: writable, keys } };
}

/** A router whose discovery and brokers are the test. */
function scene(kind = 'plain', options = {}) {
  const base = batchingContext(kind, options);
  const [queues, down, onUnused] = [new Set(), new Set(), vi.fn()];
  let result = { status: 'waiting', reason: 'The topic is unknown.' };
  const discovery = { isListed: true, check: () => result, close() {} };
  const context = {
    ...base,
    cluster: {
      ...base.cluster,
      discover: () => discovery,
      isRegistered: () => true,
      link: () => ({ status: 'connecting' }),
      withZooKeeper() {},
    },
    senderFor: (brokerId) => ({
      ...{ wake: (queue) => queues.add(queue), noteBytes() {}, report() {} },
      get outage() {
        return down.has(brokerId) ? refusal('BROKER_UNAVAILABLE') : undefined;
      },
    }),
  };
  const router = new TopicRouter(context, 't', 0, onUnused);
  onTestFinished(() => router.close(refusal('CLOSED')));
  return {
    ...{ router, down, onUnused },
    send: (value, fields?, transaction?) =>
      router
        .send(new RecordDraft(value, fields), value, fields, undefined, transaction)
        .catch((error) => error),
    update(next = result) {
      result = next;
      router.scheduleUpdate();
      return nextTurn();
    },
    /** Sends the batches for the brokers that are up. */
    take() {
      const attempts = [];
      for (const queue of [...queues].filter(({ brokerId }) => !down.has(brokerId))) {
        for (let next = queue.next(MIB); next; next = queue.next(MIB)) {
          const batch = next;
          const answer = (outcome) => queue.answer(batch, outcome);
          attempts.push({ ...decode(queue.startSending(batch)), partition: queue.partition, answer });
        }
      }
      return attempts;
    },
  };
}

test('sends wait until the topic is found, and then go round its partitions in the order made', async () => {
  const { send, update, take } = scene();
  for (const value of 'abc') send(value);
  await update();
  expect(take()).toEqual([]);
  await update(found(['0-0', '1-0']));
  send('d');
  expect(take()).toMatchObject([
    { partition: '0-0', values: ['a', 'c'] },
    { partition: '1-0', values: ['b', 'd'] },
  ]);
});

test('a refused topic fails the waiting sends, and the router asks to be closed', async () => {
  const { send, update, onUnused } = scene();
  const sent = send('a');
  await update({ status: 'refused', reason: refusal('UNKNOWN_TOPIC') });
  expect(await sent).toMatchObject({ code: 'UNKNOWN_TOPIC', outcome: 'not-written' });
  expect(onUnused).toHaveBeenCalled();
});

test('when a broker is lost, unkeyed messages go elsewhere and those that name its partition wait', async () => {
  const { send, update, take, down } = scene();
  send('unkeyed');
  send('named', { partition: '0-0' });
  await update(found(['0-0', '1-0']));
  down.add(0);
  await update();
  expect(take()).toMatchObject([{ partition: '1-0', values: ['unkeyed'] }]);
  down.delete(0);
  await update();
  expect(take()).toMatchObject([{ partition: '0-0', values: ['named'] }]);
  expect(() => send('nowhere', { partition: '9-9' })).toThrow('has no partition "9-9"');
});

test.for(['plain', 'transactional'])(
  '%s messages keep the order of their keys when the keys move',
  async (kind) => {
    const { send, update, take } = scene(kind);
    const transaction = kind === 'plain' ? undefined : transactionNamed('t');
    const sends = [];
    const sendRound = (round) =>
      sends.push(...KEYS.map((key) => send(`${key} ${round}`, { key }, transaction)));
    sendRound(0);
    await update(found(['0-0']));
    const inFlight = take();
    sendRound(1);
    inFlight.push(...take());
    sendRound(2);
    await update(
      found(['0-0', '1-0'], [{ partitions: ['0-0'] }, { partitions: ['0-0', '1-0'], seals: { '0-0': 0 } }]),
    );
    sendRound(3);
    for (const { answer } of inFlight) {
      await update();
      expect(take()).toEqual([]);
      answer(refusal('KEYS_MOVED'));
    }
    await update();

    const moved = take();
    expect(moved.map(({ partition, generation }) => `${partition} ${generation}`).sort()).toEqual([
      '0-0 2',
      '1-0 2',
    ]);
    for (const key of KEYS) {
      const ofKey = moved.flatMap(({ values }) => values).filter((value) => value.startsWith(`${key} `));
      expect(ofKey).toEqual([0, 1, 2, 3].map((round) => `${key} ${round}`));
    }
    for (const { answer } of moved) answer(0);
    expect(new Set((await Promise.all(sends)).map(({ partition }) => partition))).toEqual(
      new Set(['0-0', '1-0']),
    );
  },
);

test("an aborted transaction's waiting messages fail, and another transaction's are sent", async () => {
  const { router, send, update, take } = scene('transactional');
  const [aborted, open] = [transactionNamed('aborted'), transactionNamed('open')];
  const sent = send('a', undefined, aborted);
  send('b', undefined, open);
  aborted.failure = refusal('ABORTED');
  router.dropAborted();
  expect(await sent).toMatchObject({ code: 'ABORTED' });
  await update(found(['0-0']));
  expect(take()).toMatchObject([{ token: 'open', values: ['b'] }]);
});
