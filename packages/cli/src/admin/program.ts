/** The commands of the admin client. Each area's own file is loaded when one of its commands runs. */
import { MAX_PARTITIONS_PER_BROKER } from '@metaq/common/protocol';
import { type Command, Option } from 'commander';
import { pairs, point, startingPoint, wholeNumber } from '../arguments.ts';
import { examples, zooKeeperOption } from '../declaring.ts';
import type { AdminOptions } from './report.ts';

const POINTS = 'an offset, a time, an age such as 24h, earliest or latest';

export function addAdminCommands(program: Command): void {
  addBrokers(area(program, 'brokers', 'list the brokers and their replicas, or change them'));
  addTopics(area(program, 'topics', 'list the topics, or work with one'));
  addGroups(area(program, 'groups', 'list the groups with their lag, or work with one'));
  addTransactions(area(program, 'transactions', 'list the unfinished transactions, or end one'));
  addMirror(program);
  addVerify(program);
}

function addBrokers(brokers: Command): void {
  const load = () => import('./brokers.ts');
  listBy(brokers, load).addHelpText('after', examples('metaq brokers', 'metaq brokers --json'));

  brokers
    .command('drain')
    .description('move keys and new messages off a broker, and wait until every group has read the rest')
    .argument('<brokerId>', 'the broker to empty', wholeNumber(0))
    .option('--no-wait', 'start the drain and return')
    .option('--accept-data-loss', 'give up its messages in topics that no group reads')
    .option('--cancel', 'put the broker back in service')
    .addHelpText('after', examples('metaq brokers drain 2', 'metaq brokers drain 2 --cancel'))
    .action(async (brokerId, _, command) => (await load()).drain(brokerId, command.optsWithGlobals()));

  const changes = () => import('./broker-changes.ts');
  brokers
    .command('remove')
    .description('take a broker that is drained and stopped out of the cluster')
    .argument('<brokerId>', 'the broker', wholeNumber(0))
    .option('--accept-data-loss', 'give up its unread messages, or all of them if it has not been drained')
    .addOption(executeOption())
    .addHelpText('after', examples('metaq brokers remove 2', 'metaq brokers remove 2 --execute'))
    .action(async (brokerId, _, command) => (await changes()).remove(brokerId, command.optsWithGlobals()));

  brokers
    .command('remove-replica')
    .description('take a replica out of its set')
    .argument('<brokerId>', 'the broker', wholeNumber(0))
    .argument('<replicaId>', 'its replica', wholeNumber(0))
    .addOption(executeOption())
    .addHelpText('after', examples('metaq brokers remove-replica 0 2 --execute'))
    .action(async (brokerId, replicaId, _, command) =>
      (await changes()).removeReplica(brokerId, replicaId, command.optsWithGlobals()),
    );

  brokers
    .command('reload')
    .description('have each replica read its server.ini again, as SIGHUP does')
    .argument('[brokerId]', 'only this broker', wholeNumber(0))
    .addHelpText('after', examples('metaq brokers reload', 'metaq brokers reload 0'))
    .action(async (brokerId, _, command) => (await changes()).reload(brokerId, command.optsWithGlobals()));
}

function addTopics(topics: Command): void {
  const load = () => import('./topics.ts');
  listBy(topics, load).addHelpText('after', examples('metaq topics', 'metaq topics describe orders'));

  topics
    .command('describe')
    .description("show a topic's partitions and groups")
    .argument('<topic>')
    .addHelpText('after', examples('metaq topics describe orders'))
    .action(async (topic, _, command) => (await load()).describe(topic, command.optsWithGlobals()));

  const changes = () => import('./topic-changes.ts');
  withSettings(topics.command('create'))
    .description('create a topic on every broker')
    .addHelpText('after', examples('metaq topics create orders --partitions 4 --set deletePolicy=delete,30d'))
    .action(async (topic, _, command) => (await changes()).create(topic, command.optsWithGlobals()));

  withSettings(topics.command('alter'))
    .description('grow a topic, or change its settings')
    .option(
      '--unset <key>',
      'hand a setting back to server.ini; may be repeated',
      (key, earlier: string[] = []) => [...earlier, key],
    )
    .addHelpText(
      'after',
      examples('metaq topics alter orders --partitions 8', 'metaq topics alter orders --unset deletePolicy'),
    )
    .action(async (topic, _, command) => (await changes()).alter(topic, command.optsWithGlobals()));

  topics
    .command('delete')
    .description("delete a topic's messages, and every group's offsets in it")
    .argument('<topic>')
    .addOption(executeOption())
    .addHelpText('after', examples('metaq topics delete orders', 'metaq topics delete orders --execute'))
    .action(async (topic, _, command) => (await changes()).remove(topic, command.optsWithGlobals()));

  topics
    .command('browse')
    .description('show a page of messages, by offset, time, key, id or header')
    .argument('<topic>')
    .option('--from <start>', `${POINTS}; latest shows the last ones (default: earliest)`, point)
    .option('-p, --partition <partition>', 'only this one, such as 0-1')
    .option('-k, --key <key>', 'only messages with this key')
    .option('--id <id>', 'only messages with this id')
    .option('-H, --header <name=value>', 'only messages with this header; may be repeated', pairs)
    .option('--cursor <cursor>', 'the older or the newer page, as the last one named it')
    .option('-n, --limit <count>', 'how many (default: 20)', wholeNumber(1, 1000))
    .addHelpText(
      'after',
      examples(
        'metaq topics browse orders --from latest',
        'metaq topics browse orders --partition 0-1 --from 1200 --limit 1 --json',
        'metaq topics browse orders --key customer-42 --from 2h',
      ),
    )
    .action(async (topic, _, command) =>
      (await import('./browse.ts')).browse(topic, command.optsWithGlobals()),
    );
}

function addGroups(groups: Command): void {
  const load = () => import('./groups.ts');
  listBy(groups, load).addHelpText('after', examples('metaq groups', 'metaq groups describe billing'));

  groups
    .command('describe')
    .description('show the owner, offset and lag of each partition')
    .argument('<group>')
    .addHelpText('after', examples('metaq groups describe billing'))
    .action(async (group, _, command) => (await load()).describe(group, command.optsWithGlobals()));

  const changes = () => import('./group-changes.ts');
  groups
    .command('reset')
    .description('move the offsets of a group whose consumers are stopped')
    .argument('<group>')
    .requiredOption('--to <point>', POINTS, point)
    .option('-t, --topic <topic>', 'only this topic')
    .option('-p, --partition <partition>', 'only this partition, such as 0-1')
    .addOption(executeOption())
    .addHelpText(
      'after',
      examples(
        'metaq groups reset billing --to 24h',
        'metaq groups reset billing --topic orders --partition 0-1 --to 1200 --execute',
      ),
    )
    .action(async (group, _, command) => (await changes()).reset(group, command.optsWithGlobals()));

  groups
    .command('delete')
    .description('forget a group whose consumers are stopped')
    .argument('<group>')
    .addOption(executeOption())
    .addHelpText('after', examples('metaq groups delete billing --execute'))
    .action(async (group, _, command) => (await changes()).remove(group, command.optsWithGlobals()));

  groups
    .command('redrive')
    .description("deliver a group's dead letters again, to that group only")
    .argument('<group>')
    .addOption(executeOption())
    .option('--cancel', 'stop the redrive that is under way')
    .addHelpText('after', examples('metaq groups redrive billing', 'metaq groups redrive billing --execute'))
    .action(async (group, _, command) =>
      (await import('./redrive.ts')).redrive(group, command.optsWithGlobals()),
    );
}

function addMirror(program: Command): void {
  program
    .command('mirror')
    .description('copy topics to another cluster, until stopped')
    .argument('<topics...>', 'names, or patterns in which * is any text')
    .addOption(zooKeeperOption())
    .requiredOption('--to <address>', "the other cluster's ZooKeeper")
    .option(
      '-g, --group <group>',
      "mirrors in one group share the work (default: metaq-mirror.<the target's id>)",
    )
    .option(
      '--from <start>',
      'earliest, latest or a time, unless the group has a place (default: earliest)',
      startingPoint,
    )
    .option('--json', 'print the final count as JSON')
    .addHelpText('after', examples("metaq mirror orders 'audit.*' -z east:2181/metaq --to west:2181/metaq"))
    .action(async (topics, options) => (await import('../commands/mirror.ts')).mirror(topics, options));
}

function addVerify(program: Command): void {
  program
    .command('verify')
    .description('check every message in the data folder of a stopped broker, and change nothing')
    .argument('<folder>', 'such as data/broker-0')
    .option('--json', 'print JSON')
    .addHelpText('after', examples('metaq verify data/broker-0'))
    .action(async (folder, options) => (await import('../commands/verify.ts')).verify(folder, options));
}

function withSettings(command: Command): Command {
  return command
    .argument('<topic>')
    .option('-p, --partitions <count>', 'on each broker', wholeNumber(1, MAX_PARTITIONS_PER_BROKER))
    .option(
      '--set <key=value>',
      'a key of a [topic] section, which goes before server.ini; may be repeated',
      pairs,
    );
}

function executeOption(): Option {
  return new Option('--execute', 'do it, and not only show what it would do');
}

function addTransactions(transactions: Command): void {
  const load = () => import('./transactions.ts');
  listBy(transactions, load).addHelpText(
    'after',
    examples('metaq transactions', 'metaq transactions commit order-42'),
  );

  const verbs = { commit: 'commit a prepared transaction', abort: 'abort an open or a prepared transaction' };
  for (const verb of ['commit', 'abort'] as const) {
    transactions
      .command(verb)
      .description(verbs[verb])
      .argument('<id>')
      .addHelpText('after', examples(`metaq transactions ${verb} order-42`))
      .action(async (id, _, command) => (await load()).end(verb, id, command.optsWithGlobals()));
  }
}

/** The area by itself lists. So does `list` after it, which people type from habit. */
function listBy(
  command: Command,
  load: () => Promise<{ list(options: AdminOptions): Promise<void> }>,
): Command {
  const list = async (_: unknown, self: Command): Promise<void> =>
    (await load()).list(self.optsWithGlobals());
  command.command('list', { hidden: true }).action(list);
  return command.action(list);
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
