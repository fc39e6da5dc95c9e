import type { Overview, TopicView } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { totalColumn } from '../components/figures.tsx';
import { Heading, NameLink } from '../components/layout.tsx';
import { Empty } from '../components/status.tsx';
import { type Column, FilteredTable } from '../components/table.tsx';
import { byteRate, bytes, count, counted, rate } from '../format.ts';
import { HiddenByRights, useViewer } from '../viewer.tsx';

type Columns = Column<TopicView>[];

const BRIEF: Columns = [
  {
    title: 'Topic',
    order: ({ topic }) => topic,
    cell: ({ topic }) => <NameLink page="topics" name={topic} />,
  },
  totalColumn('Produced', ({ rates }) => rates.messagesIn, rate),
  totalColumn('Consumed', ({ consumedRate }) => consumedRate, rate),
  totalColumn('Stored', ({ storedBytes }) => storedBytes, bytes, 'extra'),
];

export const TOPIC_COLUMNS: Record<'brief' | 'full', Columns> = {
  brief: BRIEF,
  full: [
    ...BRIEF,
    totalColumn('Messages', ({ storedMessages }) => storedMessages, count),
    totalColumn('Bytes in', ({ rates }) => rates.bytesIn, byteRate, 'extra'),
    totalColumn('Partitions', ({ partitions }) => partitions, count, 'extra'),
  ],
};

export function NoTopics(): VNode {
  const { topics, publishing, isAdmin } = useViewer();
  if (topics !== 'all') return <HiddenByRights noun="topics" />;
  return (
    <Empty title="No topics yet">
      {publishing !== 'none' &&
        `Choose Send to write a first message${isAdmin ? ', or run "metaq topics create"' : ''}.`}
    </Empty>
  );
}

export function TopicsPage({ overview: { topics } }: { overview: Overview }): VNode {
  const isPartial = topics.some(({ isPartial }) => isPartial);
  return (
    <>
      <Heading title="Topics">
        {counted(topics.length, 'topic')}.
        {isPartial && ' Freshness with ≥ leave out brokers that do not answer.'}
      </Heading>
      {topics.length > 0 ? (
        <FilteredTable
          noun="topics"
          rows={topics}
          keyOf={({ topic }) => topic}
          columns={TOPIC_COLUMNS.full}
        />
      ) : (
        <NoTopics />
      )}
    </>
  );
}
