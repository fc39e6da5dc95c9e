import type {
  Admin,
  GroupDeletion,
  GroupDescription,
  GroupDiagnosis,
  GroupInfo,
  GroupReset,
  LagFinding,
  RedriveCancellation,
  RedriveResult,
} from '@metaq/admin';
import { quote } from '@metaq/common/protocol';
import { POINT_HELP, point } from '../arguments.ts';
import type { MetaqCommand } from '../command.ts';
import { counted, duration, page, problemsOf, table, textOf, uniqueLines } from '../table.ts';
import { progressOf } from '../terminal.ts';
import { adminAction, type Flags, outcome } from './action.ts';

export function addGroupCommands(program: MetaqCommand): void {
  const list = adminAction((admin) => admin.groups(), showGroups);
  const groups = program
    .listCommand('groups', 'list the groups with their lag, or work with one', list)
    .examples('metaq groups', 'metaq groups describe billing');

  groups
    .command('describe <group>')
    .description('show the owner, offset and lag of each partition')
    .examples('metaq groups describe billing')
    .action(adminAction(describe, showGroup));

  groups
    .command('reset <group>')
    .description('move the offsets of a group whose consumers are stopped')
    .requiredOption('--to <point>', POINT_HELP, point)
    .option('-t, --topic <topic>', 'only this topic')
    .option('-p, --partition <partition>', 'only this partition, such as 0-1')
    .executeOption()
    .examples(
      'metaq groups reset billing --to 24h',
      'metaq groups reset billing --topic orders --partition 0-1 --to 1200 --execute',
    )
    .action(adminAction(reset, showReset));

  groups
    .command('delete <group>')
    .description('forget a group whose consumers are stopped')
    .executeOption()
    .examples('metaq groups delete billing --execute')
    .action(
      adminAction((admin, { execute }, name: string) => admin.deleteGroup(name, { execute }), showDeletion),
    );

  groups
    .command('redrive <group>')
    .description("deliver a group's dead letters again, to that group only")
    .executeOption()
    .option('--cancel', 'stop the redrive that is under way')
    .examples('metaq groups redrive billing', 'metaq groups redrive billing --execute')
    .action(
      adminAction(redrive, (result) =>
        'executed' in result ? showRedrive(result) : showCancellation(result),
      ),
    );
}

async function describe(admin: Admin, _: Flags, group: string): Promise<GroupDescription & GroupDiagnosis> {
  // The diagnosis can take seconds, so it comes first and the offsets that are printed are fresh.
  const diagnosis = await admin.diagnoseGroup(group);
  return { ...(await admin.describeGroup(group)), ...diagnosis };
}

function reset(admin: Admin, { to, topic, partition, execute }: Flags, group: string): Promise<GroupReset> {
  return admin.resetGroup(group, { to, topic, partition, execute });
}

function redrive(admin: Admin, flags: Flags, group: string): Promise<RedriveResult | RedriveCancellation> {
  if (flags.cancel) return admin.cancelRedrive(group);
  const onProgress = progressOf('Reading the dead letters');
  return admin.redriveGroup(group, { execute: flags.execute, onProgress });
}

function showGroups(groups: GroupInfo[]): string {
  if (groups.length === 0) return 'There are no groups.';
  const problems = groups.flatMap(({ topics }) => topics).flatMap(({ problems }) => problems);
  return page(groupTable(groups), uniqueLines(problems));
}

function groupTable(groups: GroupInfo[]): string {
  return table(groups, {
    GROUP: 'group',
    ...(groups.some(({ protocol }) => protocol === 'kafka') && { PROTOCOL: 'protocol' }),
    MEMBERS: 'memberCount',
    TOPICS: ({ topics }) => topics.length,
    LAG: 'lag',
    BEHIND: ({ lagMs }) => duration(lagMs),
  });
}

function showDeletion({ group, executed, topics, lag, offsetStoreTopics }: GroupDeletion): string {
  const contents = `its offsets in ${counted(topics.length, 'topic')} and ${counted(lag, 'message')} unread`;
  return page(
    showOffsetStore(offsetStoreTopics),
    outcome(executed, 'delete', 'Deleted', `group ${quote(group)}, with ${contents}`),
  );
}

function showFinding({ label, evidence, advice }: LagFinding): string {
  return `${label}: ${textOf(evidence)}\n${textOf(advice)}`;
}

function showGroup(group: GroupDescription & GroupDiagnosis): string {
  const { members, partitions, findings } = group;
  return page(
    groupTable([group]),
    ...findings.map(showFinding),
    table(partitions, {
      TOPIC: 'topic',
      PARTITION: 'partition',
      ...(group.protocol === 'kafka' && { 'IN KAFKA': ({ kafkaPartition }) => kafkaPartition ?? null }),
      OFFSET: ({ offset, lag }) => (offset === null && lag !== null ? { figure: '-' } : offset),
      END: 'endOffset',
      LAG: 'lag',
      BEHIND: ({ lagMs }) => duration(lagMs),
      ...(partitions.some(({ expired }) => expired) && { EXPIRED: 'expired' }),
      OWNER: ({ owner }) => owner ?? '-',
    }),
    members.length > 0 && table(members, { MEMBER: 'consumerId', TOPICS: ({ topics }) => topics.join(', ') }),
    problemsOf(partitions),
  );
}

function showReset({ group, executed, moves, replayed, skipped, offsetStoreTopics }: GroupReset): string {
  const isOnlyCopy =
    offsetStoreTopics.length > 0 && moves.every(({ topic }) => offsetStoreTopics.includes(topic));
  const effect = isOnlyCopy
    ? `only the copy of the offsets of group ${quote(group)}, which shows its lag`
    : `group ${quote(group)}, to read ${counted(replayed, 'message')} again and skip ${skipped}`;
  return page(
    table(moves, { TOPIC: 'topic', PARTITION: 'partition', FROM: 'from', TO: 'to' }),
    showOffsetStore(offsetStoreTopics),
    outcome(executed, 'reset', 'Reset', effect),
  );
}

function showOffsetStore(topics: readonly string[]): string | false {
  return (
    topics.length > 0 &&
    `The group keeps its offsets in ${topics.map(quote).join(', ')} in an offset store of its own, which this command cannot reach. ` +
      'It will go on from where that store says, so change the offsets there.'
  );
}

function showCancellation({ partitions }: RedriveCancellation): string {
  return partitions.length === 0
    ? 'The group has no redrive under way.'
    : `Stopped the redrive in ${counted(partitions.length, 'partition')}. The letters that it did not reach stay, for the next one.`;
}

function showRedrive(result: RedriveResult): string {
  const notes = result.orphaned.map(
    ({ topic, letters }) =>
      `${counted(letters, 'letter')} cannot be delivered, since the topic ${quote(topic)} has been deleted. Create it again to redrive them.`,
  );
  return page(showPlan(result), uniqueLines(notes));
}

function showPlan({ executed, letters, partitions }: RedriveResult): string {
  if (partitions.length === 0) return 'The group has no dead letters to deliver again.';
  return page(
    table(partitions, {
      TOPIC: 'topic',
      PARTITION: 'partition',
      LETTERS: 'letters',
      'ALREADY ASKED FOR': 'pending',
    }),
    executed || letters === 0
      ? "The group's members deliver these again as they run."
      : 'Nothing has changed. Add --execute to have the group deliver these again.',
  );
}
