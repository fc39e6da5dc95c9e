import { MAX_MESSAGE_BYTES } from '@metaq/common/protocol';
import { Option } from 'commander';
import manifest from '../../../package.json' with { type: 'json' };
import { addBrokerCommands } from './admin/brokers.ts';
import { addGroupCommands } from './admin/groups.ts';
import { addTopicCommands } from './admin/topics.ts';
import { addTransactionCommands } from './admin/transactions.ts';
import { pairs, startingPoint, wholeNumber } from './arguments.ts';
import { MetaqCommand } from './command.ts';

const FROM_HELP = 'earliest, latest or a time, unless the group has a place (default: earliest)';
const port = wholeNumber(0, 65_535);
const commaList = (text: string): string[] => text.split(',');

// Each action imports its implementation when it runs, so that no command pays for loading another.
export const program = new MetaqCommand('metaq')
  .description(manifest.description)
  .version(manifest.version)
  .addHelpText(
    'after',
    '\nFor a secured cluster, set METAQ_USER, METAQ_PASSWORD, METAQ_TLS_CA and METAQ_ZOOKEEPER_AUTH.',
  )
  .showHelpAfterError('Add --help to see the options and some examples.');

program
  .command('broker')
  .description('run a broker until SIGINT or SIGTERM')
  .option('-c, --config <file>', 'its server.ini (default: conf/server.ini)')
  .addOption(setOption())
  .addOption(
    new Option('--log-level <level>', 'what to log')
      .choices(['debug', 'info', 'warn', 'error'])
      .default('info'),
  )
  .option(
    '--accept-data-loss',
    'give up messages that only a lost disk or an absent replica holds: start on an empty folder or a backup under an id that has had data, or lead while out of sync if no leader is up',
  )
  .option('--adopt-registry', "start with an empty registry, or with another cluster's")
  // `startCluster` passes this flag. The broker then reports its ports over IPC, and exits when its parent does.
  .addOption(new Option('--supervised').hideHelp())
  .examples(
    'metaq broker -c conf/server.ini',
    'metaq broker -c conf/server.ini --set brokerId=1',
    'metaq broker -c conf/server.ini --set zk.zkConnect=127.0.0.1:2182 --set topic.orders.numPartitions=8',
  )
  .action(async (options) => (await import('./commands/broker.ts')).runBroker(options));

program
  .command('dev')
  .description('run a local ZooKeeper and brokers that take any topic')
  .option('--data <folder>', 'where the cluster keeps its data', 'data/dev')
  .option('--brokers <count>', 'how many brokers', wholeNumber(1, 64), 2)
  .option('--replicas <count>', 'how many copies of each broker', wholeNumber(1, 9), 1)
  .option('--port <port>', "ZooKeeper's port (default: 2181 if it is free)", port)
  .option('--broker-port <port>', "the first broker's port (default: 8123 if it is free)", port)
  .option('--kafka-port <port>', "its port for Kafka's clients (default: 9092 if it is free)", port)
  .option('--http-port <port>', 'its port for HTTP and the dashboard (default: 8120 if it is free)', port)
  .option('--demo', 'show a few messages going through a group of two')
  .examples(
    'metaq dev',
    'metaq dev --brokers 1 --replicas 3',
    'metaq dev --brokers 3 --data /tmp/metaq --port 2182 --broker-port 9200 --http-port 9100',
  )
  .action(async (options) => (await import('./commands/dev.ts')).runDev(options));

program
  .command('produce <topic>')
  .description('send each line of standard input')
  .showHelpAfterError('Messages come from standard input. Add --help to see the options and some examples.')
  .zooKeeperOption()
  .option(
    '--json',
    'each line is an object with "value", and any of "key", "headers", "isTombstone" and the other fields of consume --json',
  )
  .addOption(new Option('--raw', 'send the whole input as one message of bytes').conflicts('json'))
  .encodingOption('with json, store each value as JSON text, which any program can read')
  .option('-k, --key <key>', 'give the messages a key, which keeps them in order')
  .option('--tag <tag>', 'give the messages a tag')
  .option('-H, --header <name=value>', 'give the messages a header; may be repeated', pairs)
  .addOption(new Option('--compression <codec>', 'compress each batch').choices(['none', 'lz4', 'gzip']))
  .addOption(
    new Option(
      '--brokers <addresses>',
      'host:port,host:port of brokers or a load balancer, with no ZooKeeper',
    )
      .argParser(commaList)
      .conflicts(['zookeeper', 'key']),
  )
  .examples(
    'echo hello | metaq produce greetings',
    'metaq produce photos --raw < first.jpg',
    'tail -F app.log | metaq produce logs --key web-1',
    `echo '{"key":"acme","value":{"total":12}}' | metaq produce orders --json`,
  )
  .action(async (topic, options) => (await import('./commands/produce.ts')).produce(topic, options));

program
  .command('consume <topics...>')
  .description('print a line for each message, until stopped')
  .zooKeeperOption()
  .option('--json', 'print each message whole, as JSON')
  .addOption(new Option('--raw', 'print the values with nothing between them').conflicts('json'))
  .addOption(
    new Option('--escape', 'spell a line feed in a value as \\n, and do not stop there').conflicts([
      'json',
      'raw',
    ]),
  )
  .encodingOption('with json, read text and bytes as JSON')
  .option('--tags <tags>', 'only messages with one of these tags, with commas between', commaList)
  .option('-g, --group <group>', 'share the partitions with this group, and commit what is printed')
  .option('--from <start>', FROM_HELP, startingPoint)
  .option('-n, --max <count>', 'stop after this many messages', wholeNumber(1))
  .examples(
    'metaq consume greetings',
    'metaq consume orders --group billing --max 100',
    'metaq consume photos --raw --max 1 > first.jpg',
    'metaq consume orders --json | metaq produce orders-copy --json',
  )
  .action(async (topics, options) => (await import('./commands/consume.ts')).consume(topics, options));

program
  .command('config')
  .description('work with a server.ini')
  .command('check')
  .description('print the settings in effect, and start nothing')
  .argument('<file>', 'a server.ini')
  .addOption(setOption())
  .option('--json', 'print JSON')
  .examples('metaq config check conf/server.ini', 'metaq config check conf/server.ini --json | jq .topics')
  .action(async (file, options) => (await import('./commands/config-check.ts')).checkConfig(file, options));

program
  .command('hash-password')
  .description('read a password from standard input, and print its passwordHash for server.ini')
  .examples('metaq hash-password', 'metaq hash-password < billing.password')
  .action(async () => (await import('./commands/hash-password.ts')).printPasswordHash());

program
  .command('bench')
  .description("measure a cluster's produce rate, consume rate and latency")
  .zooKeeperOption()
  .option('--topic <topic>', 'it gets random messages, and so does any group that reads it', 'metaq-bench')
  .option('--size <bytes>', 'of a message', wholeNumber(8, MAX_MESSAGE_BYTES), 100)
  .option(
    '--count <count>',
    'messages to produce and consume (default: 2000000, or 500 MB)',
    wholeNumber(1, 1e9),
  )
  .option('--window <count>', 'messages in flight (default: 6000, or 32 MB)', wholeNumber(1, 1e6))
  .option('--batch <count>', 'messages in one call, which above 1 is sendBatch', wholeNumber(1, 1e6), 1)
  .option('--rate <count>', 'messages a second for latency (default: 10000, or 20 MB)', wholeNumber(1, 1e6))
  .option('--seconds <count>', 'how long to measure latency', wholeNumber(1, 3600), 5)
  .option('--json', 'print JSON')
  .examples('metaq bench', 'metaq bench --size 1024 --count 500000 --rate 50000 --json')
  .action(async (options) => (await import('./bench/index.ts')).bench(options));

addBrokerCommands(program);
addTopicCommands(program);
addGroupCommands(program);
addTransactionCommands(program);

program
  .command('mirror')
  .description('copy topics to another cluster, until stopped')
  .argument('<topics...>', 'names, or patterns in which * is any text')
  .zooKeeperOption()
  .requiredOption('--to <address>', "the other cluster's ZooKeeper")
  .option(
    '-g, --group <group>',
    "mirrors in one group share the work (default: metaq-mirror.<the target's id>)",
  )
  .option('--from <start>', FROM_HELP, startingPoint)
  .option('--json', 'print the final count as JSON')
  .examples("metaq mirror orders 'audit.*' -z east:2181/metaq --to west:2181/metaq")
  .action(async (topics, options) => (await import('./commands/mirror.ts')).mirror(topics, options));

program
  .command('verify')
  .description('check every message in the data folder of a stopped broker, and change nothing')
  .argument('<folder>', 'such as data/broker-0')
  .option('--json', 'print JSON')
  .examples('metaq verify data/broker-0')
  .action(async (folder, options) => (await import('./commands/verify.ts')).verify(folder, options));

function setOption(): Option {
  return new Option('--set <key=value>', 'override a setting of the file; may be repeated').argParser(pairs);
}
