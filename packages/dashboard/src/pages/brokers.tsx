import type { ReplicaInfo } from '@metaq/admin';
import type { BrokerView, Overview, StatsView } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { alertsOf, brokersOf, copiesUp } from '../broker-alerts.ts';
import { Card, type Fact, Facts, Heading } from '../components/layout.tsx';
import { Badge, Meter, Notice } from '../components/status.tsx';
import { type Column, Table } from '../components/table.tsx';
import { bytes, count, counted, duration, rate } from '../format.ts';

const REPLICA_COLUMNS: Column<ReplicaInfo>[] = [
  { title: 'Replica', cell: ({ replicaId }) => replicaId },
  {
    title: 'Address',
    cell: ({ host, port }) => <code>{`${host.includes(':') ? `[${host}]` : host}:${port}`}</code>,
  },
  { title: 'HTTP port', cell: ({ httpPort }) => <code>{httpPort}</code>, class: 'extra' },
  { title: 'Runs', cell: ({ up }) => <Badge tone={up ? 'good' : 'bad'} label={up ? 'Up' : 'Down'} /> },
  { title: 'Standing', cell: replicaStateOf },
];

function replicaStateOf({ up, leads, inSync, problem }: ReplicaInfo): VNode {
  if (!up) return <small>{inSync ? 'Its disk has every message' : 'Its disk is behind'}</small>;
  if (leads) return <Badge tone="info" label="Leader" />;
  if (problem) return <Badge tone="warn" label="Waiting" />;
  return <Badge tone={inSync ? 'good' : 'warn'} label={inSync ? 'In sync' : 'Out of sync'} />;
}

export function BrokersPage({ overview }: { overview: Overview }): VNode {
  return (
    <>
      <Heading title="Brokers">Each holds its own partitions, on one replica or several.</Heading>
      <div class="columns">
        {brokersOf(overview).map((broker) => (
          <BrokerCard key={broker.brokerId} broker={broker} />
        ))}
      </div>
    </>
  );
}

function BrokerCard({ broker }: { broker: BrokerView }): VNode {
  const { brokerId, state, stats, replicas, up, writable } = broker;
  const alerts = alertsOf(broker);
  const badges = (
    <span class="row">
      {(state === 'draining' || state === 'drained') && <Badge tone="info" label={state} />}
      {state === 'unknown' && !up ? (
        <Badge tone="plain" label="Its leader is not known" />
      ) : (
        <>
          <Badge tone={up ? 'good' : 'bad'} label={up ? 'Reads work' : 'No reads'} />
          {writable !== null && state !== 'drained' && (
            <Badge tone={writable ? 'good' : 'bad'} label={writable ? 'Writes work' : 'No writes'} />
          )}
        </>
      )}
    </span>
  );
  return (
    <Card title={`Broker ${brokerId}`} aside={badges}>
      {alerts.map(({ tone, label, evidence }) => (
        <Notice key={label} tone={tone}>
          <strong>{label}.</strong> {evidence}
        </Notice>
      ))}
      {replicas
        .filter(({ up, leads, problem }) => up && !leads && problem)
        .map(({ replicaId, problem }) => (
          <Notice key={replicaId} tone="warn">
            <strong>Replica {replicaId}.</strong> {problem}
          </Notice>
        ))}
      {typeof stats !== 'string' && <Facts kind="facts" facts={factsOf(broker, stats)} />}
      {replicas.length > 0 && (
        <Table rows={replicas} keyOf={({ replicaId }) => `${replicaId}`} columns={REPLICA_COLUMNS} />
      )}
    </Card>
  );
}

function factsOf(broker: BrokerView, stats: StatsView): Fact[] {
  const { traffic, replicas, disk, staging } = stats;
  const copies = copiesUp(broker);
  const refusals = Object.entries(stats.refusals).sort(([, a], [, b]) => b - a);
  const used = disk.space && 1 - disk.space.freeBytes / disk.space.sizeBytes;
  return [
    ['Produced', rate(traffic?.messagesIn)],
    ['Consumed', rate(broker.consumedRate), `${rate(traffic?.messagesOut)} fetched`],
    ['Acknowledged in', duration(traffic?.acknowledgeP50Ms), `p99 ${duration(traffic?.acknowledgeP99Ms)}`],
    [
      broker.replicas.length > 0 ? 'Copies up' : 'Copies last known',
      `${copies} of ${replicas}`,
      stats.copies > 1 ? `epoch ${stats.epoch}` : 'this disk has the only one',
    ],
    ['Stored', bytes(stats.storedBytes)],
    [
      'Free space',
      bytes(disk.space?.freeBytes),
      used !== null && <Meter fraction={used} tone={disk.state === 'working' ? 'info' : 'bad'} />,
    ],
    ['Connections', count(stats.connections)],
    [
      'Delayed messages',
      count(staging?.delayedMessages),
      staging && `and ${counted(staging.transactions, 'transaction')}`,
    ],
    [
      'Refusals',
      count(refusals.reduce((sum, [, times]) => sum + times, 0)),
      refusals[0] && `most often ${refusals[0][0]}`,
    ],
  ];
}
