import type { BrokerInfo, DrainStatus } from '@metaq/admin';
import { formatServer } from '@metaq/common/zookeeper';
import { tell } from '../terminal.ts';
import { showLeaving } from './broker-changes.ts';
import { type AdminOptions, report } from './report.ts';
import { page, problemsOf, table } from './table.ts';

export async function list(options: AdminOptions): Promise<void> {
  await report(options, (admin) => admin.brokers(), showBrokers);
}

export async function drain(
  brokerId: number,
  options: AdminOptions & { cancel?: boolean; wait: boolean; acceptDataLoss?: boolean },
): Promise<void> {
  let hasBegun = false;
  const onProgress = ({ waitingFor }: DrainStatus): void => {
    if (!hasBegun) tell(`Draining broker ${brokerId}.`);
    hasBegun = true;
    for (const line of waitingFor) tell(`  ${line}`);
  };
  await report(
    options,
    (admin) =>
      options.cancel
        ? admin.cancelDrain(brokerId)
        : admin.drainBroker(brokerId, {
            wait: options.wait,
            acceptDataLoss: options.acceptDataLoss,
            onProgress,
          }),
    ({ state, leaving }) =>
      page(
        showLeaving(leaving),
        `Broker ${brokerId} is ${state}${state === 'drained' ? ', and can be stopped' : ''}.`,
      ),
  );
}

function showBrokers(brokers: BrokerInfo[]): string {
  if (brokers.length === 0) return 'No broker has joined this cluster.';
  const rows = brokers.flatMap((broker) => broker.replicas.map((replica) => ({ broker, ...replica })));
  const yesOrNo = (flag: boolean | null): string | null => (flag === null ? null : flag ? 'yes' : 'no');
  return page(
    table(rows, {
      BROKER: ({ broker }) => broker.brokerId,
      REPLICA: ({ replicaId }) => replicaId,
      ADDRESS: formatServer,
      HTTP: ({ httpPort }) => httpPort,
      ROLE: ({ broker, up, leads }) => (!up ? 'down' : leads ? 'leader' : broker.up ? 'follower' : 'waiting'),
      'IN SYNC': ({ inSync }) => yesOrNo(inSync),
      'COPIES UP': ({ broker: { replicas } }) =>
        `${replicas.filter(({ up, inSync }) => up && inSync).length} of ${replicas.length}`,
      READS: ({ broker }) => yesOrNo(broker.up),
      WRITES: ({ broker }) => yesOrNo(broker.writable),
      STATE: ({ broker }) => broker.state,
    }),
    problemsOf([...brokers, ...rows]),
  );
}
