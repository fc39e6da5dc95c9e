import type { GroupReset, ResetOptions } from '@metaq/admin';
import { quote } from '@metaq/common/protocol';
import { type ExecuteOptions, outcome, report } from './report.ts';
import { counted, page, table } from './table.ts';

export async function reset(group: string, options: ExecuteOptions & ResetOptions): Promise<void> {
  const { to, topic, partition, execute } = options;
  await report(options, (admin) => admin.resetGroup(group, { to, topic, partition, execute }), showReset);
}

export async function remove(group: string, options: ExecuteOptions): Promise<void> {
  await report(
    options,
    (admin) => admin.deleteGroup(group, { execute: options.execute }),
    ({ executed, topics, lag }) =>
      outcome(
        executed,
        ['delete', 'Deleted'],
        `group ${quote(group)}, with its offsets in ${counted(topics.length, 'topic')} and ${counted(lag, 'message')} unread`,
      ),
  );
}

function showReset({ group, executed, moves, replayed, skipped }: GroupReset): string {
  return page(
    table(moves, {
      TOPIC: ({ topic }) => topic,
      PARTITION: ({ partition }) => partition,
      FROM: ({ from }) => from,
      TO: ({ to }) => to,
    }),
    outcome(
      executed,
      ['reset', 'Reset'],
      `group ${quote(group)}, to read ${counted(replayed, 'message')} again and skip ${skipped}`,
    ),
  );
}
