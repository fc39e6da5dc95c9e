import type { TopicDescription, TopicInfo } from '@metaq/admin';
import { type AdminOptions, report } from './report.ts';
import { page, problemsOf, size, table } from './table.ts';

export async function list(options: AdminOptions): Promise<void> {
  await report(options, (admin) => admin.topics(), showTopics);
}

export async function describe(topic: string, options: AdminOptions): Promise<void> {
  await report(options, (admin) => admin.describeTopic(topic), showTopic);
}

function showTopics(topics: TopicInfo[]): string {
  if (topics.length === 0) return 'There are no topics.';
  return table(topics, {
    TOPIC: ({ topic }) => topic,
    BROKERS: ({ brokers }) => brokers.join(','),
    PARTITIONS: ({ partitionCount }) => partitionCount,
    WRITABLE: ({ writableCount }) => writableCount,
    UNAVAILABLE: ({ unavailableCount }) => unavailableCount,
    MESSAGES: ({ messages }) => messages,
    SIZE: ({ bytes }) => size(bytes),
  });
}

export function showTopic(topic: TopicDescription): string {
  const settings = Object.entries(topic.settings);
  return page(
    showTopics([topic]),
    settings.length > 0 && table(settings, { SETTING: ([key]) => key, VALUE: ([, value]) => value }),
    table(topic.partitions, {
      PARTITION: ({ partition }) => partition,
      WRITABLE: ({ writable }) => (writable ? 'yes' : 'no'),
      START: ({ startOffset }) => startOffset,
      END: ({ endOffset }) => endOffset,
      SIZE: ({ bytes }) => size(bytes),
    }),
    topic.groups.length > 0 && table(topic.groups, { GROUP: (group) => group }),
    problemsOf(topic.partitions),
  );
}
