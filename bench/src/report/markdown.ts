import type { Check } from '../lab/check.ts';
import { type Figure, isMeasured, type Measured } from '../lab/figure.ts';
import { absencesOf, type Results, type RowResult } from './results.ts';

const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const PLAIN = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

export function amount(value: number, unit: string): string {
  return `${(unit.endsWith('/s') ? COMPACT : PLAIN).format(value)} ${unit}`;
}

/** Half the range of the samples, as a share of their median. */
function spread({ samples, median }: Measured): string {
  if (samples.length < 2 || median === 0) return '';
  return ` ±${Math.round((50 * (Math.max(...samples) - Math.min(...samples))) / median)}%`;
}

function cell(figure: Figure): string {
  return isMeasured(figure) ? `${amount(figure.median, figure.unit)}${spread(figure)}` : figure.absent;
}

function table(head: string[], rows: string[][]): string {
  const widths = head.map((title, column) =>
    Math.max(title.length, ...rows.map((row) => row[column]?.length ?? 0)),
  );
  const line = (cells: string[]): string =>
    `| ${widths.map((width, column) => (cells[column] ?? '').padEnd(width)).join(' | ')} |`;
  return [head, widths.map((width) => '-'.repeat(width)), ...rows].map(line).join('\n');
}

function checkCells({ work, figure, relative, bound, baseline, ratio, verdict }: Check): string[] {
  const [sign, limit] = 'atLeast' in bound ? ['≥', bound.atLeast] : ['≤', bound.atMost];
  const target = relative ? `${limit}×` : amount(limit, isMeasured(figure) ? figure.unit : '');
  const against = baseline ? `${baseline.label}: ${cell(baseline)}` : 'no peer';
  const shownRatio = ratio === undefined ? '' : `${PLAIN.format(ratio)}×`;
  return [work, cell(figure), relative ? against : 'the target', shownRatio, `${sign} ${target}`, verdict];
}

function targetCells({ title, checks, absent }: RowResult): string[][] {
  return absent ? [[title, absent.absent, '', '', '', 'not measured']] : checks.map(checkCells);
}

function figureCells({ title, figures = [] }: RowResult): string[][] {
  return figures
    .filter((figure) => isMeasured(figure) || figure.absent !== 'left out')
    .map((figure, index) => [
      index === 0 ? title : '',
      figure.label,
      cell(figure),
      (isMeasured(figure) && figure.note) || '',
    ]);
}

export function markdownOf({ command, date, machine, quick, rows }: Results): string {
  const figures = rows.flatMap(figureCells);
  const absences = rows
    .flatMap(absencesOf)
    .filter(({ absent }) => absent !== 'left out')
    .map(({ label, absent, reason }) => `- ${label} (${absent}): ${reason.split('\n')[0]}`);
  const parts = [
    `\`${command}\` on ${date}: ${machine}.`,
    quick && 'This was a quick run. Its trials are too short and too small to judge by.',
    table(['Work', 'metaq', 'Against', 'Ratio', 'Target', 'Result'], rows.flatMap(targetCells)),
    figures.length > 0 && table(['Work', 'System', 'Median', 'Best settings'], figures),
    [...new Set(absences)].join('\n'),
  ];
  return `${parts.filter(Boolean).join('\n\n')}\n`;
}
