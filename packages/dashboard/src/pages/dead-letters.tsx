import type { RedriveResult } from '@metaq/admin';
import type { GroupView, Overview, WatchedTopic } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { api } from '../api.ts';
import { count, counted, rate } from '../format.ts';
import { useAction } from '../loading.ts';
import { MessageList } from '../messages/message-list.tsx';
import { Dialog } from '../parts/dialog.tsx';
import { Heading, NameLink } from '../parts/layout.tsx';
import { Empty, Notice } from '../parts/status.tsx';
import { type Column, FilteredTable, figure } from '../parts/table.tsx';
import { linkTo } from '../route.ts';
import { HiddenByRights, useViewer } from '../viewer.tsx';

const COLUMNS: Column<{ group: string; topic: string; figures?: WatchedTopic }>[] = [
  { title: 'Group', cell: ({ group }) => <NameLink page="dead-letters" name={group} /> },
  { title: 'Kept in', cell: ({ topic }) => <NameLink page="topics" name={topic} />, class: 'extra' },
  figure('Letters', ({ figures }) => figures?.storedMessages ?? null, count),
  figure('Arriving', ({ figures }) => figures?.rates.messagesIn ?? null, rate),
];

export function DeadLettersPage({ name, overview }: { name?: string; overview: Overview }): VNode {
  const viewer = useViewer();
  const groups = overview.groups?.filter(({ deadLetterTopics }) => deadLetterTopics.length > 0) ?? [];
  const chosen = groups.find(({ group }) => group === name);
  if (chosen) return <Letters key={name} group={chosen} />;

  const topics = new Map(overview.topics.map((topic) => [topic.topic, topic]));
  const rows = groups.flatMap(({ group, deadLetterTopics }) =>
    deadLetterTopics.map((topic) => ({ group, topic, figures: topics.get(topic) })),
  );
  return (
    <>
      <Heading title="Dead letters">
        Messages that a group has given up on. They stay after a redrive.
      </Heading>
      {rows.length > 0 ? (
        <FilteredTable
          noun="groups"
          rows={rows}
          keyOf={({ group, topic }) => `${group}\n${topic}`}
          columns={COLUMNS}
        />
      ) : overview.groups && viewer.groups !== 'all' ? (
        <HiddenByRights noun="dead letters" />
      ) : (
        <Empty title={overview.groups ? 'No dead letters' : 'The groups are not known'}>
          A message becomes one when its handler has failed on every attempt.
        </Empty>
      )}
    </>
  );
}

function Letters({ group }: { group: GroupView }): VNode {
  const redrive = useAction<RedriveResult>();
  const { value: result, error, isBusy } = redrive;
  const run = (execute: boolean): void => redrive.run(() => api.redrive(group.group, execute));
  const start = useViewer().isAdmin && (
    <button type="button" class="primary" aria-busy={isBusy} onClick={() => run(false)}>
      Redrive…
    </button>
  );
  return (
    <>
      <Heading title={<bdi>{group.group}</bdi>} aside={start}>
        <a href={linkTo('dead-letters')}>Dead letters</a> of <NameLink page="groups" name={group.group} />
      </Heading>
      {error && <Notice tone="bad">{error}</Notice>}
      {result?.executed && (
        <Notice tone="good">
          The group will deliver {counted(result.letters, 'letter')} again
          {group.memberCount > 0 ? '.' : ', once a member runs.'}
        </Notice>
      )}
      {group.deadLetterTopics.map((topic) => (
        <MessageList key={topic} topic={topic} search={{ from: 'latest' }} />
      ))}
      {result && !result.executed && (
        <Dialog title="Redrive dead letters" onClose={redrive.reset}>
          <Plan plan={result} />
          <footer>
            <button type="button" onClick={redrive.reset}>
              Cancel
            </button>
            <button
              type="button"
              class="primary"
              disabled={result.letters === 0}
              aria-busy={isBusy}
              onClick={() => run(true)}
            >
              Redrive {counted(result.letters, 'letter')}
            </button>
          </footer>
        </Dialog>
      )}
    </>
  );
}

function Plan({ plan: { letters, pending, partitions } }: { plan: RedriveResult }): VNode {
  const due = partitions.filter(({ letters }) => letters > 0);
  return (
    <p>
      {letters > 0
        ? `The group's handlers would get ${counted(letters, 'letter')} from ${counted(due.length, 'partition')} again. No other group sees them.`
        : 'Every letter has been redriven already.'}
      {pending > 0 && ` An earlier redrive has yet to deliver ${count(pending)}.`}
    </p>
  );
}
