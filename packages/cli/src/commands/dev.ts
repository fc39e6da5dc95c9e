import { basename, relative } from 'node:path';
import { hasCode, MetaqError } from '@metaq/common/protocol';
import { type Cluster, type ClusterOptions, type LocalBroker, startCluster } from '@metaq/testing';
import { stopRequested, unlessStopped } from '../stop-signal.ts';
import { print, reportFailure, tell } from '../terminal.ts';
import { choosePorts, type FirstPorts } from './dev-ports.ts';

interface DevOptions extends FirstPorts {
  data: string;
  brokers: number;
  replicas: number;
  port?: number;
  demo?: boolean;
}

const DEFAULT_PORT = 2181;
const PARTITIONS_PER_BROKER = 2;

export async function runDev(options: DevOptions): Promise<void> {
  const stop = stopRequested();
  const cluster = await unlessStopped(start(options), stop);
  let isStopping = false;
  try {
    print(`ZooKeeper  ${cluster.zookeeper}`);
    for (const broker of cluster.brokers) {
      const { port, kafkaPort, httpPort, pid } = broker;
      print(
        `${nameOf(broker, options)}   127.0.0.1:${port}, Kafka 127.0.0.1:${kafkaPort}, http://127.0.0.1:${httpPort}/readyz, process ${pid}`,
      );
    }
    print(`Data       ${options.data}`);

    const exits = cluster.brokers.map(async (broker) => {
      await broker.exited;
      if (!isStopping)
        tell(`${nameOf(broker, options)} has stopped. To start it again: ${restartLine(broker)}`);
    });
    if (options.demo) {
      const { showDemo } = await import('../demo.ts');
      await showDemo(cluster.zookeeper, options.brokers * PARTITIONS_PER_BROKER, stop).catch(reportFailure);
    }
    print(nextSteps(cluster, options));
    if (await Promise.race([stop, Promise.all(exits)])) {
      throw new MetaqError('BROKER_UNAVAILABLE', 'Every broker has stopped, so ZooKeeper is stopped too.');
    }
  } finally {
    isStopping = true;
    await cluster.close();
  }
}

/** ZooKeeper takes the port that clients try by default, or any other if that one is in use. */
async function start({ data, brokers, replicas, port, ...firstPorts }: DevOptions): Promise<Cluster> {
  const ports = await choosePorts(brokers * replicas, firstPorts);
  // Warnings are hidden during startup, because the first replica warns that the others are not running yet.
  let isQuiet = replicas > 1;
  const options: ClusterOptions = {
    brokers,
    replicas,
    dataPath: data,
    portsOf: (brokerId, replicaId) => ports[brokerId * replicas + replicaId],
    settings: {
      system: {
        numPartitions: PARTITIONS_PER_BROKER,
        serverPort: null,
        kafkaPort: 'auto',
        dashboardHttpPort: null,
      },
    },
    onLog: (brokerId, line, replicaId) => {
      if (!isQuiet) showWarning(nameOf({ brokerId, replicaId }, { replicas }), line);
    },
  };
  try {
    return await startCluster({ ...options, zookeeperPort: port ?? DEFAULT_PORT });
  } catch (error) {
    if (port !== undefined || !(error instanceof Error && hasCode(error.cause, 'EADDRINUSE'))) throw error;
    return await startCluster(options);
  } finally {
    isQuiet = false;
  }
}

function nameOf(
  { brokerId, replicaId }: Pick<LocalBroker, 'brokerId' | 'replicaId'>,
  { replicas }: Pick<DevOptions, 'replicas'>,
): string {
  return replicas > 1 ? `Broker ${brokerId}, replica ${replicaId}` : `Broker ${brokerId}`;
}

function showWarning(name: string, line: string): void {
  if (!/^\{"level":"(warn|error)".*\}$/s.test(line)) return;
  tell(`${name}: ${JSON.parse(line).msg}`);
}

function nextSteps({ zookeeper, brokers }: Cluster, options: DevOptions): string {
  const isDefault = zookeeper === `127.0.0.1:${DEFAULT_PORT}` && !process.env.METAQ_ZOOKEEPER;
  const address = isDefault ? '' : ` --zookeeper ${zookeeper}`;
  return `
Ready. The dashboard is at http://127.0.0.1:${brokers[0]?.httpPort}/

In another terminal, try:
  echo hello | ${commandName()} produce greetings${address}
  ${commandName()} consume greetings --group readers${address}
  kcat -b 127.0.0.1:${brokers[0]?.kafkaPort} -C -t greetings
  ${startLine(brokers[0] as LocalBroker)} --set brokerId=${options.brokers}

Ctrl-C stops the cluster and keeps its data.`;
}

function startLine({ configFile }: LocalBroker): string {
  return `${commandName()} broker -c ${shellPath(configFile)}`;
}

function restartLine(broker: LocalBroker): string {
  return `${startLine(broker)} --set serverPort=${broker.port} --set kafkaPort=${broker.kafkaPort} --set dashboardHttpPort=${broker.httpPort}`;
}

/** Returns how to run this command in another terminal. Under npm, `metaq` is on the PATH of this process only. */
function commandName(): string {
  const script = process.argv[1] as string;
  if (basename(script) !== 'metaq') return `node ${shellPath(script)}`;
  return process.env.npm_execpath ? 'npx metaq' : 'metaq';
}

function shellPath(path: string): string {
  const fromHere = relative('', path);
  const shown = fromHere.startsWith('..') ? path : fromHere;
  return /^[\w./\\:-]+$/.test(shown) ? shown : `'${shown.replaceAll("'", "'\\''")}'`;
}
