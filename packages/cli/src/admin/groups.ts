import type { Admin, GroupDescription, GroupDiagnosis, GroupInfo, LagFinding } from '@metaq/admin';
import { type AdminOptions, report } from './report.ts';
import { duration, page, problemsOf, table, textOf } from './table.ts';

export async function list(options: AdminOptions): Promise<void> {
  await report(options, (admin) => admin.groups(), showGroups);
}

export async function describe(group: string, options: AdminOptions): Promise<void> {
  const describeAndDiagnose = async (admin: Admin): Promise<GroupDescription & GroupDiagnosis> => {
    // In this order, so that the figures are the latest.
    const diagnosis = await admin.diagnoseGroup(group);
    return { ...(await admin.describeGroup(group)), ...diagnosis };
  };
  await report(options, describeAndDiagnose, showGroup);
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

function showFinding({ label, evidence, advice }: LagFinding): string {
  return `${label}: ${textOf(evidence)}\n${textOf(advice)}`;
}

function showGroup(group: GroupDescription & GroupDiagnosis): string {
  const { members, partitions, findings } = group;
  return page(
    showGroups([group]),
    ...findings.map(showFinding),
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
