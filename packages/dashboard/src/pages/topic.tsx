import type { PartitionInfo, TopicDescription } from '@metaq/admin';
import type { Overview } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { api } from '../api.ts';
import { byteRate, bytes, count, counted, rate } from '../format.ts';
import { POLL_MS, useLoaded } from '../loading.ts';
import { Card, Facts, Heading } from '../parts/layout.tsx';
import { Badge, Notice, Pending } from '../parts/status.tsx';
import { type Column, figure, Table } from '../parts/table.tsx';
import { linkTo } from '../route.ts';
import { GroupTable } from './groups.tsx';

export function TopicPage({ name, overview }: { name: string; overview: Overview }): VNode {
  const { value: topic, error } = useLoaded(
    name,
    (signal) => api.topic(name, signal),
    () => 2 * POLL_MS,
  );
  const browse = (
    <a class="button" href={linkTo('messages', { topic: name })}>
      Browse messages
    </a>
  );
  return (
    <>
      <Heading title={<bdi>{name}</bdi>} aside={browse}>
        <a href={linkTo('topics')}>Topic</a>
        {topic && ` on ${counted(topic.brokers.length, 'broker')}`}
      </Heading>
      {topic && error && <Notice tone="bad">{error}</Notice>}
      {topic ? <Details topic={topic} overview={overview} /> : <Pending error={error} />}
    </>
  );
}

function Details({ topic, overview }: { topic: TopicDescription; overview: Overview }): VNode {
  const rates = overview.topics.find((each) => each.topic === topic.topic)?.rates;
  const groups = overview.groups?.filter(({ topics }) => topics.includes(topic.topic)) ?? null;
  const settings = Object.entries(topic.settings);
  return (
    <>
      <Facts
        kind="tiles"
        facts={[
          ['Produced', rate(rates?.messagesIn), byteRate(rates?.bytesIn)],
          ['Consumed', rate(rates?.messagesOut), byteRate(rates?.bytesOut)],
          ['Messages', count(topic.messages), bytes(topic.bytes)],
          ['Partitions', count(topic.partitionCount), `${count(topic.writableCount)} writable`],
        ]}
      />
      <Card title="Groups that read it">
        <GroupTable groups={groups} limit={Number.POSITIVE_INFINITY} />
      </Card>
      <Card title="Partitions">
        <Table
          rows={topic.partitions}
          keyOf={({ partition }) => partition}
          columns={columnsOf(topic.topic)}
        />
      </Card>
      {settings.length > 0 && (
        <Card title="Its own settings">
          <Facts kind="facts" facts={settings} />
        </Card>
      )}
    </>
  );
}

function columnsOf(topic: string): Column<PartitionInfo>[] {
  return [
    {
      title: 'Partition',
      order: ({ partition }) => partition,
      cell: ({ partition }) => <a href={linkTo('messages', { topic, partition })}>{partition}</a>,
    },
    {
      title: 'State',
      cell: ({ problem, writable }) =>
        problem ? (
          <span title={problem}>
            <Badge tone="bad" label="Unavailable" />
          </span>
        ) : (
          <Badge tone={writable ? 'good' : 'plain'} label={writable ? 'Writable' : 'Read only'} />
        ),
    },
    figure('Start', ({ startOffset }) => startOffset, count, 'extra'),
    figure('End', ({ endOffset }) => endOffset, count),
    figure('Stored', (partition) => partition.bytes, bytes),
  ];
}
