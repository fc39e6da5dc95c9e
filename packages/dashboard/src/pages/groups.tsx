import type { GroupView, Overview } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { totalColumn } from '../components/figures.tsx';
import { Heading } from '../components/layout.tsx';
import { Sparkline } from '../components/sparkline.tsx';
import { Badge, Empty, TONES } from '../components/status.tsx';
import { type Column, FilteredTable, nameColumn, numberColumn, Table } from '../components/table.tsx';
import { clock, count, counted, duration, rate } from '../format.ts';
import { badgeOfGroup } from '../lag-badges.ts';
import { HiddenByRights, useViewer } from '../viewer.tsx';

/** The sparkline's scale covers this many seconds of messages, since even a healthy group lags until its next commit. */
const SCALE_SECONDS = 5;

const COLUMNS: Column<GroupView>[] = [
  nameColumn('Group', 'groups', ({ group }) => group),
  {
    title: 'State',
    order: (group) => -urgencyOf(group),
    cell: (group) => <Badge {...badgeOfGroup(group)} />,
  },
  {
    title: 'Trend',
    cell: (group) => (
      <Sparkline
        points={group.history}
        scale={SCALE_SECONDS * (group.inRate ?? 0)}
        tone={badgeOfGroup(group).tone}
      />
    ),
    class: 'extra',
  },
  totalColumn('Lag', ({ lag }) => lag, count),
  totalColumn('Oldest', ({ lagMs }) => lagMs || null, duration, 'extra'),
];

const ALL_COLUMNS: Column<GroupView>[] = [
  ...COLUMNS,
  totalColumn('Arriving', ({ inRate }) => inRate, rate, 'extra'),
  totalColumn('Finished', ({ outRate }) => outRate, rate, 'extra'),
  numberColumn('Members', ({ memberCount }) => memberCount, count, 'extra'),
  {
    title: 'Protocol',
    order: ({ protocol }) => protocol,
    cell: ({ protocol }) => (protocol === 'kafka' ? 'Kafka' : 'Native'),
    class: 'extra',
  },
];

export function GroupsPage({ overview: { groups, groupsAtMs } }: { overview: Overview }): VNode {
  return (
    <>
      <Heading title="Groups">
        {groups && groupsAtMs && `${counted(groups.length, 'group')}, as of ${clock(groupsAtMs)}.`}
      </Heading>
      {groups?.length ? (
        <FilteredTable
          noun="groups"
          rows={byUrgency(groups)}
          keyOf={({ group }) => group}
          columns={ALL_COLUMNS}
        />
      ) : (
        <NoGroups groups={groups} />
      )}
    </>
  );
}

export function GroupTable({ groups, limit }: { groups: GroupView[] | null; limit: number }): VNode {
  if (!groups?.length) return <NoGroups groups={groups} />;
  return <Table rows={byUrgency(groups).slice(0, limit)} keyOf={({ group }) => group} columns={COLUMNS} />;
}

function NoGroups({ groups }: { groups: GroupView[] | null }): VNode {
  const viewer = useViewer();
  if (!groups) return <Empty title="The groups are not known" />;
  if (viewer.groups !== 'all') return <HiddenByRights noun="groups" />;
  return <Empty title="No groups yet">One appears when a consumer subscribes with a group.</Empty>;
}

/** Sorts by urgency. Sorting by lag would make the rows change places under the pointer. */
function byUrgency(groups: GroupView[]): GroupView[] {
  return groups.toSorted((a, b) => urgencyOf(a) - urgencyOf(b));
}

/** Ranks a group, with the lowest number for the most urgent state. An idle group comes last. */
function urgencyOf(group: GroupView): number {
  return group.findings.length + group.memberCount === 0
    ? TONES.length
    : TONES.indexOf(badgeOfGroup(group).tone);
}
