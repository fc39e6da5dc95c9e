import type { TopicChange, TopicDeletion, TopicDescription, TopicInfo, TopicSettings } from '@metaq/admin';
import { MAX_PARTITIONS_PER_BROKER, quote } from '@metaq/common/protocol';
import { pairs, repeated, wholeNumber } from '../arguments.ts';
import type { MetaqCommand } from '../command.ts';
import { counted, duration, page, size, table, textOf, uniqueLines } from '../table.ts';
import { adminAction, type Flags, outcome } from './action.ts';
import { addBrowseCommand } from './browse.ts';

export function addTopicCommands(program: MetaqCommand): void {
  const list = adminAction((admin) => admin.topics(), showTopics);
  const topics = program
    .listCommand('topics', 'list the topics, or work with one', list)
    .examples('metaq topics', 'metaq topics describe orders');

  topics
    .command('describe <topic>')
    .description("show a topic's partitions and groups")
    .examples('metaq topics describe orders')
    .action(adminAction((admin, _, topic: string) => admin.describeTopic(topic), showTopic));

  withSettings(topics.command('create <topic>'))
    .description('create a topic on every broker, or a fixed one')
    .examples(
      'metaq topics create orders --partitions 4 --set deletePolicy=delete,30d',
      'metaq topics create users --total-partitions 12',
    )
    .action(
      adminAction((admin, flags, name: string) => admin.createTopic(name, settingsOf(flags)), showChange),
    );

  withSettings(topics.command('alter <topic>'))
    .description('grow a topic, or change its settings')
    .option('--unset <key>', 'hand a setting back to server.ini; may be repeated', repeated)
    .examples('metaq topics alter orders --partitions 8', 'metaq topics alter orders --unset deletePolicy')
    .action(
      adminAction((admin, flags, name: string) => admin.alterTopic(name, settingsOf(flags)), showChange),
    );

  topics
    .command('delete <topic>')
    .description("delete a topic's messages, and every group's offsets in it")
    .executeOption()
    .examples('metaq topics delete orders', 'metaq topics delete orders --execute')
    .action(
      adminAction((admin, { execute }, name: string) => admin.deleteTopic(name, { execute }), showDeletion),
    );

  addBrowseCommand(topics);
}

function withSettings(command: MetaqCommand): MetaqCommand {
  const setting = 'a key of a [topic] section, which goes before server.ini; may be repeated';
  return command
    .option('-p, --partitions <count>', 'on each broker', wholeNumber(1, MAX_PARTITIONS_PER_BROKER))
    .option(
      '--total-partitions <count>',
      'in all, for a fixed topic, to which new brokers add none',
      wholeNumber(1, 2 ** 31 - 1),
    )
    .option('--set <key=value>', setting, pairs);
}

function showTopics(topics: TopicInfo[]): string {
  if (topics.length === 0) return 'There are no topics.';
  return page(topicTable(topics), uniqueLines(topics.flatMap(({ problems }) => problems)));
}

function topicTable(topics: TopicInfo[]): string {
  return table(topics, {
    TOPIC: 'topic',
    BROKERS: ({ brokers }) => brokers.join(','),
    PARTITIONS: 'partitionCount',
    WRITABLE: 'writableCount',
    UNAVAILABLE: 'unavailableCount',
    MESSAGES: 'messages',
    SIZE: ({ bytes }) => size(bytes),
  });
}

function showDeletion(deletion: TopicDeletion): string {
  const { topic, executed, messages, bytes, groups, pending, delayedMessages, transactionMessages } =
    deletion;
  const contents = [
    `${counted(messages, 'message')} (${textOf(size(bytes))})`,
    delayedMessages !== 0 && counted(delayedMessages, 'delayed message'),
    transactionMessages !== 0 && `${counted(transactionMessages, 'message')} in unfinished transactions`,
  ].filter(Boolean);
  const offsets = `the offsets of ${counted(groups.length, 'group')}`;
  return page(
    groups.length > 0 && table(groups, { GROUP: (group) => group }),
    showPending(pending),
    outcome(
      executed,
      'delete',
      'Deleted',
      `topic ${quote(topic)}, with ${contents.join(', ')} and ${offsets}`,
    ),
  );
}

function showTopic(topic: TopicDescription): string {
  const settings = Object.entries(topic.settings);
  return page(
    topicTable([topic]),
    settings.length > 0 && table(settings, { SETTING: ([key]) => key, VALUE: ([, value]) => value }),
    topic.retention.length > 0 &&
      table(topic.retention, {
        BROKER: 'brokerId',
        'KEPT FOR': ({ ageMs }) => (ageMs === null ? 'ever' : duration(ageMs)),
        'OR UP TO': ({ retentionBytes }) => (retentionBytes === null ? 'any size' : size(retentionBytes)),
        ...(topic.retention.some(({ redrivenAgeMs }) => redrivenAgeMs) && {
          'ONCE REDRIVEN': ({ redrivenAgeMs }) => duration(redrivenAgeMs),
        }),
        THEN: 'action',
      }),
    table(topic.partitions, {
      PARTITION: 'partition',
      WRITABLE: ({ writable, writeProblem, problem }) =>
        !writable ? 'no' : (writeProblem ?? problem) ? 'not now' : 'yes',
      START: 'startOffset',
      END: 'endOffset',
      MESSAGES: 'messages',
      SIZE: ({ bytes }) => size(bytes),
      'IN KAFKA': 'kafkaPartition',
    }),
    topic.groups.length > 0 && table(topic.groups, { GROUP: (group) => group }),
    uniqueLines(topic.problems),
  );
}

function settingsOf({ partitions, totalPartitions, set, unset = [] }: Flags): TopicSettings {
  return {
    numPartitions: partitions,
    ...(totalPartitions && { totalPartitions }),
    ...set,
    ...Object.fromEntries(unset.map((key) => [key, null])),
  };
}

function showChange(change: TopicChange): string {
  return page(showTopic(change), showPending(change.pending));
}

function showPending(pending: TopicChange['pending']): string {
  return pending
    .map(({ brokerId, problem }) => `Broker ${brokerId} has yet to follow. ${problem}`)
    .join('\n');
}
