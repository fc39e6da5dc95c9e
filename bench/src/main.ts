import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Lab } from './lab/lab.ts';
import { absence } from './lab/race.ts';
import { FULL, QUICK, type Settings } from './lab/settings.ts';
import { type Options, parseOptions } from './options.ts';
import { publishResults, saveResults } from './report/files.ts';
import { markdownOf } from './report/markdown.ts';
import { absencesOf, describeMachine, type Results, type RowResult } from './report/results.ts';
import type { Row } from './rows/row.ts';
import { installPeers } from './systems/programs.ts';

async function measureRow(row: Row, settings: Settings): Promise<RowResult> {
  const { name, title } = row;
  const lab = new Lab(settings);
  const startMs = performance.now();
  const outcome = await (async () => {
    lab.workspace.needSpace(lab.scaled(row.diskBytes));
    return row.measure(lab);
  })().catch((error) => ({ checks: [], absent: absence(title, error) }));
  await lab.workspace.close();
  return { name, title, seconds: Math.round((performance.now() - startMs) / 1000), ...outcome };
}

async function measure(options: Options): Promise<Results> {
  const { rows, systems, kafkaNode, install, out } = options;
  if (install !== false) installPeers(systems, { maySudo: install === true });
  const results: Results = {
    command: options.command,
    date: new Date().toISOString().slice(0, 10),
    machine: describeMachine(),
    quick: options.quick === true,
    rows: [],
  };
  for (const row of rows) {
    console.error(`[${results.rows.length + 1}/${rows.length}] ${row.title}`);
    const profiles = options.profile ? resolve(out, 'profiles', row.name) : undefined;
    const plan = options.quick ? QUICK : FULL;
    results.rows.push(
      await measureRow(row, { ...plan, systems, kafkaNode, profiles, data: resolve(options.data) }),
    );
    saveResults(results, out);
  }
  console.error(`Saved as ${join(out, 'results')}.{json,md,svg}`);
  return results;
}

// Leaving through `exit` ends the servers and removes their data.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(1));

const options = parseOptions();
const results: Results = options.from
  ? JSON.parse(readFileSync(options.from, 'utf8'))
  : await measure(options);
console.log(options.json ? JSON.stringify(results, null, 2) : markdownOf(results));
if (options.docs) publishResults(results);
if (results.rows.flatMap(absencesOf).some(({ absent }) => absent === 'failed')) process.exitCode = 1;
