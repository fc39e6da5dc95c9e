import { expect, test } from 'vitest';
import { Stalls } from './stalls.ts';

test.for([
  [[5, 6, 7, 8], []],
  [[5, 5, 6, 6], []],
  [[5, 5], ['nothing was committed in 40 s of faults']],
  [[5, 6, 6, 6], ['nothing was committed in 80 s of faults']],
  [[5, 5, 5, 9], ['nothing was committed in 80 s of faults']],
])('a count that reads %j every 40 s has the stalls %j', ([[first, ...later], wrongs]) => {
  const stalls = new Stalls({ sent: 0, committed: first }, 0);
  for (const [index, committed] of later.entries())
    stalls.note({ sent: index + 1, committed }, 40_000 * (index + 1));
  expect(stalls.wrongs).toEqual(wrongs);
});
