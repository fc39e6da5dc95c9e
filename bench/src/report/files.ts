import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CHECKOUT } from '../lab/settings.ts';
import { chartOf } from './chart.ts';
import { markdownOf } from './markdown.ts';
import type { Results } from './results.ts';

const RESULTS_PLACE = /(?<=<!-- results -->\n).*(?=<!-- \/results -->)/s;

export function saveResults(results: Results, folder: string): void {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'results.json'), `${JSON.stringify(results, null, 2)}\n`);
  writeFileSync(join(folder, 'results.md'), markdownOf(results));
  writeFileSync(join(folder, 'results.svg'), chartOf(results));
}

/** Puts the tables into the marked place of docs/performance.md, and the chart beside it. */
export function publishResults(results: Results): void {
  const page = join(CHECKOUT, 'docs', 'performance.md');
  const before = readFileSync(page, 'utf8');
  if (!RESULTS_PLACE.test(before)) throw new Error(`${page} has lost its <!-- results --> marks.`);
  const section = `\n![Throughput and latency of each system](performance.svg)\n\n${markdownOf(results)}\n`;
  writeFileSync(
    page,
    before.replace(RESULTS_PLACE, () => section),
  );
  writeFileSync(join(CHECKOUT, 'docs', 'performance.svg'), chartOf(results));
}
