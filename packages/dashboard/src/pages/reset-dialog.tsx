import type { GroupReset, OffsetMove } from '@metaq/admin';
import type { GroupDetail } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { api, type ResetRequest } from '../api.ts';
import { Dialog } from '../components/dialog.tsx';
import { Field, fieldsOf } from '../components/form.tsx';
import { Notice } from '../components/status.tsx';
import { type Column, numberColumn, Table } from '../components/table.tsx';
import { count, counted, withZone } from '../format.ts';
import { useAction } from '../loading.ts';

interface ResetDialogProps {
  group: GroupDetail;
  onClose(): void;
}

const COLUMNS: Column<OffsetMove>[] = [
  { title: 'Topic', cell: ({ topic }) => <bdi>{topic}</bdi> },
  { title: 'Partition', cell: ({ partition }) => <code>{partition}</code> },
  numberColumn('From', ({ from }) => from, count),
  numberColumn('To', ({ to }) => to, count),
];

/** Asks where to move a group's offsets, and moves them once the user has seen a preview of exactly that request. */
export function ResetDialog({ group: { group, topics }, onClose }: ResetDialogProps): VNode {
  const reset = useAction<GroupReset>();
  const [previewed, setPreviewed] = useState<ResetRequest>();
  const { error, isBusy } = reset;
  const result = previewed && reset.value;
  const preview = (event: SubmitEvent): void => {
    const { to = '', topic, partition = '' } = fieldsOf(event);
    if (isBusy) return;
    const request = {
      to: withZone(to.trim()),
      topic: topic || undefined,
      partition: partition.trim() || undefined,
    };
    setPreviewed(request);
    reset.run(() => api.reset(group, request, false));
  };
  const forgetPreview = (): void => {
    setPreviewed(undefined);
    if (!isBusy) reset.reset();
  };
  return (
    <Dialog title="Reset offsets" onClose={onClose}>
      <form onSubmit={preview} onInput={forgetPreview}>
        <Field
          label="Reset to"
          name="to"
          placeholder="earliest, latest, 1500, 24h or a time"
          readOnly={isBusy}
          required
        />
        <label>
          Topic
          <select name="topic" disabled={isBusy}>
            <option value="">All of the group's topics</option>
            {topics.map((topic) => (
              <option key={topic}>{topic}</option>
            ))}
          </select>
        </label>
        <Field label="Partition" name="partition" placeholder="all" readOnly={isBusy} />
        {error && <Notice tone="bad">{error}</Notice>}
        {result && <ResetResult reset={result} />}
        <footer>
          <button type="button" onClick={onClose}>
            {result?.executed ? 'Close' : 'Cancel'}
          </button>
          <button type="submit" class={result ? undefined : 'primary'} aria-busy={isBusy}>
            Preview
          </button>
          {result && !result.executed && (
            <button
              type="button"
              class="primary"
              aria-busy={isBusy}
              onClick={() => reset.run(() => api.reset(group, previewed, true))}
            >
              Reset {counted(result.moves.length, 'partition')}
            </button>
          )}
        </footer>
      </form>
    </Dialog>
  );
}

function ResetResult({ reset }: { reset: GroupReset }): VNode {
  const { executed, moves, replayed, skipped, offsetStoreTopics } = reset;
  const effect = `read ${counted(replayed, 'message')} again and skip ${count(skipped)}.`;
  return (
    <>
      {executed ? (
        <Notice tone="good">The offsets are reset. The group will {effect}</Notice>
      ) : (
        <Notice tone={skipped > 0 ? 'warn' : 'plain'}>
          Nothing has changed yet. The group would {effect}
        </Notice>
      )}
      {offsetStoreTopics.length > 0 && (
        <Notice tone="warn">
          The group keeps its offsets in <bdi>{offsetStoreTopics.join(', ')}</bdi> in a store of its own. A
          reset moves only the copy that shows its lag, so change the offsets in that store.
        </Notice>
      )}
      <Table rows={moves} keyOf={({ topic, partition }) => `${partition}/${topic}`} columns={COLUMNS} />
    </>
  );
}
