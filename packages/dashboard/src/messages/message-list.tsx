import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import { api, type Search } from '../api.ts';
import { count, counted } from '../format.ts';
import { useLoaded } from '../loading.ts';
import { Card } from '../parts/layout.tsx';
import { Empty, Notice, Pending } from '../parts/status.tsx';
import { MessageRow } from './message-row.tsx';

const FIRST_LIMIT = 25;
const MAX_LIMIT = 1000;

/** The result of one search. For another search, give it another `key`. */
export function MessageList({ topic, search }: { topic: string; search: Omit<Search, 'limit'> }): VNode {
  const [limit, setLimit] = useState(FIRST_LIMIT);
  const loaded = useLoaded(`${limit}`, (signal) => api.browse(topic, { ...search, limit }, signal));
  // What has been shown stays while more is on its way.
  const shown = useRef(loaded.value);
  shown.current = loaded.value ?? shown.current;
  if (!shown.current || loaded.error) return <Pending error={loaded.error} />;

  const { messages, gaps, unavailable } = shown.current;
  const isFromEnd = search.from === 'latest';
  const mayHaveMore = !loaded.value || (messages.length === limit && limit < MAX_LIMIT);
  return (
    <Card
      title={<bdi>{topic}</bdi>}
      aside={`${counted(messages.length, 'message')}, the ${isFromEnd ? 'newest' : 'oldest'} first`}
    >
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
      {messages.length === 0 && <Empty title="No messages found" />}
      {(isFromEnd ? messages.toReversed() : messages).map((message) => (
        <MessageRow key={`${message.partition} ${message.offset}`} message={message} />
      ))}
      {mayHaveMore && (
        <button
          type="button"
          class="more"
          aria-busy={!loaded.value}
          onClick={() => setLimit(Math.min(4 * limit, MAX_LIMIT))}
        >
          Show more
        </button>
      )}
    </Card>
  );
}
