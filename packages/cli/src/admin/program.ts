/** The commands of the admin client. Each area's own file is loaded when one of its commands runs. */
import type { Command } from 'commander';
import { wholeNumber } from '../arguments.ts';
import { examples, zooKeeperOption } from '../declaring.ts';

export function addAdminCommands(program: Command): void {
  addBrokers(area(program, 'brokers', 'list the brokers and their replicas, or change them'));
  addTopics(area(program, 'topics', 'list the topics, or work with one'));
  addGroups(area(program, 'groups', 'list the groups with their lag, or work with one'));
}

function addBrokers(brokers: Command): void {
  const load = () => import('./brokers.ts');
  brokers
    .addHelpText('after', examples('metaq brokers', 'metaq brokers --json'))
    .action(async (options) => (await load()).list(options));

  brokers
    .command('drain')
    .description('move keys and new messages off a broker, and wait until every group has read the rest')
    .argument('<brokerId>', 'the broker to empty', wholeNumber(0))
    .option('--no-wait', 'start the drain and return')
    .option('--cancel', 'put the broker back in service')
    .addHelpText('after', examples('metaq brokers drain 2', 'metaq brokers drain 2 --cancel'))
    .action(async (brokerId, _, command) => (await load()).drain(brokerId, command.optsWithGlobals()));
}

function addTopics(topics: Command): void {
  const load = () => import('./topics.ts');
  topics
    .addHelpText('after', examples('metaq topics', 'metaq topics describe orders'))
    .action(async (options) => (await load()).list(options));

  topics
    .command('describe')
    .description("show a topic's partitions and groups")
    .argument('<topic>')
    .addHelpText('after', examples('metaq topics describe orders'))
    .action(async (topic, _, command) => (await load()).describe(topic, command.optsWithGlobals()));
}

function addGroups(groups: Command): void {
  const load = () => import('./groups.ts');
  groups
    .addHelpText('after', examples('metaq groups', 'metaq groups describe billing'))
    .action(async (options) => (await load()).list(options));

  groups
    .command('describe')
    .description('show the owner, offset and lag of each partition')
    .argument('<group>')
    .addHelpText('after', examples('metaq groups describe billing'))
    .action(async (group, _, command) => (await load()).describe(group, command.optsWithGlobals()));

  groups
    .command('redrive')
    .description("deliver a group's dead letters again, to that group only")
    .argument('<group>')
    .option('--execute', 'do it, and not only show what it would do')
    .addHelpText('after', examples('metaq groups redrive billing', 'metaq groups redrive billing --execute'))
    .action(async (group, _, command) =>
      (await import('./redrive.ts')).redrive(group, command.optsWithGlobals()),
    );
}

/** Its subcommands take its options too, through `optsWithGlobals`. */
function area(program: Command, name: string, description: string): Command {
  return program
    .command(name)
    .description(description)
    .configureHelp({ showGlobalOptions: true })
    .addOption(zooKeeperOption())
    .option('--json', 'print JSON');
}
