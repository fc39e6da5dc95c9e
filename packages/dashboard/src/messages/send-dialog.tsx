import type { VNode } from 'preact';
import { api, type Sent } from '../api.ts';
import { count } from '../format.ts';
import { useAction } from '../loading.ts';
import { Dialog } from '../parts/dialog.tsx';
import { Field, fieldsOf } from '../parts/form.tsx';
import { Notice } from '../parts/status.tsx';
import { linkTo } from '../route.ts';

export function SendDialog({ topic, onClose }: { topic?: string; onClose(): void }): VNode {
  const { value: sent, error, isBusy, run } = useAction<Sent & { topic: string }>();
  const send = (event: SubmitEvent): void => {
    const { topic = '', ...fields } = fieldsOf(event);
    run(async () => ({ topic, ...(await api.send(topic, messageOf(fields))) }));
  };
  return (
    <Dialog title="Send a test message" onClose={onClose}>
      <form onSubmit={send}>
        <Field label="Topic" name="topic" given={topic} list="topics" required />
        <div class="pair">
          <Field label="Key" name="key" placeholder="none" />
          <Field label="Tag" name="tag" placeholder="none" />
        </div>
        <label>
          Value
          <textarea name="value" rows={5} spellcheck={false} />
        </label>
        <label class="row">
          <input type="checkbox" name="isJson" />
          Read the value as JSON
        </label>
        {error && <Notice tone="bad">{error}</Notice>}
        {sent && (
          <Notice tone="good">
            Stored in partition {sent.partition} at offset {count(sent.offset)}.{' '}
            <a
              href={linkTo('messages', { topic: sent.topic, partition: sent.partition, from: sent.offset })}
              onClick={onClose}
            >
              Show it
            </a>
          </Notice>
        )}
        <footer>
          <button type="button" onClick={onClose}>
            Close
          </button>
          <button type="submit" class="primary" aria-busy={isBusy}>
            Send message
          </button>
        </footer>
      </form>
    </Dialog>
  );
}

/** JSON goes as it was typed, once it is known to be one whole value. */
function messageOf({ value = '', key, tag, isJson }: Record<string, string>): string {
  try {
    if (isJson) JSON.parse(value);
  } catch (error) {
    throw new Error(`The value is not JSON. ${(error as Error).message}`);
  }
  const members = [
    `"value":${isJson ? value : JSON.stringify(value)}`,
    key && `"key":${JSON.stringify(key)}`,
    tag && `"tag":${JSON.stringify(tag)}`,
  ];
  return `{${members.filter(Boolean).join(',')}}`;
}
