import type { RedriveResult } from '@metaq/admin';
import { type AdminOptions, report } from './report.ts';
import { page, table } from './table.ts';

export async function redrive(group: string, options: AdminOptions & { execute?: boolean }): Promise<void> {
  await report(options, (admin) => admin.redriveGroup(group, { execute: options.execute }), show);
}

function show({ executed, letters, partitions }: RedriveResult): string {
  if (partitions.length === 0) return 'The group has no dead letters that have not been delivered again.';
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
