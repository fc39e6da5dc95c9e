import type { TopicChange, TopicSettings } from '@metaq/admin';
import { quote } from '@metaq/common/protocol';
import { type AdminOptions, type ExecuteOptions, outcome, report } from './report.ts';
import { counted, page, size, table, textOf } from './table.ts';
import { showTopic } from './topics.ts';

interface SettingOptions extends AdminOptions {
  partitions?: number;
  set?: Record<string, string>;
  unset?: string[];
}

export async function create(topic: string, options: SettingOptions): Promise<void> {
  await report(options, (admin) => admin.createTopic(topic, settingsOf(options)), showChange);
}

export async function alter(topic: string, options: SettingOptions): Promise<void> {
  await report(options, (admin) => admin.alterTopic(topic, settingsOf(options)), showChange);
}

export async function remove(topic: string, options: ExecuteOptions): Promise<void> {
  await report(
    options,
    (admin) => admin.deleteTopic(topic, { execute: options.execute }),
    ({ executed, messages, bytes, groups, pending, delayedMessages, transactionMessages }) =>
      page(
        groups.length > 0 && table(groups, { GROUP: (group) => group }),
        showPending(pending),
        outcome(
          executed,
          ['delete', 'Deleted'],
          `topic ${quote(topic)}, with ${counted(messages, 'message')} (${textOf(size(bytes))})` +
            (delayedMessages === 0 ? '' : `, ${counted(delayedMessages, 'delayed message')}`) +
            (transactionMessages === 0
              ? ''
              : `, ${counted(transactionMessages, 'message')} in unfinished transactions`) +
            ' and the offsets of ' +
            counted(groups.length, 'group'),
        ),
      ),
  );
}

function settingsOf({ partitions, set, unset = [] }: SettingOptions): TopicSettings {
  return { numPartitions: partitions, ...set, ...Object.fromEntries(unset.map((key) => [key, null])) };
}

function showChange(change: TopicChange): string {
  return page(showTopic(change), showPending(change.pending));
}

function showPending(pending: TopicChange['pending']): string {
  return pending
    .map(({ brokerId, problem }) => `Broker ${brokerId} has yet to follow. ${problem}`)
    .join('\n');
}
