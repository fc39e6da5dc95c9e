import type { PlainMessage } from '@metaq/admin';
import type { DEAD_LETTER_HEADERS } from '@metaq/common/records';
import type { ComponentChildren, VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { type Fact, Facts } from '../components/layout.tsx';
import { moment } from '../format.ts';
import { headerTextsOf, keyTextOf, previewOf, storedValueOf } from './value-formats.ts';
import { ValueView } from './value-view.tsx';

const ERROR_HEADER: (typeof DEAD_LETTER_HEADERS)['error'] = 'metaq-error';

export function MessageRow({ message, badge }: { message: PlainMessage; badge?: ComponentChildren }): VNode {
  const { partition, offset, timestamp, headers } = message;
  const [isOpen, setOpen] = useState(false);
  const preview = useMemo(() => previewOf(message), [message]);
  return (
    <details class="message" onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <time>{moment(timestamp)}</time>
        <code class="place">
          {partition} @ {offset}
        </code>
        <code class="key">{keyTextOf(message)}</code>
        <code class="preview">{preview}</code>
        {badge && <span class="state">{badge}</span>}
        {headers[ERROR_HEADER] && <span class="failure">{headers[ERROR_HEADER].split('\n', 1)}</span>}
      </summary>
      {isOpen && <Contents message={message} />}
    </details>
  );
}

function Contents({ message }: { message: PlainMessage }): VNode {
  const { topic, partition, offset, id, tag, timestamp, createdAt } = message;
  // A polling list passes a new object for the same message, which must not reset the reader's place in the value.
  const value = useMemo(() => storedValueOf(message), [topic, partition, offset]);
  const headers = headerTextsOf(message);
  const fields = {
    Id: id,
    Key: keyTextOf(message),
    Tag: tag,
    Created: new Date(createdAt).toISOString(),
    Appended: new Date(timestamp).toISOString(),
    Value: value?.kind ?? 'None. The message is a tombstone, which deletes its key',
  };
  const facts = Object.entries(fields).filter(([, value]) => value !== undefined) as Fact[];
  return (
    <div class="contents">
      {value && <ValueView value={value} name={`${topic}-${partition}-${offset}`} />}
      <Facts kind="facts" facts={facts} />
      {headers.length > 0 && <Facts kind="facts" facts={headers} />}
    </div>
  );
}
