import { expect, onTestFinished, test, vi } from 'vitest';
import { logStatus } from './status-log.ts';

test('a slow start is no warning, and a wait that outlasts the start is one', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const logger = { info: vi.fn(), warn: vi.fn() };
  const status = { role: 'waiting', reason: 'It has not heard from a leader yet.' };
  let isStarting = true;
  logStatus({ status }, logger, () => isStarting);
  vi.advanceTimersByTime(60_000);
  expect(logger.info).toHaveBeenCalledOnce();
  expect(logger.warn).not.toHaveBeenCalled();
  isStarting = false;
  vi.advanceTimersByTime(60_000);
  expect(logger.warn).toHaveBeenCalledOnce();
});
