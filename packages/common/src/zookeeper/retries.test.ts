import { expect, test } from 'vitest';
import { refusalFor, unavailable } from './failures.ts';
import { fencedWrite, ifReplyLost, untilSessionEnds, untilTimeout } from './retries.ts';

const lost = unavailable('The reply was lost.', 'unknown');
const notSent = unavailable('There is no connection.', 'not-written');
const conflict = refusalFor('bad-version', '/node', 0);
const forbidden = refusalFor('no-auth', '/node', 0);
const inOpenSession = untilSessionEnds({ ended: false });

/** Fails one attempt with each of the errors, and lets the next succeed. */
function write(shouldRetry, ...errors) {
  const transact = () => (errors.length > 0 ? Promise.reject(errors.shift()) : Promise.resolve());
  return fencedWrite({ transact }, [], shouldRetry);
}

test('a fenced write is repeated through an outage until it succeeds', async () => {
  expect(await write(inOpenSession, lost, notSent, lost)).toBeUndefined();
  expect(await write(untilTimeout(600_000), notSent)).toBeUndefined();
});

test('a conflict is in doubt only if an earlier attempt lost its reply', async () => {
  expect(await write(inOpenSession, notSent, conflict)).toEqual({ refusal: conflict, isInDoubt: false });
  expect(await write(inOpenSession, lost, notSent, conflict)).toEqual({ refusal: conflict, isInDoubt: true });
});

test('a write that gives up has an unknown outcome only if an earlier attempt lost its reply', async () => {
  await expect(write(untilSessionEnds({ ended: true }), notSent)).rejects.toBe(notSent);
  await expect(write(untilTimeout(0), notSent)).rejects.toBe(notSent);
  await expect(write(inOpenSession, forbidden)).rejects.toBe(forbidden);
  await expect(write(ifReplyLost, lost, notSent)).rejects.toMatchObject({ outcome: 'unknown' });
  await expect(write(ifReplyLost, ...Array(20).fill(lost))).rejects.toMatchObject({ outcome: 'unknown' });
});
