import { expect, onTestFinished, test, vi } from 'vitest';
import { logStatus } from './status-log.ts';

test('waiting is logged as a warning only once the broker has started', () => {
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
