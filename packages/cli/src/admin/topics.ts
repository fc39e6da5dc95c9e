import type { TopicDescription, TopicInfo } from '@metaq/admin';
import { type AdminOptions, report } from './report.ts';
import { duration, page, problemsOf, size, table } from './table.ts';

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
    topic.retention.length > 0 &&
      table(topic.retention, {
        BROKER: ({ brokerId }) => brokerId,
        'KEPT FOR': ({ ageMs }) => (ageMs === null ? 'ever' : duration(ageMs)),
        'OR UP TO': ({ retentionBytes }) => (retentionBytes === null ? 'any size' : size(retentionBytes)),
        ...(topic.retention.some(({ redrivenAgeMs }) => redrivenAgeMs) && {
          'ONCE REDRIVEN': ({ redrivenAgeMs }) => duration(redrivenAgeMs),
        }),
        THEN: ({ action }) => action,
      }),
    table(topic.partitions, {
      PARTITION: ({ partition }) => partition,
      WRITABLE: ({ writable, writeProblem, problem }) =>
        !writable ? 'no' : (writeProblem ?? problem) ? 'not now' : 'yes',
      START: ({ startOffset }) => startOffset,
      END: ({ endOffset }) => endOffset,
      MESSAGES: ({ messages }) => messages,
      SIZE: ({ bytes }) => size(bytes),
    }),
    topic.groups.length > 0 && table(topic.groups, { GROUP: (group) => group }),
    problemsOf(topic.partitions.map(({ problem, writeProblem }) => ({ problem: problem ?? writeProblem }))),
  );
}
