import type { DriverName } from '../client/driver.ts';
import type { Settings } from '../lab/settings.ts';
import type { Workspace } from '../lab/workspace.ts';
import type { Tuning } from '../load.ts';

export interface Server {
  driver: DriverName;
  address: string;
  /** The Node that its client needs, if not this one. */
  node?: string;
  /** The topic that trials share. Absent: each gets a new one. */
  sharedTopic?: string;
  /** Creates a topic unless it exists. Absent: the driver does that. */
  ensureTopic?(topic: string): Promise<void>;
}

/** A server that Kafka's clients can use, and whose processes can be watched. */
export interface KafkaProtocolServer extends Server {
  /** The `host:port` of each broker, with commas between. */
  bootstrap: string;
  replicas: number;
  /** The settings that each of its topics gets. */
  topicSettings: Record<string, string>;
  brokerPids: number[];
  /** The brokers, and the ZooKeeper that they need, if any. */
  pids: number[];
}

export const SYSTEM_NAMES = ['metaq', 'ceiling', 'rabbitmq', 'kafka', 'redis', 'nats'];

export interface System<S extends Server = Server> {
  /** One of `SYSTEM_NAMES`. */
  name: string;
  label: string;
  /** Throws `Unavailable` if this machine cannot run it. */
  start(workspace: Workspace, settings: Settings): Promise<S>;
  /** Windows and batch sizes worth trying, for small messages. */
  sendTunings: Tuning[];
  /** How to write a backlog for reading. Absent: the second of `sendTunings`. */
  fillTuning?: Tuning;
  /** Numbers of messages worth asking for at a time. Absent: its client has no such setting. */
  readBatches?: number[];
}

/** Below the 1 MiB that RabbitMQ and Kafka allow a batch by default. */
const MAX_BATCH_BYTES = 900_000;
const MAX_WINDOW_BYTES = 64 * 1024 * 1024;

/** The tunings, shrunk to fit messages of this size. */
export function tuningsFor(tunings: Tuning[], size: number): Tuning[] {
  const fitted = tunings.map(({ window, batch }) => {
    const fittedBatch = Math.min(batch, Math.floor(MAX_BATCH_BYTES / size));
    const calls = Math.min(window / batch, Math.floor(MAX_WINDOW_BYTES / size / fittedBatch));
    return { window: calls * fittedBatch, batch: fittedBatch };
  });
  return [...new Map(fitted.map((tuning) => [JSON.stringify(tuning), tuning])).values()];
}
