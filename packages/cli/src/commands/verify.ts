import { type Verification, verifyFolder } from '@metaq/broker/verify';
import { counted, page, size, table } from '../table.ts';
import { print, progressOf } from '../terminal.ts';

export async function verify(folder: string, { json }: { json?: boolean }): Promise<void> {
  const verification = await verifyFolder(folder, progressOf('Reading'));
  print(json ? JSON.stringify(verification, null, 2) : show(verification));
  if (!verification.ok) process.exitCode = 1;
}

function show({ ok, logs, notes }: Verification): string {
  const damaged = logs.filter(({ damage }) => damage.length > 0);
  return page(
    table(logs, {
      TOPIC: ({ topic }) => topic ?? '(staging)',
      INDEX: 'index',
      START: 'startOffset',
      END: 'endOffset',
      MESSAGES: 'messages',
      SIZE: ({ bytes }) => size(bytes),
      'IN JOURNAL': ({ journalBytes }) => size(journalBytes),
      DAMAGE: ({ damage }) =>
        damage.map((each) => `${each.fromOffset} to ${each.toOffset}`).join(', ') || '-',
    }),
    notes.length > 0 && ['At the next start:', ...notes].join('\n  '),
    ok
      ? 'Every stored message is intact.'
      : `Messages are damaged or missing in ${counted(damaged.length, 'partition')}. A broker fetches them from ` +
          'another replica if one has them, and otherwise reports a gap.',
  );
}
