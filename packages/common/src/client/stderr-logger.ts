import { escapeControls, type Logger } from '../protocol/index.ts';

/** Prints one line for each warning and error. The message is complete by itself, so the fields are left out. */
export const stderrLogger: Logger = {
  debug() {},
  info() {},
  warn: (_fields, message) => print('warning', message),
  error: (_fields, message) => print('error', message),
};

function print(level: string, message: string): void {
  // Unlike a write to the stream, the console does not end the process when stderr is a closed pipe.
  console.error(`metaq ${level}: ${escapeControls(message)}`);
}
