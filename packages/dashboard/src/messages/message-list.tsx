import type { Browsed, PlainMessage } from '@metaq/admin';
import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import { api, type MessageSearch } from '../api.ts';
import { Card } from '../components/layout.tsx';
import { Empty, Notice, Pending } from '../components/status.tsx';
import { count, counted } from '../format.ts';
import { type Loaded, useLoaded } from '../loading.ts';
import { linkWith, useAddressField } from '../route.ts';
import { MessageRow } from './message-row.tsx';

const PAGE_SIZES = [25, 100, 1000] as const;
const REVISION_CHECK_MS = 1000;

interface MessageListProps {
  topic: string;
  search: Omit<MessageSearch, 'limit' | 'cursor'>;
  /** The current page of messages is loaded again whenever this value changes. */
  revision?: string;
  badgeOf?(message: PlainMessage): VNode;
}

/** Shows one page of a search. The cursor and the page size are in the URL, so Back returns to the previous page. */
export function MessageList({ topic, search, revision, badgeOf }: MessageListProps): VNode {
  const cursorField = `cursor.${topic}`;
  const [cursor] = useAddressField(cursorField);
  const [size, setSize] = useAddressField('limit');
  const [attempts, setAttempts] = useState(0);
  const limit = PAGE_SIZES.find((each) => `${each}` === size) ?? PAGE_SIZES[0];
  const request = { ...search, cursor, limit };
  const { value: page, error } = usePage(topic, request, attempts, revision);
  if (error) {
    return (
      <Notice tone="bad">
        {error}{' '}
        <button type="button" class="link" onClick={() => setAttempts(attempts + 1)}>
          Try again
        </button>
      </Notice>
    );
  }

  const isNewestFirst = search.from === 'latest';
  const pager = <Pager page={page} cursorField={cursorField} isNewestFirst={isNewestFirst} />;
  const aside = (
    <span class="row">
      {page &&
        `${counted(page.messages.length, 'message')}, the ${isNewestFirst ? 'newest' : 'oldest'} first`}
      {pager}
    </span>
  );
  return (
    <Card title={<bdi>{topic}</bdi>} aside={aside}>
      {page ? <Rows page={page} isNewestFirst={isNewestFirst} badgeOf={badgeOf} /> : <Pending />}
      {page && (page.older || page.newer || size) && (
        <footer>
          <label class="row">
            Per page
            <select value={limit} onChange={({ currentTarget }) => setSize(currentTarget.value)}>
              {PAGE_SIZES.map((each) => (
                <option key={each}>{each}</option>
              ))}
            </select>
          </label>
          <span class="row">
            {(isNewestFirst ? page.older : page.newer) === null && page.unavailable.length === 0 && (
              <span>There is nothing {isNewestFirst ? 'older' : 'newer'}.</span>
            )}
            {pager}
          </span>
        </footer>
      )}
    </Card>
  );
}

/** A search may read a whole topic, so it is repeated only when `revision` has changed. */
function usePage(
  topic: string,
  request: MessageSearch,
  attempts: number,
  revision: string | undefined,
): Loaded<Browsed> {
  const key = JSON.stringify([topic, request, attempts]);
  const latest = useRef<{ revision?: string; read?: { tag: string; page: Browsed } }>({}).current;
  latest.revision = revision;
  const load = async (signal: AbortSignal): Promise<Browsed> => {
    const tag = `${key} ${latest.revision}`;
    if (latest.read?.tag === tag) return latest.read.page;
    const page = await api.browse(topic, request, signal);
    latest.read = { tag, page };
    return page;
  };
  return useLoaded(key, load, revision === undefined ? null : () => REVISION_CHECK_MS);
}

interface RowsProps extends Pick<MessageListProps, 'badgeOf'> {
  page: Browsed;
  isNewestFirst: boolean;
}

function Rows({ page, isNewestFirst, badgeOf }: RowsProps): VNode {
  const { messages, gaps, unavailable, older, newer } = page;
  return (
    <>
      {unavailable.map(({ partition, problem }) => (
        <Notice key={partition} tone="warn">
          Partition {partition} is left out. {problem}
        </Notice>
      ))}
      {gaps.map(({ partition, fromOffset, toOffset, reason }) => (
        <Notice key={`${partition} ${fromOffset}`} tone="warn">
          Offsets {count(fromOffset)} to {count(toOffset - 1)} of partition {partition} were lost to {reason}.
        </Notice>
      ))}
      {messages.length === 0 && (
        <Empty title="No messages found">
          {(older || newer) &&
            'This page covers only a part of the topic. The older or newer pages have the rest.'}
        </Empty>
      )}
      {(isNewestFirst ? messages.toReversed() : messages).map((message) => (
        <MessageRow
          key={`${message.partition} ${message.offset}`}
          message={message}
          badge={badgeOf?.(message)}
        />
      ))}
    </>
  );
}

interface PagerProps {
  page: Browsed | undefined;
  cursorField: string;
  isNewestFirst: boolean;
}

/** The paging buttons stay while a page loads and are never `disabled`, so that they keep the keyboard's focus. */
function Pager({ page, cursorField, isNewestFirst }: PagerProps): VNode {
  const step = (label: string, cursor: string | null | undefined): VNode => (
    <button
      key={label}
      type="button"
      aria-disabled={!cursor}
      onClick={() => cursor && location.assign(linkWith({ [cursorField]: cursor }))}
    >
      {label}
    </button>
  );
  const steps = [step('Older', page?.older), step('Newer', page?.newer)];
  return <span class="choices">{isNewestFirst ? steps.reverse() : steps}</span>;
}
