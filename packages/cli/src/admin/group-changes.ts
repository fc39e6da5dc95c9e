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
    ({ executed, topics, lag, offsetStoreTopics }) =>
      page(
        showOffsetStore(offsetStoreTopics),
        outcome(
          executed,
          ['delete', 'Deleted'],
          `group ${quote(group)}, with its offsets in ${counted(topics.length, 'topic')} and ${counted(lag, 'message')} unread`,
        ),
      ),
  );
}

function showReset({ group, executed, moves, replayed, skipped, offsetStoreTopics }: GroupReset): string {
  const isOnlyCopy =
    offsetStoreTopics.length > 0 && moves.every(({ topic }) => offsetStoreTopics.includes(topic));
  return page(
    table(moves, {
      TOPIC: ({ topic }) => topic,
      PARTITION: ({ partition }) => partition,
      FROM: ({ from }) => from,
      TO: ({ to }) => to,
    }),
    showOffsetStore(offsetStoreTopics),
    outcome(
      executed,
      ['reset', 'Reset'],
      isOnlyCopy
        ? `only the copy of the offsets of group ${quote(group)}, which shows its lag`
        : `group ${quote(group)}, to read ${counted(replayed, 'message')} again and skip ${skipped}`,
    ),
  );
}

function showOffsetStore(topics: readonly string[]): string | false {
  return (
    topics.length > 0 &&
    `The group keeps its offsets in ${topics.map(quote).join(', ')} in an offset store of its own, which this command cannot reach. ` +
      'It will go on from where that store says, so change the offsets there.'
  );
}
