import { escapeControls } from '@metaq/common/protocol';

/** Numbers and figures are right-aligned. `null` means unknown, and is printed as a question mark. */
type Cell = string | number | null | { figure: string };

/** A column shows one field of each row, or what a function computes from the row. */
type Column<Row> = (keyof Row & string) | ((row: Row) => Cell);

/** Formats the rows as aligned text. The keys of `columns` are the headings. */
export function table<Row>(rows: readonly Row[], columns: Record<string, Column<Row>>): string {
  const padded = Object.entries(columns).map(([heading, column]) => {
    const cells = rows.map((row) => (typeof column === 'function' ? column(row) : (row[column] as Cell)));
    const texts = [heading, ...cells.map(textOf)];
    const width = texts.reduce((widest, text) => Math.max(widest, text.length), 0);
    const isText = cells.some((cell) => typeof cell === 'string');
    return texts.map((text) => (isText ? text.padEnd(width) : text.padStart(width)));
  });
  const lineAt = (line: number): string => padded.map((column) => column[line]).join('  ');
  return Array.from({ length: rows.length + 1 }, (_, line) => lineAt(line).trimEnd()).join('\n');
}

export function size(bytes: number | null): Cell {
  return scaled(bytes, { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 });
}

export function duration(ms: number | null): Cell {
  return scaled(ms, { ms: 1, s: 1000, min: 60_000, h: 3_600_000, d: 86_400_000 });
}

export function textOf(cell: Cell): string {
  if (cell === null) return '?';
  return typeof cell === 'object' ? cell.figure : escapeControls(String(cell));
}

/** Formats a count with its noun, such as "1 partition" or "2 partitions". */
export function counted(count: number | null, noun: string): string {
  return `${count ?? 'an unknown number of'} ${noun}${count === 1 ? '' : 's'}`;
}

/** Joins paragraphs with blank lines, and leaves out the empty ones. */
export function page(...paragraphs: (string | false)[]): string {
  return paragraphs.filter(Boolean).join('\n\n');
}

/** Puts each text on a line of its own, and leaves out nulls and repeats. */
export function uniqueLines(texts: readonly (string | null)[]): string {
  return [...new Set(texts.filter(Boolean))].join('\n');
}

export function problemsOf(rows: readonly { problem: string | null }[]): string {
  return uniqueLines(rows.map(({ problem }) => problem));
}

function scaled(value: number | null, units: Record<string, number>): Cell {
  if (value === null) return null;
  const [unit, worth] = Object.entries(units).findLast(([, worth]) => value >= worth) ?? ['', 1];
  return { figure: `${Number((value / worth).toFixed(1))} ${unit}`.trim() };
}
