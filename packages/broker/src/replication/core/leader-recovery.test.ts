import { expect, test } from 'vitest';
import { gapOf, ModelLog } from '../../../../../test/simulation/model-log.ts';
import { summarize } from './history.ts';
import { Replica } from './replica.ts';

/** A log with one batch for each digit, which is its epoch. An underscore after it makes the batch a hole. */
function logOf(digits: string) {
  const log = new ModelLog('p');
  for (const [, epoch, isHole] of digits.matchAll(/(\d)(_?)/g)) {
    if (isHole) log.damaged.add(log.endOffset);
    log.append({
      baseOffset: log.endOffset,
      endOffset: log.endOffset + 1,
      epoch: Number(epoch),
      kind: undefined,
    });
  }
  for (const offset of log.damaged) log.findHole(offset);
  return log;
}

/** Replica `a` restarts with one batch left of four, and takes the lead. Gives its log, with `_` for a gap, if it serves. */
function gather(inSync: string[], peers: Record<string, string | undefined>) {
  const log = Object.assign(logOf('1'), { floorOffset: 4 });
  const due: (() => void)[] = [];
  const answer = (peer: string, message) => {
    const theirs = logOf(peers[peer]);
    const logs = [summarize(theirs)];
    if (message.type === 'probe')
      replica.onMessage(peer, { ...message, type: 'report', logs, isWhole: true });
    if (message.type !== 'read') return;
    const chunks = [{ key: 'p', batches: theirs.read(message.wanted[0][1], 10) }];
    replica.onMessage(peer, { type: 'batches', id: message.id, chunks, logs });
  };
  const env = {
    settings: { storageId: 'a', runId: 'a', knownEpoch: 0, sessionTimeoutMs: 1000 },
    logs: {
      ...{ all: () => [log], get: () => log, catalog() {}, ensureTopics() {}, read() {} },
      createGap: (_, fromOffset, toOffset, epoch) => gapOf(fromOffset, toOffset, epoch),
      append: (_, batch) => log.append(batch),
      advanceHighWatermark() {},
      afterSync: (done) => due.push(done),
    },
    send: (peer, message) => peers[peer] && due.push(() => answer(peer, message)),
    writeSet: (_, done) => due.push(() => done('written')),
    wallClockMs: () => 0,
    onStatus() {},
  };
  const members = Object.fromEntries(
    ['a', ...Object.keys(peers)].map((storageId, id) => [id, { storageId }]),
  );
  const replica = new Replica(env, { set: { epoch: 5, leader: 'a', inSync, members }, version: 0 }, 'nobody');
  for (let ticks = 0; ticks < 100; ticks++) {
    replica.tick();
    while (due.length > 0) due.shift()();
  }
  const digits = log.cells.map(({ epoch, kind }) => (kind === 'gap' ? '_' : epoch)).join('');
  return replica.leadingEpoch === undefined ? `waits with ${digits}` : digits;
}

test.for<[string, string[], Record<string, string | undefined>, string]>([
  ["prefers an in-sync replica's tail to a longer one", ['a', 'b'], { b: '1133', c: '112222' }, '1133'],
  ['prefers a later epoch to a longer tail', ['a'], { b: '1133', c: '112222' }, '1133'],
  [
    'copies no tail before enough replicas have reported',
    ['a', 'b'],
    { b: undefined, c: '112222' },
    'waits with 1',
  ],
  [
    'fills a hole from a second replica, as far as their logs agree',
    ['a', 'b'],
    { b: '11_33', c: '112222' },
    '1133',
  ],
  ['waits for a replica that may fill a hole', ['a', 'b'], { b: '113_3', c: undefined }, 'waits with 11'],
  ['keeps what lies behind a hole that all have', ['a', 'b'], { b: '113_3', c: '112222' }, '11_3'],
  ['does not reuse offsets that nobody has', ['a'], { b: '11' }, '11__'],
])('a leader that lost its tail %s', ([, inSync, peers, expected]) => {
  expect(gather(inSync, peers)).toBe(expected);
});
