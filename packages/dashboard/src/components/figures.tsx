/** Marks the numbers on a page that are out of date, or that leave out a broker. */
import type { ComponentChildren, VNode } from 'preact';
import { useContext } from 'preact/hooks';
import { clock } from '../format.ts';
import type { Outdated } from '../loading.ts';
import { IsOutdated, Notice } from './status.tsx';
import { type Column, numberColumn } from './table.tsx';

/** While its children are out of date, this greys them, says since when and why, and prefixes their badges with "Was". */
export function Freshness({
  outdated,
  children,
}: {
  outdated?: Outdated;
  children: ComponentChildren;
}): VNode {
  const isMarkedAlready = useContext(IsOutdated);
  const mark = isMarkedAlready ? undefined : outdated;
  return (
    <IsOutdated.Provider value={isMarkedAlready || outdated !== undefined}>
      {mark && (
        <Notice tone="bad">
          <strong>Not current.</strong> {mark.reason} This is how things stood at {clock(mark.atMs)}.
        </Notice>
      )}
      <div class={mark ? 'figures outdated' : 'figures'}>{children}</div>
    </IsOutdated.Provider>
  );
}

/** A sum that leaves out brokers which do not answer is shown as a lower bound. */
export function total(text: string, isPartial = false): VNode {
  if (!isPartial || !/\d/.test(text)) return <>{text}</>;
  return (
    <span class="partial" title="At least this much. It leaves out brokers that do not answer.">
      ≥&nbsp;{text}
    </span>
  );
}

/** Returns a table column of sums, each of which is shown as a lower bound if its row is partial. */
export function totalColumn<Row extends { isPartial: boolean }>(
  ...[title, measure, format, more]: Parameters<typeof numberColumn<Row>>
): Column<Row> {
  const cell = (row: Row): VNode => total(format(measure(row)), row.isPartial);
  return { ...numberColumn(title, measure, format, more), cell };
}
