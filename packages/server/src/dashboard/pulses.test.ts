import { expect, test } from 'vitest';
import { mergePulses } from './pulses.ts';

const pulse = (atMs, messagesIn, syncP99Ms = null) => ({ atMs, messagesIn, syncP99Ms });

test('traffic adds up and latency is the worst, as far as every leader has come', () => {
  const early = [pulse(2000, 1, 5), pulse(4000, 2, 5), pulse(6000, 3), pulse(8000, 4)];
  const late = [pulse(4000, 10, 9), pulse(6000, 20)];
  expect(mergePulses([late, early, []])).toMatchObject([
    pulse(2000, 1, 5),
    pulse(4000, 12, 9),
    pulse(6000, 23),
  ]);
  expect(mergePulses([])).toEqual([]);
});

test("a clock that is far behind does not stop the others' charts", () => {
  expect(mergePulses([[pulse(2000, 1)], [pulse(100_000, 2), pulse(200_000, 3)]]).at(-1).atMs).toBe(100_000);
});
