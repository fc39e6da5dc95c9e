import type { Overview, TopicView } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { totalColumn } from '../components/figures.tsx';
import { Heading } from '../components/layout.tsx';
import { Empty } from '../components/status.tsx';
import { type Column, FilteredTable, nameColumn } from '../components/table.tsx';
import { byteRate, bytes, count, counted, rate } from '../format.ts';
import { HiddenByRights, useViewer } from '../viewer.tsx';

export const TOPIC_COLUMNS: Column<TopicView>[] = [
  nameColumn('Topic', 'topics', ({ topic }) => topic),
  totalColumn('Produced', ({ rates }) => rates.messagesIn, rate),
  totalColumn('Consumed', ({ consumedRate }) => consumedRate, rate),
  totalColumn('Stored', ({ storedBytes }) => storedBytes, bytes, 'extra'),
];

const ALL_COLUMNS: Column<TopicView>[] = [
  ...TOPIC_COLUMNS,
  totalColumn('Messages', ({ storedMessages }) => storedMessages, count),
  totalColumn('Bytes in', ({ rates }) => rates.bytesIn, byteRate, 'extra'),
  totalColumn('Partitions', ({ partitions }) => partitions, count, 'extra'),
];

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
        {isPartial && ' Figures with ≥ leave out brokers that do not answer.'}
      </Heading>
      {topics.length > 0 ? (
        <FilteredTable noun="topics" rows={topics} keyOf={({ topic }) => topic} columns={ALL_COLUMNS} />
      ) : (
        <NoTopics />
      )}
    </>
  );
}
