import { escapeControls, MetaqError, messageOf } from '@metaq/common/protocol';

/** Spells out every character that a terminal would act on, except tabs and line feeds. JSON stays JSON. */
export function inert(text: string): string {
  return text.replace(/[^\t\n]+/g, escapeControls);
}

/** Writes a result. */
export function print(text: string): void {
  process.stdout.write(`${inert(text)}\n`);
}

/** Writes progress or a complaint. */
export function tell(text: string): void {
  process.stderr.write(`${inert(text)}\n`);
}

/** A failure is told in a sentence. Only a bug gets a stack trace. */
export function reportFailure(error: unknown): void {
  const isBug = error instanceof Error && !(error instanceof MetaqError) && !('syscall' in error);
  tell(`metaq: ${isBug ? error.stack : messageOf(error)}`);
  process.exitCode = 1;
}
