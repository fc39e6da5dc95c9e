import type { Overview, Viewer } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { ApiError, api } from './api.ts';
import { Freshness } from './components/figures.tsx';
import { Icon } from './components/icon.tsx';
import { Empty, Notice, Pending } from './components/status.tsx';
import { type Outdated, POLL_MS, useLoaded } from './loading.ts';
import { SendDialog } from './messages/send-dialog.tsx';
import { BrokersPage } from './pages/brokers.tsx';
import { DeadLettersPage } from './pages/dead-letters.tsx';
import { GroupPage } from './pages/group.tsx';
import { GroupsPage } from './pages/groups.tsx';
import { MessagesPage } from './pages/messages.tsx';
import { OverviewPage } from './pages/overview.tsx';
import { TopicPage } from './pages/topic.tsx';
import { TopicsPage } from './pages/topics.tsx';
import { linkTo, type PageName, type Route, useRoute } from './route.ts';
import { useTheme } from './theme.ts';
import { CurrentViewer, SignedIn, SignedOut } from './viewer.tsx';

/** A page that names a right appears in the navigation only if the user has that right for some topic or group. */
const PAGES: [page: PageName, label: string, right?: keyof Pick<Viewer, 'topics' | 'groups'>][] = [
  ['', 'Overview'],
  ['brokers', 'Brokers'],
  ['topics', 'Topics', 'topics'],
  ['groups', 'Groups', 'groups'],
  ['messages', 'Messages', 'topics'],
  ['dead-letters', 'Dead letters', 'groups'],
];

export function App(): VNode {
  const [isSignedOut, setSignedOut] = useState(false);
  return isSignedOut ? <SignedOut /> : <Dashboard onSignedOut={() => setSignedOut(true)} />;
}

function Dashboard({ onSignedOut }: { onSignedOut(): void }): VNode {
  const route = useRoute();
  const load = (signal: AbortSignal): Promise<Overview> =>
    api.overview(signal).catch((error) => {
      if (error instanceof ApiError && error.status === 401) onSignedOut();
      throw error;
    });
  const pauseMs = (last?: Overview): number => Math.max(POLL_MS, last?.refreshMs ?? 0);
  const { value: overview, error, outdated } = useLoaded('overview', load, pauseMs);
  const [theme, nextTheme] = useTheme();
  const themeLabel = `Theme: ${theme}`;
  const [isSending, setSending] = useState(false);
  const main = useRef<HTMLElement>(null);
  const section = PAGES.find(([page]) => page === route.page)?.[1] ?? 'Not found';
  const { name } = route.fields;
  const viewer = overview?.viewer;
  const offered = PAGES.filter(([, , right]) => right === undefined || viewer?.[right] !== 'none');
  const topicShown = route.page === 'topics' ? name : route.fields.topic;

  // The focus moves before the new page is painted, so that it is never taken from a user who has begun to type.
  useLayoutEffect(() => {
    document.title = `${name ?? section} · metaq`;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [section, name]);

  useEffect(() => {
    const findFilter = (event: KeyboardEvent): void => {
      const filter = document.querySelector<HTMLElement>('main input');
      if (event.key !== '/' || !filter || (event.target as Element).closest('input, textarea, dialog'))
        return;
      event.preventDefault();
      filter.focus();
    };
    addEventListener('keydown', findFilter);
    return () => removeEventListener('keydown', findFilter);
  }, []);

  return (
    <CurrentViewer.Provider value={viewer}>
      <header class="bar">
        <a class="brand" href={linkTo('')}>
          <img src="assets/icon.svg" alt="" width="26" height="26" />
          metaq
        </a>
        <nav aria-label="Pages">
          {offered.map(([page, label]) => (
            <a key={page} href={linkTo(page)} aria-current={page === route.page ? 'page' : undefined}>
              {label}
            </a>
          ))}
        </nav>
        {overview && <Liveness overview={overview} outdated={outdated} />}
        {viewer?.user && <SignedIn user={viewer.user} />}
        <button type="button" class="square" aria-label={themeLabel} title={themeLabel} onClick={nextTheme}>
          <Icon name={theme} />
        </button>
        {viewer && viewer.publishing !== 'none' && (
          <button type="button" class="primary" onClick={() => setSending(true)}>
            <Icon name="send" />
            Send
          </button>
        )}
      </header>
      <main ref={main} tabIndex={-1}>
        {overview?.problem && !outdated && <Notice tone="warn">{overview.problem}</Notice>}
        <Freshness outdated={outdated}>
          {overview ? <Page route={route} overview={overview} /> : <Pending error={error} />}
        </Freshness>
      </main>
      <datalist id="topics">
        {route.page === 'messages' &&
          overview?.topics.map(({ topic }) => <option key={topic} value={topic} />)}
      </datalist>
      {isSending && (
        <SendDialog
          topic={viewer?.destinations?.includes(topicShown ?? '') === false ? undefined : topicShown}
          topics={viewer?.destinations ?? overview?.topics.map(({ topic }) => topic) ?? []}
          onClose={() => setSending(false)}
        />
      )}
    </CurrentViewer.Provider>
  );
}

function Liveness({ overview, outdated }: { overview: Overview; outdated?: Outdated }): VNode {
  if (outdated) return <span class="live bad">Not current</span>;
  const source = `from broker ${overview.self.brokerId}`;
  if (overview.isPartial) return <span class="live warn">Partial, {source}</span>;
  return <span class="live good">Live {source}</span>;
}

function Page({ route: { page, fields }, overview }: { route: Route; overview: Overview }): VNode {
  const { name } = fields;
  switch (page) {
    case '':
      return <OverviewPage overview={overview} />;
    case 'brokers':
      return <BrokersPage overview={overview} />;
    case 'topics':
      return name ? <TopicPage name={name} overview={overview} /> : <TopicsPage overview={overview} />;
    case 'groups':
      return name ? <GroupPage name={name} overview={overview} /> : <GroupsPage overview={overview} />;
    case 'messages':
      return <MessagesPage fields={fields} />;
    case 'dead-letters':
      return <DeadLettersPage name={name} overview={overview} />;
    default:
      return <Empty title="There is no such page">Choose one above.</Empty>;
  }
}
