import type { PlainMessage } from '@metaq/admin';
import type { DEAD_LETTER_HEADERS } from '@metaq/common/records';
import type { ComponentChildren, VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { type Fact, Facts } from '../components/layout.tsx';
import { moment } from '../format.ts';
import { previewOf, storedValueOf } from './value-formats.ts';
import { ValueView } from './value-view.tsx';

const ERROR_HEADER: (typeof DEAD_LETTER_HEADERS)['error'] = 'metaq-error';

export function MessageRow({ message, badge }: { message: PlainMessage; badge?: ComponentChildren }): VNode {
  const { partition, offset, timestamp, key, headers } = message;
  const [isOpen, setOpen] = useState(false);
  const preview = useMemo(() => previewOf(message), [message]);
  return (
    <details class="message" onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <time>{moment(timestamp)}</time>
        <code class="place">
          {partition} @ {offset}
        </code>
        <code class="key">{key}</code>
        <code class="preview">{preview}</code>
        {badge && <span class="state">{badge}</span>}
        {headers[ERROR_HEADER] && <span class="failure">{headers[ERROR_HEADER].split('\n', 1)}</span>}
      </summary>
      {isOpen && <Contents message={message} />}
    </details>
  );
}

function Contents({ message }: { message: PlainMessage }): VNode {
  const { topic, partition, offset, id, key, tag, headers, timestamp } = message;
  // A polling list passes a new object for the same message, which must not reset the reader's place in the value.
  const value = useMemo(() => storedValueOf(message), [topic, partition, offset]);
  const appended = new Date(timestamp).toISOString();
  const fields = { Id: id, Key: key, Tag: tag, Appended: appended, Value: value.kind };
  const facts = Object.entries(fields).filter(([, value]) => value !== undefined) as Fact[];
  return (
    <div class="contents">
      <ValueView value={value} name={`${topic}-${partition}-${offset}`} />
      <Facts kind="facts" facts={facts} />
      {Object.keys(headers).length > 0 && <Facts kind="facts" facts={Object.entries(headers)} />}
    </div>
  );
}
