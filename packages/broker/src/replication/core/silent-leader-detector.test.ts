import { expect, test } from 'vitest';
import { Replica } from './replica.ts';
import { TICK_MS } from './replica-set-state.ts';

/** How long replica `b` takes to claim the lead of `a`, which keeps its node. `onTick` says what it hears. */
function claimsAfterMs(onTick: (replica: Replica) => void) {
  const names = ['a', 'b', 'c'];
  const members = { ...names.map((storageId) => ({ storageId, hasJoined: true })) };
  const view = { version: 0, set: { epoch: 7, leader: 'a', inSync: names, losses: 0, members } };
  let hasClaimed = false;
  const env = {
    settings: { storageId: 'b', runId: 'r', knownEpoch: 0, sessionTimeoutMs: 6000 },
    logs: { all: () => [], afterSync() {} },
    send() {},
    writeSet: () => (hasClaimed = true),
    wallClockMs: () => 0,
    onStatus() {},
  };
  const replica = new Replica(env, view, 'another');
  for (let nowMs = 0; nowMs < 60_000; nowMs += TICK_MS) {
    replica.tick();
    onTick(replica);
    if (hasClaimed) return nowMs;
  }
  return undefined;
}

const otherMisses = (epoch: number) => (replica: Replica) =>
  replica.onMessage('c', { type: 'orphaned', epoch });

test('two followers that do not hear from their leader replace it after a session timeout', () => {
  expect(claimsAfterMs(otherMisses(7))).toBe(6000 + TICK_MS);
});

test('a follower that could not commit alone does not replace a silent leader', () => {
  expect(claimsAfterMs(() => {})).toBeUndefined();
  expect(claimsAfterMs(otherMisses(6))).toBeUndefined();
});

test('a follower that hears the leader ignores another follower that does not', () => {
  const hearsBoth = (replica: Replica) => {
    replica.onMessage('a', { type: 'probe', epoch: 7, link: 1 });
    otherMisses(7)(replica);
  };
  expect(claimsAfterMs(hearsBoth)).toBeUndefined();
});
