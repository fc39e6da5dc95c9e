import type { Settings } from '../lab/settings.ts';
import { LOOPBACK, type Workspace } from '../lab/workspace.ts';
import { locate } from './programs.ts';
import type { Peer } from './system.ts';

/** librdkafka's in-memory cluster listens on loopback, and lasts while kcat waits for input. */
async function startStandIn(workspace: Workspace): Promise<string> {
  const args = ['-P', '-t', 'idle', '-b', `${LOOPBACK}:1`, '-X', 'test.mock.num.brokers=1'];
  const kcat = workspace.spawn(locate('kcat'), args);
  const address = (): string | undefined => /replaced with (127\.0\.0\.1:\d+)\s/.exec(kcat.output)?.[1];
  await kcat.ready(() => address() !== undefined);
  return address() as string;
}

/** Kafka's two Node clients, against the Kafka that the settings name or else against the stand-in. */
export function kafkaClients({ kafka, kafkaNode }: Settings): Peer[] {
  const server = kafka ? 'Kafka' : 'Kafka stand-in';
  const shared = {
    name: 'kafka',
    hasDisk: kafka !== undefined,
    sendTunings: [
      { window: 500, batch: 500 },
      { window: 2000, batch: 500 },
      { window: 8000, batch: 2000 },
    ],
  };
  return [
    {
      ...shared,
      label: `${server}, @platformatic/kafka`,
      start: async (workspace) => ({
        driver: 'platformatic',
        address: kafka ?? (await startStandIn(workspace)),
        node: kafkaNode,
      }),
    },
    {
      ...shared,
      label: `${server}, kafkajs`,
      start: async (workspace) => ({ driver: 'kafkajs', address: kafka ?? (await startStandIn(workspace)) }),
    },
  ];
}
