import { isMeasured, type Measured } from '../lab/figure.ts';
import { amount } from './markdown.ts';
import type { Results } from './results.ts';

const WIDTH = 790;
const MARGIN = 16;
const BARS_X = 275;
const BARS_WIDTH = 400;
const LINE_HEIGHT = 20;

const STYLE = `
  .paper { fill: #fff } text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 }
  .metaq { fill: #0969da } .peer { fill: #8c959f } .ceiling { fill: none; stroke: #8c959f; stroke-dasharray: 3 2 }
  @media (prefers-color-scheme: dark) { .paper { fill: #0d1117 } text { fill: #e6edf3 } .metaq { fill: #4493f8 } }
`;

function text(x: number, y: number, content: string, attributes = ''): string {
  const escaped = content.replaceAll('&', '&amp;').replaceAll('<', '&lt;');
  return `<text x="${x}" y="${y}"${attributes}>${escaped}</text>`;
}

function bar({ label, median, unit }: Measured, longest: number, y: number): string {
  const width = Math.max(1, Math.round((BARS_WIDTH * median) / longest));
  const kind = ['metaq', 'ceiling'].find((name) => label.startsWith(name)) ?? 'peer';
  return [
    text(BARS_X - 8, y, label, ' text-anchor="end"'),
    `<rect class="${kind}" x="${BARS_X}" y="${y - 12}" width="${width}" height="15" rx="2"/>`,
    text(BARS_X + width + 6, y, amount(median, unit)),
  ].join('');
}

/** A panel of bars for each row that compares systems. Each has its own scale, from zero. */
export function chartOf({ rows }: Results): string {
  const marks: string[] = [];
  let y = MARGIN;
  for (const { title, figures = [] } of rows) {
    // One scale can show only one unit.
    const shown = figures.filter(isMeasured).filter(({ unit }, _, [first]) => unit === first?.unit);
    if (shown.length === 0) continue;
    y += LINE_HEIGHT;
    marks.push(
      text(MARGIN, y, `${title}${shown[0]?.unit === 'ms' ? ' (shorter is better)' : ''}`, ' class="title"'),
    );
    const longest = Math.max(...shown.map(({ median }) => median));
    for (const figure of shown) {
      y += LINE_HEIGHT;
      marks.push(bar(figure, longest, y));
    }
    y += MARGIN;
  }
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="${WIDTH}" height="${y}" viewBox="0 0 ${WIDTH} ${y}">`,
    '<title>metaq beside other brokers</title>',
    `<style>${STYLE}</style>`,
    '<rect class="paper" width="100%" height="100%"/>',
    ...marks,
    '</svg>\n',
  ].join('\n');
}
