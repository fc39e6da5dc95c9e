import { expect, test } from 'vitest';
import { Replica } from './replica.ts';

/** Replica `b` takes over from `a`, which has died, after `before` has told it about `c`. */
function statusAfterTakeover(before: (replica: Replica) => void, ticks = 0) {
  const names = ['a', 'b', 'c'];
  const members = { ...names.map((storageId) => ({ storageId, hasJoined: true })) };
  const view = { version: 0, set: { epoch: 1, leader: 'a', inSync: names, losses: 0, members } };
  const due: (() => void)[] = [];
  const settle = () => {
    while (due.length > 0) due.shift()?.();
  };
  const env = {
    settings: { storageId: 'b', runId: 'r', knownEpoch: 0, sessionTimeoutMs: 6000 },
    logs: { all: () => [], catalog: () => [], afterSync: (done) => due.push(done) },
    send() {},
    writeSet: (_, done) => due.push(() => done('written')),
    onCommitted() {},
    wallClockMs: () => 0,
    onStatus() {},
  };
  const replica = new Replica(env, view, 'another');
  replica.onMessage('a', { type: 'probe', epoch: 1, link: 1 });
  replica.onMessage('a', { type: 'append', ticket: 'r:1', number: 1, chunks: [], isAll: true });
  settle();
  before(replica);
  replica.onRefused('a');
  settle();
  for (let tick = 0; tick < ticks; tick++) replica.tick();
  return replica.status;
}

test('a new leader does not wait for a follower that is gone', () => {
  expect(statusAfterTakeover((replica) => replica.onRefused('c'))).toMatchObject({ role: 'leader' });
});

test('a new leader waits to hear from a follower that was gone and has come back', () => {
  const status = statusAfterTakeover((replica) => {
    replica.onRefused('c');
    replica.onConnected('c');
  });
  expect(status).toEqual({ role: 'waiting', reason: expect.stringContaining('a moment for replica 2') });
});

test('a new leader takes no messages until it has compared its logs with enough replicas', () => {
  // It has stopped waiting for `c`, which is not yet overdue.
  expect(statusAfterTakeover(() => {}, 10)).toMatchObject({
    role: 'leader',
    stall: expect.stringContaining('1 of its replicas is in sync and answering'),
  });
});
