import type { BrokerInfo } from '@metaq/admin';
import { type AdminOptions, report } from './report.ts';
import { table } from './table.ts';

export async function list(options: AdminOptions): Promise<void> {
  await report(options, (admin) => admin.brokers(), showBrokers);
}

function showBrokers(brokers: BrokerInfo[]): string {
  if (brokers.length === 0) return 'No broker has joined this cluster.';
  const rows = brokers.flatMap((broker) => broker.replicas.map((replica) => ({ broker, ...replica })));
  return table(rows, {
    BROKER: ({ broker }) => broker.brokerId,
    REPLICA: ({ replicaId }) => replicaId,
    ADDRESS: ({ host, port }) => `${host}:${port}`,
    HTTP: ({ httpPort }) => httpPort,
    ROLE: ({ broker, leads }) => (leads ? 'leader' : broker.up ? 'follower' : 'down'),
    'IN SYNC': ({ inSync }) => (inSync ? 'yes' : 'no'),
    COPIES: ({ broker }) => `${broker.copiesInSync} of ${broker.replicas.length}`,
  });
}
