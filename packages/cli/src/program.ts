import { Command, Option } from 'commander';
import manifest from '../../../package.json' with { type: 'json' };
import { pairs } from './arguments.ts';

// Each action imports its command when it runs, so that no command pays for loading another.
export const program = new Command('metaq')
  .description(manifest.description)
  .version(manifest.version)
  .showHelpAfterError('Add --help to see the options and some examples.');

program
  .command('broker')
  .description('run a broker until SIGINT or SIGTERM')
  .option('-c, --config <file>', 'its server.ini', 'conf/server.ini')
  .addOption(setOption())
  .addOption(
    new Option('--log-level <level>', 'what to log')
      .choices(['debug', 'info', 'warn', 'error'])
      .default('info'),
  )
  .option('--accept-data-loss', 'start with an empty data folder under an id that has had data')
  .option('--adopt-registry', "start with an empty registry, or with another cluster's")
  // For startCluster: the broker reports its ports over IPC, and ends when its parent does.
  .addOption(new Option('--supervised').hideHelp())
  .addHelpText(
    'after',
    examples(
      'metaq broker -c conf/server.ini',
      'metaq broker -c conf/server.ini --set brokerId=1',
      'metaq broker -c conf/server.ini --set zk.zkConnect=127.0.0.1:2182 --set topic.orders.numPartitions=8',
    ),
  )
  .action(async (options) => (await import('./commands/broker.ts')).runBroker(options));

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
