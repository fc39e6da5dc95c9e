import type { ReplicaInfo } from '@metaq/admin';
import type { BrokerView, Overview, VitalsView } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { brokersOf, concernsOf } from '../concerns.ts';
import { bytes, count, counted, duration, rate } from '../format.ts';
import { Card, type Fact, Facts, Heading } from '../parts/layout.tsx';
import { Badge, Meter, Notice } from '../parts/status.tsx';
import { type Column, Table } from '../parts/table.tsx';

const REPLICA_COLUMNS: Column<ReplicaInfo>[] = [
  { title: 'Replica', cell: ({ replicaId }) => replicaId },
  { title: 'Address', cell: ({ host, port }) => <code>{`${host}:${port}`}</code> },
  { title: 'HTTP port', cell: ({ httpPort }) => <code>{httpPort}</code>, class: 'extra' },
  {
    title: 'Standing',
    cell: ({ leads, inSync }) =>
      leads ? (
        <Badge tone="info" label="Leader" />
      ) : (
        <Badge tone={inSync ? 'good' : 'warn'} label={inSync ? 'In sync' : 'Out of sync'} />
      ),
  },
];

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
  const { brokerId, state, vitals, replicas } = broker;
  const concerns = concernsOf(broker);
  const badges = (
    <span class="row">
      {state !== 'serving' && <Badge tone="info" label={state} />}
      <Badge {...(concerns[0] ?? { tone: 'good', label: 'Up' })} />
    </span>
  );
  return (
    <Card title={`Broker ${brokerId}`} aside={badges}>
      {concerns.map(({ tone, label, evidence }) => (
        <Notice key={label} tone={tone}>
          {evidence}
        </Notice>
      ))}
      {typeof vitals !== 'string' && <Facts kind="facts" facts={factsOf(vitals)} />}
      {replicas.length > 0 && (
        <Table rows={replicas} keyOf={({ replicaId }) => `${replicaId}`} columns={REPLICA_COLUMNS} />
      )}
    </Card>
  );
}

function factsOf(vitals: VitalsView): Fact[] {
  const { pulse, copies, replicas, disk, staging } = vitals;
  const refusals = Object.entries(vitals.refusals).sort(([, a], [, b]) => b - a);
  const used = disk.space && 1 - disk.space.freeBytes / disk.space.sizeBytes;
  return [
    ['Produced', rate(pulse?.messagesIn)],
    ['Consumed', rate(pulse?.messagesOut)],
    ['Acknowledged in', duration(pulse?.acknowledgeP50Ms), `p99 ${duration(pulse?.acknowledgeP99Ms)}`],
    [
      'Copies',
      `${copies} of ${replicas}`,
      copies > 1 ? `epoch ${vitals.epoch}` : 'this disk has the only one',
    ],
    ['Stored', bytes(vitals.storedBytes)],
    [
      'Free space',
      bytes(disk.space?.freeBytes),
      used !== null && <Meter fraction={used} tone={disk.state === 'working' ? 'info' : 'bad'} />,
    ],
    ['Connections', count(vitals.connections)],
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
