import type { Logger } from '@metaq/common/protocol';
import pino from 'pino';

export type LogLevel = 'debug' | 'info' | 'warn' | 'error';

/** JSON lines on standard error. They are written at once, so that a crash loses none. */
export function createLogger(level: LogLevel): Logger {
  const destination = pino.destination({ dest: 2, sync: true });
  // A log on a full disk must not take the broker down with it.
  destination.on('error', () => {});
  return pino(
    { level, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (label) => ({ level: label }) } },
    destination,
  );
}
