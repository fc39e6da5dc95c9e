import type { ComponentChildren, VNode } from 'preact';
import { count } from '../format.ts';
import { type PageName, useAddressField } from '../route.ts';
import { NameLink } from './layout.tsx';
import { Empty } from './status.tsx';

export interface Column<Row> {
  title: string;
  cell(row: Row): ComponentChildren;
  /** Returns the row's sort key. On the first click, text sorts ascending and numbers sort descending. */
  order?(row: Row): string | number | null;
  /** The CSS class `figure` aligns a column to the right, and `extra` hides it on a narrow screen. */
  class?: string;
}

interface TableProps<Row> {
  rows: readonly Row[];
  columns: Column<Row>[];
  keyOf(row: Row): string;
}

const PAGE_ROWS = 50;
const NATURALLY = new Intl.Collator('en', { numeric: true });

export function nameColumn<Row>(title: string, page: PageName, nameOf: (row: Row) => string): Column<Row> {
  return { title, order: nameOf, cell: (row) => <NameLink page={page} name={nameOf(row)} /> };
}

export function numberColumn<Row>(
  title: string,
  measure: (row: Row) => number | null,
  format: (value: number | null) => string,
  more = '',
): Column<Row> {
  return { title, order: measure, cell: (row) => format(measure(row)), class: `figure ${more}` };
}

/**
 * Shows rows in their given order until the user clicks a column's title. The sort order is kept in the URL, as in
 * `sort.group=Lag`, where `group` is the title of the first column. A minus sign reverses the order.
 */
export function Table<Row>({ rows, columns, keyOf }: TableProps<Row>): VNode {
  const name = columns[0]?.title.toLowerCase();
  const [sort, setSort] = useAddressField(`sort.${name}`);
  const [rowCount, setRowCount] = useAddressField(`rows.${name}`);
  const sortTitle = sort?.replace(/^-/, '');
  const sign = sort?.startsWith('-') ? -1 : 1;
  const shown = Math.max(PAGE_ROWS, Number(rowCount) || 0);
  const order = columns.find(({ title }) => title === sortTitle)?.order;
  const sorted = order ? rows.toSorted((a, b) => sign * compare(order(a), order(b))) : rows;
  const isText = rows[0] !== undefined && typeof order?.(rows[0]) === 'string';
  const direction = (sign === 1) === isText ? 'ascending' : 'descending';
  const sortBy = (title: string): void => setSort(sort === title ? `-${title}` : title);
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map(({ title, order, class: kind }) => (
              <th key={title} class={kind} aria-sort={title === sortTitle ? direction : undefined}>
                {order ? (
                  <button type="button" onClick={() => sortBy(title)}>
                    {title}
                  </button>
                ) : (
                  title
                )}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {sorted.slice(0, shown).map((row) => (
            <tr key={keyOf(row)}>
              {columns.map(({ title, cell, class: kind }) => (
                <td key={title} class={kind}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <button type="button" class="more" onClick={() => setRowCount(`${4 * shown}`)}>
          Show more of {count(rows.length)}
        </button>
      )}
    </div>
  );
}

/** Shows a table with a search field that filters the rows by their keys. */
export function FilteredTable<Row>({ noun, ...table }: TableProps<Row> & { noun: string }): VNode {
  const [text = '', setText] = useAddressField('filter');
  const rows = table.rows.filter((row) => table.keyOf(row).toLowerCase().includes(text.toLowerCase()));
  return (
    <section class="card">
      <header>
        <input
          type="search"
          aria-label={`Filter ${noun}`}
          placeholder={`Filter ${noun}`}
          value={text}
          onInput={({ currentTarget }) => setText(currentTarget.value)}
        />
        <kbd class="extra">/</kbd>
      </header>
      {rows.length > 0 ? <Table {...table} rows={rows} /> : <Empty title={`No ${noun} match`} />}
    </section>
  );
}

function compare(a: string | number | null, b: string | number | null): number {
  if (typeof a === 'string' || typeof b === 'string') return NATURALLY.compare(`${a}`, `${b}`);
  return (b ?? -1) - (a ?? -1);
}
