import { startKafka } from '../../../test/support/apache-kafka.ts';
import { javaTools, KAFKA_JVM_FLAGS, needJava } from '../kafka-load/java-tools.ts';
import { ensureTopic } from '../kafka-load/topics.ts';
import { warmUp } from '../kafka-load/trials.ts';
import type { Settings } from '../lab/settings.ts';
import type { Workspace } from '../lab/workspace.ts';
import type { KafkaProtocolServer, System } from './system.ts';

/** Kafka's defaults do not sync. Syncing is a setting of each topic, so one warm cluster serves both modes. */
const MODES = {
  defaults: { label: 'Kafka', topicSettings: {} },
  synced: { label: 'Kafka, synced', topicSettings: { 'flush.messages': '1' } },
};

export type KafkaMode = keyof typeof MODES;

const SEND_TUNINGS = [
  { window: 500, batch: 500 },
  { window: 2000, batch: 500 },
  { window: 8000, batch: 2000 },
];

/** Starts Kafka with the JVM flags of its own start script. Every topic has a copy on every node. */
export async function startColdKafka(workspace: Workspace, replicas: number): Promise<KafkaProtocolServer> {
  needJava();
  const { bootstrap, pids, close } = await startKafka({
    nodes: replicas,
    parentFolder: workspace.folder('kafka'),
    jvmFlags: ['-Xms1G', '-Xmx1G', ...KAFKA_JVM_FLAGS],
    // A topic that appeared by itself would lack its mode's settings, and no trial may go on with fewer copies.
    settings: { 'auto.create.topics.enable': false, 'min.insync.replicas': replicas },
  });
  workspace.defer(close);
  return {
    driver: 'kafkajs',
    address: bootstrap,
    bootstrap,
    replicas,
    topicSettings: {},
    brokerPids: pids,
    pids,
  };
}

async function startWarmKafka(
  workspace: Workspace,
  settings: Settings,
  replicas: number,
): Promise<KafkaProtocolServer> {
  const server = await startColdKafka(workspace, replicas);
  await warmUp({ workspace, client: javaTools, server }, settings);
  return server;
}

export function kafka(mode: KafkaMode, replicas = 1): System<KafkaProtocolServer> {
  const { label, topicSettings } = MODES[mode];
  return {
    name: 'kafka',
    label,
    sendTunings: SEND_TUNINGS,
    async start(workspace, settings) {
      const cluster = workspace.shared(`kafka-${replicas}`, () =>
        startWarmKafka(workspace, settings, replicas),
      );
      return { ...(await cluster), topicSettings };
    },
  };
}

/** Kafka through each of its two Node clients. They use one partition, which gives Kafka the fewest files to sync. */
export function kafkaWithNodeClients(mode: KafkaMode): System[] {
  const system = kafka(mode);
  return (['platformatic', 'kafkajs'] as const).map((driver) => ({
    ...system,
    label: `${system.label}, ${driver === 'kafkajs' ? driver : '@platformatic/kafka'}`,
    async start(workspace, settings) {
      const server = await system.start(workspace, settings);
      const node = driver === 'platformatic' ? settings.kafkaNode : undefined;
      return { ...server, driver, node, ensureTopic: (topic) => ensureTopic(server, topic, 1) };
    },
  }));
}
