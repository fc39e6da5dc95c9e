import type { RedriveCancellation, RedriveResult } from '@metaq/admin';
import { quote } from '@metaq/common/protocol';
import { progressOf } from '../progress.ts';
import { type ExecuteOptions, report } from './report.ts';
import { counted, page, table } from './table.ts';

export async function redrive(group: string, options: ExecuteOptions & { cancel?: boolean }): Promise<void> {
  const { cancel, execute } = options;
  const onProgress = progressOf('Reading the dead letters');
  if (cancel) await report(options, (admin) => admin.cancelRedrive(group), showCancellation);
  else await report(options, (admin) => admin.redriveGroup(group, { execute, onProgress }), show);
}

function showCancellation({ partitions }: RedriveCancellation): string {
  return partitions.length === 0
    ? 'The group has no redrive under way.'
    : `Stopped the redrive in ${counted(partitions.length, 'partition')}. The letters that it did not reach stay, for the next one.`;
}

function show(result: RedriveResult): string {
  const notes = result.orphaned.map(
    ({ topic, letters }) =>
      `${counted(letters, 'letter')} cannot be delivered, since the topic ${quote(topic)} has been deleted. Create it again to redrive them.`,
  );
  return page(showPlan(result), notes.length > 0 && notes.join('\n'));
}

function showPlan({ executed, letters, partitions }: RedriveResult): string {
  if (partitions.length === 0) return 'The group has no dead letters to deliver again.';
  return page(
    table(partitions, {
      TOPIC: ({ topic }) => topic,
      PARTITION: ({ partition }) => partition,
      LETTERS: ({ letters }) => letters,
      'ALREADY ASKED FOR': ({ pending }) => pending,
    }),
    executed || letters === 0
      ? "The group's members deliver these again as they run."
      : 'Nothing has changed. Add --execute to have the group deliver these again.',
  );
}
