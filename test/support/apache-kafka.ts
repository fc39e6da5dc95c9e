/** Apache Kafka itself, as the reference in tests and as a peer in the benchmark: its broker and its tools. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { HOST, reservePort } from '../../packages/testing/src/ports.ts';
import { JVM_FLAGS } from '../../packages/testing/src/zookeeper/launcher.ts';
import { cachedFolder } from './cache.ts';
import { installJars, JDK, javaCommand } from './java.ts';
import { type RunOptions, runProgram, startWithWatchdog } from './program.ts';

export const KAFKA_VERSION = '4.4.0';
export const SLF4J = 'org.slf4j:slf4j-simple:1.7.36';

/** The class behind each `kafka-NAME.sh` of Kafka's distribution. */
const TOOLS = {
  'broker-api-versions': 'org.apache.kafka.tools.BrokerApiVersionsCommand',
  cluster: 'org.apache.kafka.tools.ClusterTool',
  configs: 'org.apache.kafka.tools.ConfigCommand',
  'console-consumer': 'org.apache.kafka.tools.consumer.ConsoleConsumer',
  'console-producer': 'org.apache.kafka.tools.ConsoleProducer',
  'consumer-groups': 'org.apache.kafka.tools.consumer.group.ConsumerGroupCommand',
  'consumer-perf-test': 'org.apache.kafka.tools.ConsumerPerformance',
  'delete-records': 'org.apache.kafka.tools.DeleteRecordsCommand',
  'get-offsets': 'org.apache.kafka.tools.GetOffsetShell',
  'log-dirs': 'org.apache.kafka.tools.LogDirsCommand',
  'producer-perf-test': 'org.apache.kafka.tools.ProducerPerformance',
  'server-start': 'kafka.Kafka',
  storage: 'kafka.tools.StorageTool',
  topics: 'org.apache.kafka.tools.TopicCommand',
};

export type KafkaTool = keyof typeof TOOLS;
export type Properties = Record<string, string | number | boolean>;

export interface KafkaOptions {
  /** The number of nodes, each of them a broker and a controller. The default is 1. */
  nodes?: number;
  /** Settings of server.properties, over the defaults below. */
  settings?: Properties;
  /** Where the data folders are made. The default is the system's temporary folder. */
  parentFolder?: string;
  jvmFlags?: string[];
}

/** Installs Kafka unless that was done before, and returns its class path. */
export function installKafka() {
  const artifacts = ['kafka_2.13', 'kafka-tools'].map((name) => `org.apache.kafka:${name}:${KAFKA_VERSION}`);
  return installJars(`kafka-${KAFKA_VERSION}`, [...artifacts, SLF4J]);
}

export async function kafkaToolCommand(tool: KafkaTool, jvmFlags?: string[]) {
  return javaCommand(await installKafka(), TOOLS[tool], jvmFlags);
}

/** Runs one of Kafka's tools and returns its standard output. Rejects if the tool fails. */
export async function kafkaTool(tool: KafkaTool, args: string[], options?: RunOptions) {
  return runProgram([...(await kafkaToolCommand(tool)), ...args], options);
}

export function formatProperties(properties: Properties) {
  return Object.entries(properties)
    .map(([name, value]) => `${name}=${value}\n`)
    .join('');
}

/** Starts an empty KRaft cluster on loopback. It ends with this process at the latest. */
export async function startKafka(options: KafkaOptions = {}) {
  const { nodes: count = 1, parentFolder = tmpdir(), jvmFlags = JVM_FLAGS } = options;
  await installKafka();
  const folder = await mkdtemp(join(parentFolder, 'metaq-kafka-'));
  const clusterId = randomBytes(16).toString('base64url');
  const nodes = await Promise.all(
    Array.from({ length: count }, async (_, id) => ({
      id,
      port: await reservePort(),
      controllerPort: await reservePort(),
    })),
  );
  const starts = nodes.map(async ({ id, port, controllerPort }) => {
    const file = join(folder, `${id}.properties`);
    const settings = {
      'process.roles': 'broker,controller',
      'node.id': id,
      'log.dirs': join(folder, String(id)),
      listeners: `CLIENT://${HOST}:${port},CONTROLLER://${HOST}:${controllerPort}`,
      'listener.security.protocol.map': 'CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT',
      'inter.broker.listener.name': 'CLIENT',
      'controller.listener.names': 'CONTROLLER',
      'controller.quorum.voters': nodes.map((node) => `${node.id}@${HOST}:${node.controllerPort}`).join(),
      'offsets.topic.replication.factor': Math.min(count, 3),
      'offsets.topic.num.partitions': 1,
      'group.initial.rebalance.delay.ms': 0,
      'log.cleaner.dedupe.buffer.size': 2 ** 21,
      ...options.settings,
    };
    await writeFile(file, formatProperties(settings));
    await kafkaTool('storage', ['format', `--cluster-id=${clusterId}`, `--config=${file}`]);
    return startNode(file, jvmFlags);
  });
  const close = async () => {
    await Promise.allSettled(starts.map(async (start) => (await start).kill()));
    await rm(folder, { recursive: true, force: true });
  };
  try {
    const servers = await Promise.all(starts);
    await Promise.all(servers.map(({ started }) => started));
    const ports = nodes.map(({ port }) => port);
    const bootstrap = ports.map((port) => `${HOST}:${port}`).join();
    return { bootstrap, ports, pids: servers.map(({ pid }) => pid), folder, close };
  } catch (error) {
    await close();
    throw error;
  }
}

async function startNode(file: string, jvmFlags: string[]) {
  const announcesStart = '-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info';
  const child = startWithWatchdog([
    ...(await kafkaToolCommand('server-start', [announcesStart, ...jvmFlags])),
    file,
  ]);
  const exited = once(child, 'close');
  const started = new Promise<void>((resolve, reject) => {
    let output = '';
    child.stdout.resume();
    child.stderr.setEncoding('utf8').on('data', (text) => {
      output = `${output.slice(-4000)}${text}`;
      if (output.includes('Kafka Server started')) resolve();
    });
    exited.then(() => reject(new Error(`Kafka ended while starting: ${output}`)), reject);
  });
  // Nobody waits for this node if another one could not be formatted.
  started.catch(() => {});
  const kill = async () => {
    child.stdin.destroy();
    await exited;
  };
  return { pid: child.pid as number, started, kill };
}

/** Compiles one Java file against Kafka's client, with warnings as errors, and returns the class path that runs it. */
export async function compileWithClient(source: string, version = KAFKA_VERSION) {
  const jars = await installJars(`kafka-clients-${version}`, [
    `org.apache.kafka:kafka-clients:${version}`,
    SLF4J,
  ]);
  const classes = await cachedFolder(`java-classes-${version}`, await readFile(source, 'utf8'), (folder) => {
    const flags = [...JVM_FLAGS.map((flag) => `-J${flag}`), '-Xlint:all', '-Werror', '--release', '17'];
    return runProgram([JDK.path(), ...flags, '-cp', jars, '-d', folder, source]);
  });
  return [classes, jars].join(delimiter);
}
