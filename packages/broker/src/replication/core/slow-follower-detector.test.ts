import { expect, test } from 'vitest';
import { TICK_MS } from './replica-set-state.ts';
import { SlowFollowerDetector } from './slow-follower-detector.ts';

/** Each period has one wait of `waitMs`. Gives when `isSlow` first changed, if it did within two minutes. */
function changesAfterMs(speed: SlowFollowerDetector, { waitMs = 0, periodMs = 1000, usualWaitMs = 0 }) {
  const { isSlow } = speed;
  for (let nowMs = 0; nowMs < 120_000; nowMs += TICK_MS) {
    speed.tick(nowMs % periodMs < waitMs ? nowMs % periodMs : 0, usualWaitMs);
    if (speed.isSlow !== isSlow) return nowMs;
  }
  return undefined;
}

test.for([
  { waitMs: 940, periodMs: 1000 },
  { waitMs: 350, periodMs: 350 },
  { waitMs: 4000, periodMs: 5000 },
])(
  'a follower that keeps the leader waiting $waitMs ms in every $periodMs is slow, and stays so',
  (pattern) => {
    const speed = new SlowFollowerDetector(6000);
    expect(changesAfterMs(speed, pattern)).toBeLessThan(15_000);
    expect(changesAfterMs(speed, pattern)).toBeUndefined();
  },
);

test.for([
  { waitMs: 150, periodMs: 150 },
  { waitMs: 1000, periodMs: 3000 },
  { waitMs: 30_000, periodMs: 60_000 },
  { waitMs: 500, periodMs: 500, usualWaitMs: 250 },
])('a follower that keeps the leader waiting $waitMs ms in every $periodMs is not slow', (pattern) => {
  expect(changesAfterMs(new SlowFollowerDetector(6000), pattern)).toBeUndefined();
});

test('a follower that is slow again has to be prompt for twice as long', () => {
  const speed = new SlowFollowerDetector(6000);
  const probations = [1, 2, 3].map(() => {
    changesAfterMs(speed, { waitMs: 940 });
    return changesAfterMs(speed, {}) + TICK_MS;
  });
  expect(probations).toEqual([6000, 12_000, 24_000]);
});

test('a follower that fell behind is prompt only after half a session timeout with no late wait', () => {
  const speed = new SlowFollowerDetector(6000);
  speed.onFellBehind();
  let promptMs = 0;
  for (; !speed.isPrompt; promptMs += TICK_MS) speed.tick(0, 0);
  expect(promptMs).toBe(3000);
});
