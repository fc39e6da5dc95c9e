import type { BrokerRetention, PartitionInfo, TopicDescription } from '@metaq/admin';
import type { Overview, TopicGroups } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { api } from '../api.ts';
import { Freshness, total } from '../components/figures.tsx';
import { Card, type Fact, Facts, Heading } from '../components/layout.tsx';
import { Badge, Pending } from '../components/status.tsx';
import { type Column, numberColumn, Table } from '../components/table.tsx';
import { byteRate, bytes, count, counted, duration, rate } from '../format.ts';
import { POLL_MS, useLoaded } from '../loading.ts';
import { linkTo } from '../route.ts';
import { GroupTable } from './groups.tsx';

export function TopicPage({ name, overview }: { name: string; overview: Overview }): VNode {
  const load = async (signal: AbortSignal): Promise<Omit<DetailsProps, 'overview'>> => {
    const [topic, readers] = await Promise.all([api.topic(name, signal), api.topicGroups(name, signal)]);
    return { topic, ...readers };
  };
  const { value, error, outdated } = useLoaded(name, load, () => 2 * POLL_MS);
  const topic = value?.topic;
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
      <Freshness outdated={outdated}>
        {value ? <Details {...value} overview={overview} /> : <Pending error={error} />}
      </Freshness>
    </>
  );
}

interface DetailsProps extends TopicGroups {
  topic: TopicDescription;
  overview: Overview;
}

function Details({ topic, groups, overview }: DetailsProps): VNode {
  const { rates, consumedRate } = overview.topics.find((each) => each.topic === topic.topic) ?? {};
  const tile = (text: string): VNode => total(text, topic.unavailableCount > 0);
  const sum = (field: 'messages' | 'bytes'): number =>
    topic.partitions.reduce((sum, partition) => sum + (partition[field] ?? 0), 0);
  const writable = topic.partitions.filter((each) => each.writable && !each.problem && !each.writeProblem);
  const columns = columnsOf(topic.topic);
  const fixed = 'totalPartitions' in topic.settings ? ', fixed' : '';
  const settings = Object.entries(topic.settings);
  return (
    <>
      <Facts
        kind="tiles"
        facts={[
          ['Produced', tile(rate(rates?.messagesIn)), tile(byteRate(rates?.bytesIn))],
          ['Consumed', tile(rate(consumedRate)), tile(`${rate(rates?.messagesOut)} fetched`)],
          ['Messages', tile(count(sum('messages'))), tile(bytes(sum('bytes')))],
          ['Partitions', count(topic.partitionCount), `${count(writable.length)} writable${fixed}`],
        ]}
      />
      <Card title="Groups that read it" aside="Their figures in this topic alone">
        <GroupTable groups={groups} limit={Number.POSITIVE_INFINITY} />
      </Card>
      <Card
        title="Retention"
        aside={'deletePolicy' in topic.settings ? 'Its own setting' : 'From server.ini, or by default'}
      >
        <Facts kind="facts" facts={retentionFacts(topic)} />
      </Card>
      <Card title="Partitions">
        <Table rows={topic.partitions} keyOf={({ partition }) => partition} columns={columns} />
      </Card>
      {settings.length > 0 && (
        <Card title="Its own settings">
          <Facts kind="facts" facts={settings} />
        </Card>
      )}
    </>
  );
}

/** Returns one entry for each distinct retention policy, since the brokers' server.ini files may differ. */
function retentionFacts({ brokers, retention }: TopicDescription): Fact[] {
  const policies = brokers.map((id) => policyOf(retention.find(({ brokerId }) => brokerId === id)));
  return Array.from(new Set(policies), (policy) => {
    const ids = brokers.filter((_, at) => policies[at] === policy);
    return [`On ${ids.length > 1 ? 'brokers' : 'broker'} ${ids.join(', ')}`, policy];
  });
}

function policyOf(retention: BrokerRetention | undefined): string {
  if (!retention) return 'Not known';
  const { action, ageMs, retentionBytes, redrivenAgeMs } = retention;
  if (redrivenAgeMs !== null)
    return `Open letters are kept for ever, and redriven ones for ${duration(redrivenAgeMs)}`;
  const limits = [
    ageMs !== null && `after ${duration(ageMs)}`,
    retentionBytes !== null && `beyond ${bytes(retentionBytes)} in a partition`,
  ].filter(Boolean);
  if (limits.length === 0) return 'Kept for ever';
  return `${action === 'delete' ? 'Deleted' : 'Archived'} ${limits.join(', or ')}`;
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
      cell: ({ problem, writeProblem, writable }) =>
        problem || writeProblem ? (
          <span title={problem ?? writeProblem ?? undefined}>
            <Badge tone="bad" label={problem ? 'Unavailable' : 'No writes'} />
          </span>
        ) : (
          <Badge tone={writable ? 'good' : 'plain'} label={writable ? 'Writable' : 'Read only'} />
        ),
    },
    numberColumn('Start', ({ startOffset }) => startOffset, count, 'extra'),
    numberColumn('End', ({ endOffset }) => endOffset, count),
    numberColumn('Messages', ({ messages }) => messages, count),
    numberColumn('Stored', (partition) => partition.bytes, bytes),
    numberColumn('In Kafka', ({ kafkaPartition }) => kafkaPartition, count, 'extra'),
  ];
}
