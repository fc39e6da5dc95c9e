import { readFileSync, writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { startZooKeeper } from '../../../packages/testing/src/zookeeper/index.ts';
import type { Usage } from '../client/driver.ts';
import type { Child } from '../lab/child.ts';
import { BUILT, CHECKOUT, profileFlags } from '../lab/settings.ts';
import { LOOPBACK } from '../lab/workspace.ts';
import type { Tuning } from '../load.ts';
import type { KafkaProtocolServer, Server, System } from './system.ts';

export interface MetaqServer extends Server {
  /** Where the broker keeps its data. */
  folder: string;
  /** `host:port` of the broker itself. */
  clientAddress: string;
  access: Usage['access'];
  httpUrl: string;
  pid(): number;
  kill(): Promise<void>;
  /** Resolves once the broker says that it is ready. */
  restart(): Promise<void>;
}

export interface MetaqOptions {
  label?: string;
  partitions?: number;
  slowSyncs?: boolean;
  /** With TLS, and one user that is no admin. */
  secure?: boolean;
}

export const PARTITIONS = 4;

export const SEND_TUNINGS: Tuning[] = [6000, 10_000, 20_000].map((window) => ({ window, batch: 1 }));
export const BATCH_TUNINGS: Tuning[] = [
  { window: 8000, batch: 500 },
  { window: 16_000, batch: 2000 },
  { window: 32_000, batch: 2000 },
  { window: 64_000, batch: 2000 },
];

/** The script behind the `metaq` command. */
export function metaqScript(): string {
  return join(CHECKOUT, JSON.parse(readFileSync(join(CHECKOUT, 'package.json'), 'utf8')).bin.metaq);
}

/** One broker process with default settings, on a ZooKeeper of its own. */
export function metaq({
  label = 'metaq',
  partitions = PARTITIONS,
  slowSyncs,
  secure,
}: MetaqOptions = {}): System<MetaqServer> {
  return {
    name: 'metaq',
    label,
    sendTunings: SEND_TUNINGS,

    async start(workspace, settings) {
      const { startCluster } = await import('metaq/testing');
      const cluster = await startCluster({ brokers: 0, dataPath: workspace.folder('zookeeper') });
      workspace.defer(() => cluster.close());

      const folder = workspace.folder('metaq');
      const port = await workspace.port();
      const httpPort = await workspace.port();
      const { lines = [], access } = secure ? await secured(folder) : {};
      const config = [
        '[system]',
        'brokerId=0',
        `numPartitions=${partitions}`,
        `serverPort=${port}`,
        `dashboardHttpPort=${httpPort}`,
        '[zookeeper]',
        `zk.zkConnect=${cluster.zookeeper}`,
        '[topic=*]',
        ...lines,
      ];
      writeFileSync(join(folder, 'server.ini'), config.join('\n'));

      const preload = slowSyncs ? ['--import', pathToFileURL(join(BUILT, 'slow-syncs.js')).href] : [];
      const isReady = (): Promise<boolean> =>
        access
          ? isReadyOverTls(httpPort, access.tls.ca)
          : fetch(`http://${LOOPBACK}:${httpPort}/readyz`).then(
              ({ ok }) => ok,
              () => false,
            );
      let broker: Child;
      const restart = async (): Promise<void> => {
        const flags = [...preload, ...profileFlags(settings, `broker-${label}`)];
        broker = workspace.spawn(process.execPath, [...flags, metaqScript(), 'broker', '-c', 'server.ini'], {
          cwd: folder,
        });
        // Only a process that ends by itself writes its profile.
        if (settings.profiles) workspace.defer(() => broker.stop());
        await broker.ready(isReady);
      };
      await restart();

      return {
        driver: 'metaq',
        address: cluster.zookeeper,
        // A topic for each trial would leave the later ones a broker with many times the partitions.
        sharedTopic: 'bench',
        folder,
        access,
        clientAddress: `${LOOPBACK}:${port}`,
        httpUrl: `${access?.tls ? 'https' : 'http'}://${LOOPBACK}:${httpPort}`,
        pid: () => broker.process.pid as number,
        kill: () => broker.stop('SIGKILL'),
        restart,
      };
    },
  };
}

/** One broker with this many replicas and Kafka's port open, on a ZooKeeper of its own. */
export function metaqCluster(replicas: number): System<KafkaProtocolServer> {
  return {
    name: 'metaq',
    label: 'metaq',
    sendTunings: SEND_TUNINGS,

    async start(workspace) {
      const { startCluster } = await import('metaq/testing');
      const zookeeper = await startZooKeeper({ dataPath: workspace.folder('zookeeper') });
      workspace.defer(() => zookeeper.close());
      const cluster = await startCluster({
        replicas,
        // On a shared ZooKeeper, the cluster must choose a root path of its own.
        zookeeper: zookeeper.source === 'shared' ? undefined : zookeeper.address,
        dataPath: workspace.folder('metaq'),
        // No trial may go on with fewer copies than the peers keep.
        settings: { system: { numPartitions: PARTITIONS, minInSync: replicas } },
      });
      workspace.defer(() => cluster.close());
      const brokerPids = cluster.brokers.map(({ pid }) => pid as number);
      return {
        driver: 'metaq',
        address: cluster.zookeeper,
        sharedTopic: 'bench',
        bootstrap: cluster.brokers.map(({ kafkaPort }) => `${LOOPBACK}:${kafkaPort}`).join(),
        replicas,
        topicSettings: {},
        brokerPids,
        pids: brokerPids.concat(zookeeper.pid ?? []),
      };
    },
  };
}

async function secured(folder: string): Promise<{ lines?: string[]; access?: Usage['access'] }> {
  const [{ makeCertificate }, { hashPassword }] = await Promise.all([
    import('metaq/testing'),
    import('metaq/broker'),
  ]);
  const { certFile, keyFile } = await makeCertificate(folder);
  const auth = { user: 'bench', password: crypto.randomUUID() };
  const user = [
    `passwordHash=${await hashPassword(auth.password)}`,
    'publish=bench*',
    'subscribe=bench*',
    'groups=bench*',
  ];
  return {
    lines: ['[tls]', `certFile=${certFile}`, `keyFile=${keyFile}`, '[user=bench]', ...user],
    access: { auth, tls: { ca: readFileSync(certFile, 'utf8') } },
  };
}

function isReadyOverTls(port: number, ca: string): Promise<boolean> {
  return new Promise((resolve) => {
    get({ host: LOOPBACK, port, path: '/readyz', ca }, (reply) =>
      resolve(reply.resume().statusCode === 200),
    ).on('error', () => resolve(false));
  });
}
