import { sleep } from '@metaq/common/async';
import { MAX_AWAITED_BATCHES, MIB } from '@metaq/common/protocol';
import { RecordDraft } from '@metaq/common/records';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { batchingContext, decode, refusal, transactionNamed } from '../../../../test/support/batching.ts';
import { KEYED, MOVABLE } from './outgoing-batch.ts';
import { PartitionQueue } from './partition-queue.ts';

/** A queue whose sender is the test: `take` sends what may be sent, and each attempt can then be answered. */
function scene(kind = 'plain') {
  const context = batchingContext(kind);
  const owner = {
    ...{ id: 1, firstSequence: 0, takeBack: vi.fn(), onKeysMoved: vi.fn(), keyGenerationFor: () => 1 },
    ...{ onKeysExpired() {}, onSettled() {}, scheduleUpdate() {} },
  };
  const queue = new PartitionQueue(context, owner, '0-0', { wake() {}, noteBytes() {}, report() {} });
  onTestFinished(() => queue.close(refusal('CLOSED')));
  const deadline = { atMs: 1000 };
  return {
    ...{ queue, owner, context },
    send(value, { key, transaction, atMs } = {}) {
      const draft = new RecordDraft(value, { key });
      const number = context.pending.admit(draft.bytes, transaction !== undefined);
      const due = atMs ? { atMs } : deadline;
      return queue
        .append(key ? KEYED : MOVABLE, draft, number, due, undefined, transaction)
        .catch((error) => error);
    },
    take() {
      const attempts = [];
      for (let next = queue.next(MIB); next; next = queue.next(MIB)) {
        const batch = next;
        attempts.push({
          ...decode(queue.startSending(batch)),
          answer: (result) => queue.answer(batch, result),
        });
      }
      return attempts;
    },
  };
}

const lost = () => refusal('CONNECTION_LOST', 'unknown');

test('a queue resends from the lowest sequence number, and only when every request has ended', async () => {
  const { send, take } = scene();
  const sends = [];
  const attempts = ['a', 'b', 'c'].flatMap((value) => sends.push(send(value)) && take());
  attempts[0].answer(7);
  attempts[1].answer(lost());
  expect(take()).toEqual([]);
  attempts[2].answer(lost());
  const retries = take();
  expect(retries).toMatchObject([
    { values: ['b'], sequence: 1, lowestAwaited: 1 },
    { values: ['c'], sequence: 2, lowestAwaited: 1 },
  ]);
  for (const [index, { answer }] of retries.entries()) answer(8 + index);
  expect((await Promise.all(sends)).map(({ offset }) => offset)).toEqual([7, 8, 9]);
});

test('a queue has no more batches unacknowledged than a broker remembers', () => {
  const { send, take } = scene();
  const attempts = Array.from({ length: 20 }, (_, n) => send(`${n}`) && take()).flat();
  expect(attempts).toHaveLength(MAX_AWAITED_BATCHES);
  attempts[1].answer(1);
  expect(take()).toEqual([]);
  attempts[0].answer(0);
  expect(take()).toMatchObject([{ values: ['16', '17', '18', '19'] }]);
});

test('a batch that times out fails the unsent messages of its keys, and no others', async () => {
  const { queue, send, take } = scene();
  const first = send('first', { key: 'k' });
  take();
  const later = send('later', { key: 'k', atMs: 5000 });
  send('other', { key: 'x', atMs: 5000 });
  queue.expire(1000);
  expect(await first).toMatchObject({ code: 'TIMEOUT', outcome: 'unknown' });
  expect(await later).toMatchObject({ code: 'TIMEOUT', outcome: 'not-written' });
  expect(take().flatMap(({ values }) => values)).toEqual(['other']);
});

test.for([
  ['plain', true],
  ['delayed', false],
  ['transactional', false],
])('a %s batch that a broker may have stored moves to another partition: %s', async ([kind, moves]) => {
  const { queue, send, take } = scene(kind);
  send('a', { transaction: kind === 'transactional' ? transactionNamed('t') : undefined });
  take()[0].answer(lost());
  queue.moveBatches(() => expect.unreachable());
  const other = scene(kind);
  for (let failures = 0; failures < 2; failures++)
    (await vi.waitFor(() => take()[0] ?? expect.unreachable(), 20_000)).answer(
      refusal('STORAGE_FAILED', 'unknown'),
    );
  queue.moveBatches(() => other.queue);
  expect([queue.isEmpty, other.take().length]).toEqual([moves, moves ? 1 : 0]);
});

test('a batch that a replica set may have stored stays there, also after another batch is acknowledged', async () => {
  const { queue, send, take, context } = scene();
  context.cluster.hasStandby = () => true;
  const inDoubt = () => refusal('NOT_ENOUGH_REPLICAS', 'unknown');
  for (const { answer } of ['a', 'b'].flatMap((value) => send(value) && take())) answer(inDoubt());
  const [first, second] = await vi.waitFor(() => {
    const retries = take();
    expect(retries).toHaveLength(2);
    return retries;
  }, 20_000);
  // The second is refused at once, and the first is committed when the followers are back.
  second.answer(inDoubt());
  first.answer(0);
  queue.moveBatches(() => expect.unreachable());
  expect(queue.isEmpty).toBe(false);
});

test('interleaved transactions get a batch each, and aborting one leaves the other', async () => {
  const { queue, send, take, context } = scene('transactional');
  const [a, b] = [transactionNamed('a'), transactionNamed('b')];
  const sends = [a, b, a, b].map((transaction, n) => send(`${n}`, { transaction }));
  const attempts = take();
  expect(attempts).toMatchObject([
    { values: ['0', '2'], token: 'a', sequence: 0 },
    { values: ['1', '3'], token: 'b', sequence: 1 },
  ]);
  a.failure = refusal('ABORTED');
  queue.dropAborted();
  attempts[1].answer(0);
  expect(await sends[0]).toMatchObject({ code: 'ABORTED', outcome: 'not-written' });
  expect(await sends[1]).toEqual({ id: expect.any(String), partition: '0-0' });
  expect(context.pending.unsettled).toBe(0);
});

test('a transaction that waits for a seal lets an older one pass, and keeps its own order and part numbers', async () => {
  const { send, take } = scene('transactional');
  const [newer, older] = [transactionNamed('newer'), transactionNamed('older')];
  const attempts = [newer, older, newer].flatMap((transaction, n) => send(`${n}`, { transaction }) && take());
  for (const [n, code] of ['SEAL_PENDING', 'OUT_OF_SEQUENCE', 'SEAL_PENDING'].entries())
    attempts[n].answer(refusal(code));
  send('3', { transaction: newer });
  const passing = take();
  expect(passing).toMatchObject([{ token: 'older', sequence: 1, lowestAwaited: 1 }]);
  passing[0].answer(0);
  await vi.waitFor(
    () =>
      expect(take()).toMatchObject([
        { values: ['0'], part: 0, sequence: 3, lowestAwaited: 3 },
        { values: ['2'], part: 1, sequence: 4 },
        { values: ['3'], part: 2, sequence: 5 },
      ]),
    20_000,
  );
});

test('an older transaction passes many that wait for a seal, even if each answer outlasts their postponement', async () => {
  const { send, take } = scene('transactional');
  for (let n = 0; n < 2 * MAX_AWAITED_BATCHES; n++)
    send('a', { transaction: transactionNamed(`newer ${n}`) });
  send('b', { transaction: transactionNamed('older') });
  for (let round = 0; round < 2; round++) {
    for (const { answer } of take()) answer(refusal('SEAL_PENDING'));
    await sleep(150);
  }
  expect(take()[0]).toMatchObject({ token: 'older' });
});

test('a broker of version 0.1.0 fails a transactional batch with an error that says to upgrade it', async () => {
  const { send, take } = scene('transactional');
  const sent = send('a', { transaction: transactionNamed('t') });
  take()[0].answer(refusal('MALFORMED_BATCH'));
  expect(await sent).toMatchObject({ code: 'UNSUPPORTED_VERSION', outcome: 'not-written' });
  expect(take()).toEqual([]);
});

test('whichever requests and replies are lost, each message is stored once and in order', () => {
  const steps = fc.array(fc.constantFrom('send', 'send', 'deliver', 'lose request', 'lose reply'), {
    maxLength: 80,
  });
  const property = fc.property(steps, (chosen) => {
    const { queue, send, take } = scene();
    const [sent, stored, inFlight] = [[], [], []];
    let expected = 0;
    const step = (name) => {
      if (name === 'send') send(`${sent.push(`${sent.length}`) - 1}`, { key: 'k' });
      inFlight.push(...take());
      if (name === 'send' || inFlight.length === 0) return;
      const { sequence, values, answer } = inFlight.shift();
      if (name !== 'lose request' && sequence === expected) {
        stored.push(...values);
        expected++;
      }
      if (name !== 'deliver') answer(lost());
      else answer(sequence < expected ? sequence : refusal('OUT_OF_SEQUENCE'));
    };
    for (const name of chosen) step(name);
    for (let left = 1000; left > 0 && !queue.isEmpty; left--) step('deliver');
    expect([queue.isEmpty, stored]).toEqual([true, sent]);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
