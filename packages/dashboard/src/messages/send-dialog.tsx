import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import { api } from '../api.ts';
import { Dialog } from '../components/dialog.tsx';
import { Field, fieldsOf, nextFieldOnEnter } from '../components/form.tsx';
import { Notice } from '../components/status.tsx';
import { count } from '../format.ts';
import { linkTo } from '../route.ts';
import { useViewer } from '../viewer.tsx';
import { IdempotentSend, jsonFieldsOf, type SendOutcome } from './idempotent-send.ts';

interface SendDialogProps {
  topic?: string;
  /** Lists the existing topics that the user may publish to. */
  topics: readonly string[];
  onClose(): void;
}

/** This is the state of the message in the form. Any edit returns it to `editing`. */
type SendStatus =
  | { state: 'editing' | 'busy' }
  | { state: 'asking'; questions: string[]; sending: IdempotentSend }
  | (SendOutcome & { sending?: IdempotentSend });

export function SendDialog({ topic, topics, onClose }: SendDialogProps): VNode {
  const [status, setStatus] = useState<SendStatus>({ state: 'editing' });
  // This is a ref and not state, because a render would come too late to stop a second click.
  const isBusy = useRef(false);
  // A send with an unknown outcome is kept across edits, so that retyping the same message still stores it once.
  const inDoubt = useRef<IdempotentSend | undefined>(undefined);
  const submitButton = useRef<HTMLButtonElement>(null);

  const run = async (work: () => Promise<SendStatus>): Promise<void> => {
    if (isBusy.current) return;
    isBusy.current = true;
    setStatus({ state: 'busy' });
    setStatus(
      await work().catch((error: Error): SendStatus => ({ state: 'not-stored', reason: error.message })),
    );
    isBusy.current = false;
  };
  const send = async (sending: IdempotentSend): Promise<SendStatus> => {
    const outcome = await sending.attempt();
    inDoubt.current = outcome.state === 'unknown' ? sending : undefined;
    return { ...outcome, sending };
  };
  const submit = (event: SubmitEvent): void => {
    const { topic: typed = '', ...fields } = fieldsOf(event);
    if (status.state === 'stored') return;
    void run(async () => {
      const sending = new IdempotentSend(typed.trim(), jsonFieldsOf(fields));
      const earlier = inDoubt.current;
      if (earlier?.topic === sending.topic && earlier.jsonFields === sending.jsonFields) return send(earlier);
      const questions = topics.includes(sending.topic) ? [] : await questionsAbout(sending.topic);
      if (fields.value === '') questions.push('The value is empty.');
      return questions.length > 0 ? { state: 'asking', questions, sending } : send(sending);
    });
  };

  const sendFromNotice = (sending: IdempotentSend): void => {
    // The focus moves to the submit button, because the button that was clicked is about to be removed.
    submitButton.current?.focus();
    void run(() => send(sending));
  };

  const readOnly = status.state === 'busy';
  return (
    <Dialog title="Send a test message" onClose={onClose}>
      <form onSubmit={submit} onInput={() => isBusy.current || setStatus({ state: 'editing' })}>
        <Field
          label="Topic"
          name="topic"
          given={topic}
          list="destinations"
          required
          readOnly={readOnly}
          onKeyDown={nextFieldOnEnter}
        />
        <datalist id="destinations">
          {topics.map((each) => (
            <option key={each} value={each} />
          ))}
        </datalist>
        <div class="pair">
          <Field label="Key" name="key" placeholder="none" readOnly={readOnly} />
          <Field label="Tag" name="tag" placeholder="none" readOnly={readOnly} />
        </div>
        <label>
          Value
          <textarea name="value" rows={5} spellcheck={false} readOnly={readOnly} />
        </label>
        <label class="row">
          <input type="checkbox" name="isJson" onClick={(event) => readOnly && event.preventDefault()} />
          Read the value as JSON
        </label>
        <StatusNotice status={status} onSend={sendFromNotice} onLeave={onClose} />
        <footer>
          <button type="button" onClick={onClose}>
            Close
          </button>
          <button
            ref={submitButton}
            type="submit"
            class="primary"
            aria-busy={readOnly}
            aria-disabled={status.state === 'stored'}
          >
            {status.state === 'unknown' ? 'Try again' : 'Send message'}
          </button>
        </footer>
      </form>
    </Dialog>
  );
}

async function questionsAbout(topic: string): Promise<string[]> {
  const { exists, nearest } = await api.destination(topic);
  if (exists) return [];
  const hint = nearest === null ? '' : ` The nearest is "${nearest}".`;
  return [`There is no topic "${topic}".${hint} Sending creates it, if server.ini allows that name.`];
}

interface StatusNoticeProps {
  status: SendStatus;
  onSend(sending: IdempotentSend): void;
  onLeave(): void;
}

function StatusNotice({ status, onSend, onLeave }: StatusNoticeProps): VNode | null {
  const viewer = useViewer();
  const sendButton = (label: string, sending: () => IdempotentSend): VNode => (
    <button type="button" class="link" onClick={() => onSend(sending())}>
      {label}
    </button>
  );
  switch (status.state) {
    case 'editing':
      return null;
    case 'busy':
      return <Notice tone="plain">Sending…</Notice>;
    case 'asking':
      return (
        <Notice tone="warn">
          Nothing is sent yet. {status.questions.join(' ')}{' '}
          {sendButton('Send it anyway', () => status.sending)}
        </Notice>
      );
    case 'not-stored':
      return <Notice tone="bad">Not stored. {status.reason}</Notice>;
    case 'unknown':
      return (
        <Notice tone="warn">
          <strong>It may have been stored.</strong> {status.reason} Trying again looks for it first, by its id{' '}
          <code>{status.sending?.id}</code>.
        </Notice>
      );
    case 'stored': {
      const { partition, offset, wasStoredBefore, mayBeTwice } = status;
      const { topic, jsonFields, id } = status.sending as IdempotentSend;
      return (
        <Notice tone={mayBeTwice ? 'warn' : 'good'}>
          Stored in partition {partition} at offset {count(offset)}.{' '}
          {wasStoredBefore && 'The earlier attempt had stored it, so there is no second copy. '}
          {mayBeTwice &&
            `The earlier attempt could not be ruled out, so there may be two copies with the id ${id}. `}
          <span class="actions">
            {viewer.topics !== 'none' && (
              <a href={linkTo('messages', { topic, partition, from: offset })} onClick={onLeave}>
                Show it
              </a>
            )}
            {sendButton('Send a copy', () => new IdempotentSend(topic, jsonFields))}
          </span>
        </Notice>
      );
    }
  }
}
