import type { DiagnosedPartition, GroupDetail, LagFinding, Overview } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { api } from '../api.ts';
import { Chart } from '../components/chart.tsx';
import { ClippedId } from '../components/clipped.tsx';
import { Freshness, total, totalColumn } from '../components/figures.tsx';
import { Card, Facts, Heading, NameLink } from '../components/layout.tsx';
import { Badge, type BadgeProps, Empty, Meter, Pending } from '../components/status.tsx';
import { type Column, numberColumn, Table } from '../components/table.tsx';
import { clock, count, counted, duration, rate, short } from '../format.ts';
import { badgeOfFinding, badgeOfGroup } from '../lag-badges.ts';
import { useLoaded } from '../loading.ts';
import { linkTo } from '../route.ts';
import { useViewer } from '../viewer.tsx';
import { ResetDialog } from './reset-dialog.tsx';

interface MemberTotals {
  consumerId: string;
  owned: number;
  lag: number;
  outRate: number | null;
  /** Tells whether some of the member's partitions are on a broker that does not answer. */
  isPartial: boolean;
}

const MEMBER_COLUMNS: Column<MemberTotals>[] = [
  { title: 'Consumer', cell: ({ consumerId }) => <ClippedId id={consumerId} /> },
  numberColumn('Partitions', ({ owned }) => owned, count),
  totalColumn('Finished', ({ outRate }) => outRate, rate, 'extra'),
  totalColumn('Lag', ({ lag }) => lag, count),
];

export function GroupPage({ name, overview }: { name: string; overview: Overview }): VNode {
  const { value: group, error, outdated } = useLoaded(name, (signal) => api.group(name, signal));
  const title = (
    <>
      <bdi>{name}</bdi> {group && <Badge {...badgeOfGroup(group)} />}
    </>
  );
  return (
    <Freshness outdated={outdated}>
      <Heading title={title} aside={group && <Actions key={name} group={group} />}>
        <a href={linkTo('groups')}>{group?.protocol === 'kafka' ? 'Kafka group' : 'Group'}</a>
        {overview.groupsAtMs && `, as of ${clock(overview.groupsAtMs)}`}
      </Heading>
      {group ? <Details group={group} nowMs={overview.atMs} /> : <Pending error={error} />}
    </Freshness>
  );
}

function Actions({ group }: { group: GroupDetail }): VNode {
  const [isResetting, setResetting] = useState(false);
  return (
    <div class="row">
      {group.deadLetterTopics.length > 0 && (
        <a class="button" href={linkTo('dead-letters', { name: group.group })}>
          Dead letters
        </a>
      )}
      {useViewer().isAdmin && (
        <button type="button" onClick={() => setResetting(true)}>
          Reset…
        </button>
      )}
      {isResetting && <ResetDialog group={group} onClose={() => setResetting(false)} />}
    </div>
  );
}

function Details({ group, nowMs }: { group: GroupDetail; nowMs: number }): VNode {
  const { partitions, history, isPartial } = group;

  const troubledFirst = partitions.toSorted((a, b) => Number(b.cause !== null) - Number(a.cause !== null));
  return (
    <>
      {group.findings.map((finding) => (
        <Explanation key={finding.cause} finding={finding} />
      ))}
      <Facts
        kind="tiles"
        facts={[
          ['Lag', total(count(group.lag), isPartial), isPartial ? 'where it is known' : 'messages'],
          ['Oldest', total(duration(group.lagMs || null), isPartial), 'message that waits'],
          ['Arriving', total(rate(group.inRate), isPartial), `in ${counted(group.topics.length, 'topic')}`],
          ['Finished', total(rate(group.outRate), isPartial), `by ${counted(group.memberCount, 'member')}`],
        ]}
      />
      <div class="columns">
        <Chart
          title="Lag"
          nowMs={nowMs}
          timesMs={history.map(([atMs]) => atMs)}
          lines={[{ label: 'messages', values: history.map(([, lag]) => lag) }]}
          format={short}
        />
        <Card title="Members">
          <Members group={group} />
        </Card>
      </div>
      <Card title="Partitions">
        <Table
          rows={troubledFirst}
          keyOf={({ topic, partition }) => `${partition}/${topic}`}
          columns={columnsOf(group)}
        />
      </Card>
    </>
  );
}

function Explanation({ finding }: { finding: LagFinding }): VNode {
  const { tone, label } = badgeOfFinding(finding);
  const { evidence, advice, topic, partition, offset } = finding;
  return (
    <section class={`finding ${tone}`}>
      <div>
        <h2>{label}</h2>
        <p>{evidence}</p>
        <p class="advice">{advice}</p>
      </div>
      {offset !== null && (
        <a class="button" href={linkTo('messages', { topic, partition, from: offset })}>
          Show the message
        </a>
      )}
    </section>
  );
}

function Members({ group }: { group: GroupDetail }): VNode {
  if (group.members.length === 0) return <Empty title="None is running" />;
  const shares = new Map<string | null, MemberTotals>(
    group.members.map(({ consumerId }) => [
      consumerId,
      { consumerId, owned: 0, lag: 0, outRate: null, isPartial: false },
    ]),
  );
  for (const { owner, lag, outRate } of group.partitions) {
    const share = shares.get(owner);
    if (!share) continue;
    share.owned++;
    share.lag += lag ?? 0;
    share.isPartial ||= lag === null;
    if (outRate !== null) share.outRate = (share.outRate ?? 0) + outRate;
  }
  return (
    <Table rows={[...shares.values()]} keyOf={({ consumerId }) => consumerId} columns={MEMBER_COLUMNS} />
  );
}

function columnsOf({ partitions, findings }: GroupDetail): Column<DiagnosedPartition>[] {
  const badges = new Map<unknown, BadgeProps>(
    findings.map((finding) => [finding.cause, badgeOfFinding(finding)]),
  );
  const most = partitions.reduce((most, { lag }) => Math.max(most, lag ?? 0), 0);
  return [
    {
      title: 'Partition',
      order: ({ topic, partition }) => `${topic} ${partition}`,
      cell: ({ topic, partition }) => (
        <>
          <NameLink page="topics" name={topic} /> <code>{partition}</code>
        </>
      ),
    },
    { title: 'State', cell: ({ cause }) => cause && <Badge {...(badges.get(cause) as BadgeProps)} /> },
    {
      title: 'Owner',
      order: ({ owner }) => owner ?? '',
      cell: ({ owner }) => (owner === null ? 'none' : <ClippedId id={owner} />),
      class: 'extra',
    },
    numberColumn('Offset', ({ offset }) => offset, count, 'extra'),
    numberColumn('Arriving', ({ inRate }) => inRate, rate, 'extra'),
    numberColumn('Finished', ({ outRate }) => outRate, rate, 'extra'),
    numberColumn('Lag', ({ lag }) => lag, count),
    {
      title: 'Share',
      cell: ({ lag, cause }) => (
        <Meter fraction={(lag ?? 0) / most} tone={badges.get(cause)?.tone ?? 'info'} />
      ),
      class: 'extra',
    },
    numberColumn('Oldest', ({ lagMs }) => lagMs || null, duration, 'extra'),
  ];
}
