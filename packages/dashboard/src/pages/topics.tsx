import type { Overview, WatchedTopic } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { byteRate, bytes, count, counted, rate } from '../format.ts';
import { Heading, NameLink } from '../parts/layout.tsx';
import { Empty } from '../parts/status.tsx';
import { type Column, FilteredTable, figure } from '../parts/table.tsx';

type Columns = Column<WatchedTopic>[];

const BRIEF: Columns = [
  {
    title: 'Topic',
    order: ({ topic }) => topic,
    cell: ({ topic }) => <NameLink page="topics" name={topic} />,
  },
  figure('In', ({ rates }) => rates.messagesIn, rate),
  figure('Out', ({ rates }) => rates.messagesOut, rate),
  figure('Stored', ({ storedBytes }) => storedBytes, bytes, 'extra'),
];

export const TOPIC_COLUMNS: Record<'brief' | 'full', Columns> = {
  brief: BRIEF,
  full: [
    ...BRIEF,
    figure('Messages', ({ storedMessages }) => storedMessages, count),
    figure('Bytes in', ({ rates }) => rates.bytesIn, byteRate, 'extra'),
    figure('Partitions', ({ partitions }) => partitions, count, 'extra'),
  ],
};

export const NO_TOPICS = {
  title: 'No topics yet',
  children: 'Choose Send to write a first message, or run "metaq topics create".',
};

export function TopicsPage({ overview: { topics, brokers } }: { overview: Overview }): VNode {
  const isPartial = brokers.some(({ vitals }) => typeof vitals === 'string');
  return (
    <>
      <Heading title="Topics">
        {counted(topics.length, 'topic')}.{isPartial && ' The figures leave out brokers that do not answer.'}
      </Heading>
      {topics.length > 0 ? (
        <FilteredTable
          noun="topics"
          rows={topics}
          keyOf={({ topic }) => topic}
          columns={TOPIC_COLUMNS.full}
        />
      ) : (
        <Empty {...NO_TOPICS} />
      )}
    </>
  );
}
