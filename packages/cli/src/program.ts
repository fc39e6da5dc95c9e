import { Command, Option } from 'commander';
import manifest from '../../../package.json' with { type: 'json' };
import { pairs } from './arguments.ts';

// Each action imports its command when it runs, so that no command pays for loading another.
export const program = new Command('metaq')
  .description(manifest.description)
  .version(manifest.version)
  .showHelpAfterError('Add --help to see the options and some examples.');

program
  .command('config')
  .description('work with a server.ini')
  .command('check')
  .description('print the settings in effect, and start nothing')
  .argument('<file>', 'a server.ini')
  .addOption(setOption())
  .option('--json', 'print JSON')
  .addHelpText(
    'after',
    examples('metaq config check conf/server.ini', 'metaq config check conf/server.ini --json | jq .topics'),
  )
  .action(async (file, options) => (await import('./commands/config-check.ts')).checkConfig(file, options));

function setOption(): Option {
  return new Option('--set <key=value>', 'override a setting of the file; may be repeated').argParser(pairs);
}

function examples(...lines: string[]): string {
  return ['\nExamples:', ...lines].join('\n  ');
}
