import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, Option } from 'commander';
import { BENCH } from './lab/settings.ts';
import { ROWS } from './rows/index.ts';
import type { Row } from './rows/row.ts';
import { SYSTEM_NAMES } from './systems/system.ts';

export interface Options {
  /** For the report: what was measured, without this machine's paths and addresses. */
  command: string;
  rows: Row[];
  systems: string[];
  quick?: boolean;
  install?: boolean;
  profile?: boolean;
  docs?: boolean;
  json?: boolean;
  from?: string;
  kafkaNode?: string;
  data: string;
  out: string;
}

const HELP = `
Rows:
${ROWS.map(({ name, title, onRequest }) => `  ${name.padEnd(22)}${title}${onRequest ? ' (only when named)' : ''}`).join('\n')}

Systems: ${SYSTEM_NAMES.join(', ')}

Examples:
  npm run bench -- --quick
  npm run bench -- --only produce,consume-100,metaq,redis
  npm run bench -- --only partitions --profile`;

/** `produce` stands for every row whose name starts with `produce-`. */
function isCalled({ name }: Row, word: string): boolean {
  return name === word || name.startsWith(`${word}-`);
}

export function parseOptions(): Options {
  const command = new Command('npm run bench --')
    .description('Measures metaq beside other brokers, all on this machine.')
    .option('--only <names>', 'rows and systems to run, with commas between', (list) => list.split(','))
    .option('--quick', 'small, single trials that only show that each row works')
    .option('--profile', "write CPU profiles of metaq's brokers and clients")
    .option('--install', 'install missing peers through sudo (root needs no asking)')
    .option('--no-install', 'install no system package')
    .option('--kafka-node <path>', 'another Node for @platformatic/kafka, which prefers 22.19 or later')
    .option('--data <folder>', 'where the systems keep their data: a real disk', tmpdir())
    .option('--out <folder>', 'where results and profiles go', join(BENCH, 'results'))
    .option('--json', 'print JSON in place of the tables')
    .addOption(
      new Option('--docs', 'write the tables and the chart into docs/').conflicts([
        'quick',
        'profile',
        'only',
      ]),
    )
    .option('--from <results.json>', 'report an earlier run, and measure nothing')
    .addHelpText('after', HELP)
    .parse();
  const { only = [], ...options } = command.opts<
    Omit<Options, 'command' | 'rows' | 'systems'> & { only?: string[] }
  >();

  const systems = only.filter((word) => SYSTEM_NAMES.includes(word));
  const words = only.filter((word) => !systems.includes(word));
  const unknown = words.find((word) => !ROWS.some((row) => isCalled(row, word)));
  if (unknown !== undefined) command.error(`No row or system is called "${unknown}". --help lists them.`);
  const flags = [
    only.length > 0 && `--only ${only}`,
    options.quick && '--quick',
    options.profile && '--profile',
  ].filter(Boolean);
  return {
    ...options,
    command: flags.length > 0 ? `npm run bench -- ${flags.join(' ')}` : 'npm run bench',
    systems: systems.length > 0 ? systems : SYSTEM_NAMES,
    rows: ROWS.filter((row) =>
      words.length > 0 ? words.some((word) => isCalled(row, word)) : !row.onRequest,
    ),
  };
}
