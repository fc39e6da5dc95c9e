import type { PlainMessage } from '@metaq/admin';
import type { DEAD_LETTER_HEADERS } from '@metaq/common/protocol';
import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { count, moment } from '../format.ts';
import { type Fact, Facts } from '../parts/layout.tsx';

const ERROR_HEADER: (typeof DEAD_LETTER_HEADERS)['error'] = 'metaq-error';
const PREVIEW_LENGTH = 200;
/** A browser takes seconds to lay out much more. */
const MAX_LENGTH = 100_000;

export function MessageRow({ message }: { message: PlainMessage }): VNode {
  const { partition, offset, timestamp, key, headers } = message;
  const [isOpen, setOpen] = useState(false);
  const preview = useMemo(() => textOf(message).slice(0, PREVIEW_LENGTH), [message]);
  return (
    <details class="message" onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <time>{moment(timestamp)}</time>
        <code class="place">
          {partition} @ {offset}
        </code>
        <code class="key">{key}</code>
        <code class="preview">{preview}</code>
        {headers[ERROR_HEADER] && <span class="failure">{headers[ERROR_HEADER].split('\n', 1)}</span>}
      </summary>
      {isOpen && <Contents message={message} />}
    </details>
  );
}

function Contents({ message }: { message: PlainMessage }): VNode {
  const { id, key, tag, headers, timestamp } = message;
  const text = useMemo(() => textOf(message, 2), [message]);
  const fields = {
    Id: id,
    Key: key,
    Tag: tag,
    Appended: new Date(timestamp).toISOString(),
    Value: kindOf(message),
  };
  const facts = Object.entries(fields).filter(([, value]) => value !== undefined) as Fact[];
  return (
    <div class="contents">
      <pre>{text.slice(0, MAX_LENGTH)}</pre>
      {text.length > MAX_LENGTH && <p>{count(text.length - MAX_LENGTH)} more characters are left out.</p>}
      <Facts kind="facts" facts={facts} />
      {Object.keys(headers).length > 0 && <Facts kind="facts" facts={Object.entries(headers)} />}
    </div>
  );
}

function textOf({ value, valueBase64 }: PlainMessage, indent?: number): string {
  return (
    valueBase64 ?? (typeof value === 'string' ? value : (JSON.stringify(value, null, indent) ?? 'undefined'))
  );
}

function kindOf({ value, valueBase64, valuePacked }: PlainMessage): string {
  if (valueBase64 !== undefined) return 'Bytes, shown in base64';
  if (valuePacked !== undefined) return 'Data beyond JSON: bigints, dates and bytes are shown as text';
  return typeof value === 'string' ? 'Text' : 'JSON';
}
