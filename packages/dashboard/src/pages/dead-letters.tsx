import type { PlainMessage, RedriveResult } from '@metaq/admin';
import type { DEAD_LETTER_HEADERS } from '@metaq/common/records';
import type { LetterState, LettersView, Overview } from '@metaq/server/dashboard';
import { Fragment, type VNode } from 'preact';
import { api } from '../api.ts';
import { Dialog } from '../components/dialog.tsx';
import { Freshness, total, totalColumn } from '../components/figures.tsx';
import { type Fact, Facts, Heading, NameLink } from '../components/layout.tsx';
import { Badge, Empty, Notice, Pending, type Tone } from '../components/status.tsx';
import { type Column, FilteredTable, nameColumn } from '../components/table.tsx';
import { count, counted, rate } from '../format.ts';
import { useAction, useLoaded } from '../loading.ts';
import { MessageList } from '../messages/message-list.tsx';
import { linkTo } from '../route.ts';
import { HiddenByRights, useViewer } from '../viewer.tsx';

const HEADERS: Pick<typeof DEAD_LETTER_HEADERS, 'group' | 'topic' | 'partition'> = {
  group: 'metaq-origin-group',
  topic: 'metaq-origin-topic',
  partition: 'metaq-origin-partition',
};

const STATES: Record<LetterState, { tone: Tone; label: string; note: string }> = {
  open: { tone: 'bad', label: 'Open', note: 'waiting for a redrive' },
  pending: { tone: 'info', label: 'Pending', note: 'in a redrive now' },
  redriven: { tone: 'plain', label: 'Redriven', note: 'kept until they expire' },
  orphaned: { tone: 'warn', label: 'Topic deleted', note: 'cannot be redriven' },
};

const COLUMNS: Column<LettersView>[] = [
  nameColumn('Group', 'dead-letters', ({ group }) => group),
  {
    title: 'Kept in',
    cell: ({ letterTopics }) =>
      letterTopics.map((topic, at) => (
        <Fragment key={topic}>
          {at > 0 && ', '}
          <NameLink page="topics" name={topic} />
        </Fragment>
      )),
    class: 'extra',
  },
  totalColumn('Open', ({ open }) => open, count),
  totalColumn('Pending', ({ pending }) => pending, count, 'extra'),
  totalColumn('Redriven', ({ redriven }) => redriven, count),
  totalColumn('Topic deleted', ({ orphaned }) => orphaned, count, 'extra'),
  totalColumn('Arriving', (letters) => letters.rate, rate, 'extra'),
];

export function DeadLettersPage({ name, overview }: { name?: string; overview: Overview }): VNode {
  const { value, error, outdated } = useLoaded(JSON.stringify([name]), (signal) => api.letters(name, signal));
  const hasMembers = overview.groups?.some(({ group, memberCount }) => group === name && memberCount > 0);
  const [letters] = value?.groups ?? [];
  return (
    <Freshness outdated={outdated}>
      {name !== undefined && letters ? (
        <GroupLetterList key={name} letters={letters} hasMembers={hasMembers === true} />
      ) : (
        <>
          <Heading title="Dead letters">
            Messages that {name === undefined ? 'a group' : <NameLink page="groups" name={name} />} has given
            up on.
          </Heading>
          {value?.groups ? <GroupList groups={value.groups} /> : <Pending error={error} />}
        </>
      )}
    </Freshness>
  );
}

function GroupList({ groups }: { groups: LettersView[] }): VNode {
  const viewer = useViewer();
  if (groups.length > 0)
    return <FilteredTable noun="groups" rows={groups} keyOf={({ group }) => group} columns={COLUMNS} />;
  if (viewer.groups !== 'all') return <HiddenByRights noun="dead letters" />;
  return (
    <Empty title="No dead letters">A message becomes one when its handler has failed on every attempt.</Empty>
  );
}

function GroupLetterList({ letters, hasMembers }: { letters: LettersView; hasMembers: boolean }): VNode {
  const { group, letterTopics, problem, isPartial, open, pending, redriven, orphaned } = letters;
  const redrive = useAction<RedriveResult>();
  const { value: result, error, isBusy } = redrive;
  const run = (execute: boolean): void => redrive.run(() => api.redrive(group, execute));
  const start = useViewer().isAdmin && (
    <button type="button" class="primary" aria-busy={isBusy} onClick={() => run(false)}>
      Redrive…
    </button>
  );
  const states = (Object.keys(STATES) as LetterState[]).filter(
    (state) => state !== 'orphaned' || orphaned > 0,
  );
  const tileOf = (state: LetterState): Fact => [
    STATES[state].label,
    total(count(letters[state]), isPartial),
    STATES[state].note,
  ];
  return (
    <>
      <Heading title={<bdi>{group}</bdi>} aside={start}>
        <a href={linkTo('dead-letters')}>Dead letters</a> of <NameLink page="groups" name={group} />
      </Heading>
      {error && <Notice tone="bad">{error}</Notice>}
      {result?.executed && (
        <Notice tone="good">
          The group will deliver {counted(result.letters, 'letter')} again
          {hasMembers ? '.' : ', once a member runs.'}
        </Notice>
      )}
      {problem && <Notice tone="warn">There may be more than are counted. {problem}</Notice>}
      <Facts kind="tiles" facts={states.map(tileOf)} />
      {letterTopics.map((topic) => (
        <MessageList
          key={topic}
          topic={topic}
          search={{ from: 'latest', header: `${HEADERS.group}=${group}` }}
          revision={[open, pending, redriven, orphaned, isPartial].join()}
          badgeOf={(letter) => <Badge {...STATES[stateOf(letter, letters)]} />}
        />
      ))}
      {result && !result.executed && (
        <Dialog title="Redrive dead letters" onClose={redrive.reset}>
          <RedrivePreview plan={result} />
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

/** Finds the state of a dead letter. One that was written after the last count is open. */
function stateOf({ topic, partition, offset, headers }: PlainMessage, { sources }: LettersView): LetterState {
  const spans = sources
    .filter((source) => source.letterTopic === topic && source.topic === headers[HEADERS.topic])
    .flatMap((source) => source.spans);
  const origin = headers[HEADERS.partition];
  return (
    spans.findLast((span) => span.partition === partition && span.origin === origin && span.start <= offset)
      ?.state ?? 'open'
  );
}

function RedrivePreview({
  plan: { letters, pending, partitions, orphaned },
}: {
  plan: RedriveResult;
}): VNode {
  const due = partitions.filter(({ letters }) => letters > 0);
  const none =
    pending + orphaned.length > 0 ? 'There is no open letter.' : 'Every letter has been redriven already.';
  return (
    <>
      <p>
        {letters > 0
          ? `The group's handlers would get ${counted(letters, 'letter')} from ${counted(due.length, 'partition')} again. No other group sees them.`
          : none}
        {pending > 0 && ` An earlier redrive has yet to deliver ${count(pending)}.`}
      </p>
      {orphaned.map(({ topic, letters }) => (
        <p key={topic}>
          {counted(letters, 'letter')} cannot be delivered, since the topic <bdi>{topic}</bdi> has been
          deleted.
        </p>
      ))}
    </>
  );
}
