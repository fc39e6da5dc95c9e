import type { Logger } from '@metaq/common/protocol';
import pino from 'pino';

export type LogLevel = 'debug' | 'info' | 'warn' | 'error';

/** Logs JSON lines to standard error. They are written synchronously, so that a crash loses none. */
export function createLogger(level: LogLevel): Logger {
  const destination = pino.destination({ dest: 2, sync: true });
  // A log file on a full disk must not crash the broker.
  destination.on('error', () => {});
  return pino(
    { level, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (label) => ({ level: label }) } },
    destination,
  );
}
