import type { GroupDescription, GroupInfo } from '@metaq/admin';
import { type AdminOptions, report } from './report.ts';
import { duration, page, problemsOf, table } from './table.ts';

export async function list(options: AdminOptions): Promise<void> {
  await report(options, (admin) => admin.groups(), showGroups);
}

export async function describe(group: string, options: AdminOptions): Promise<void> {
  await report(options, (admin) => admin.describeGroup(group), showGroup);
}

function showGroups(groups: GroupInfo[]): string {
  if (groups.length === 0) return 'There are no groups.';
  return table(groups, {
    GROUP: ({ group }) => group,
    MEMBERS: ({ memberCount }) => memberCount,
    TOPICS: ({ topics }) => topics.length,
    LAG: ({ lag }) => lag,
    BEHIND: ({ lagMs }) => duration(lagMs),
  });
}

function showGroup(group: GroupDescription): string {
  const { members, partitions } = group;
  return page(
    showGroups([group]),
    table(partitions, {
      TOPIC: ({ topic }) => topic,
      PARTITION: ({ partition }) => partition,
      OFFSET: ({ offset }) => offset,
      END: ({ endOffset }) => endOffset,
      LAG: ({ lag }) => lag,
      BEHIND: ({ lagMs }) => duration(lagMs),
      ...(partitions.some(({ expired }) => expired) && { EXPIRED: ({ expired }) => expired }),
      OWNER: ({ owner }) => owner ?? '-',
    }),
    members.length > 0 &&
      table(members, { MEMBER: ({ consumerId }) => consumerId, TOPICS: ({ topics }) => topics.join(', ') }),
    problemsOf(partitions),
  );
}
