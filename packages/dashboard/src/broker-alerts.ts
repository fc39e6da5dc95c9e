/** Turns a broker's state and statistics into the alerts that the page shows. */
import type { BrokerView, Overview } from '@metaq/server/dashboard';
import type { BadgeProps } from './components/status.tsx';
import { bytes, count, counted, duration } from './format.ts';

export type Alert = BadgeProps & { evidence: string };

const LOW_SPACE = 0.1;
const MANY_CONNECTIONS = 0.9;
const LATE_MS = 10_000;

/** Clocks that differ by less than this raise no alert, since that changes no number on the page. */
const CLOCK_OFFSET_MS = 5000;

/** Returns the alerts of a broker, the most urgent first. */
export function alertsOf(broker: BrokerView): Alert[] {
  const { stats, up, state, clockOffsetMs } = broker;
  if (typeof stats === 'string') {
    if (state === 'drained') return [{ tone: 'info', label: 'Stopped', evidence: 'It has been drained.' }];
    return [{ tone: 'bad', label: up ? 'No answer' : 'Down', evidence: stats }];
  }
  const { disk, copies, replicas, connections, maxConnections, staging } = stats;
  const problem = broker.problem ?? stats.problem;
  const down = broker.replicas.filter(({ up }) => !up);
  const alerts: Alert[] = [];
  const fail = (label: string, evidence: string): number => alerts.push({ tone: 'bad', label, evidence });
  const warn = (label: string, evidence: string): number => alerts.push({ tone: 'warn', label, evidence });
  if (problem) fail(disk.state === 'working' ? 'Not writable' : `Disk ${disk.state}`, problem);
  if (disk.lostOffsets > 0)
    fail('Data lost', `Damage has taken ${counted(disk.lostOffsets, 'offset')} that no replica has.`);
  if (stats.hasZooKeeper === false) warn('No ZooKeeper', 'It serves on, and is reconnecting.');
  if (down.length > 0 && !problem) {
    const names = down.map(({ replicaId, host }) => `replica ${replicaId} on ${host}`).join(' and ');
    const upCount = counted(copiesUp(broker), 'copy', 'copies');
    warn('Replica down', `Reads and writes work, with ${upCount} up. Start ${names}.`);
  }
  if (copies < replicas - down.length)
    warn('Replica out of sync', `Its messages are on ${copies} of ${counted(replicas, 'replica')}.`);
  if (disk.damagedOffsets > 0)
    warn('Damage', `It waits for a replica to supply ${counted(disk.damagedOffsets, 'offset')}.`);
  if (disk.state === 'working' && disk.space && disk.space.freeBytes < LOW_SPACE * disk.space.sizeBytes)
    warn('Low on space', `${bytes(disk.space.freeBytes)} of ${bytes(disk.space.sizeBytes)} are free.`);
  if (connections > MANY_CONNECTIONS * maxConnections)
    warn('Many connections', `It has ${count(connections)}, and the limit is ${count(maxConnections)}.`);
  if (staging && staging.overdueMs > LATE_MS)
    warn('Delays run late', `A delayed message has been due for ${duration(staging.overdueMs)}.`);
  if (Math.abs(clockOffsetMs) > CLOCK_OFFSET_MS) {
    const offset = `${duration(Math.abs(clockOffsetMs))} ${clockOffsetMs > 0 ? 'ahead of' : 'behind'}`;
    warn('Clock differs', `Its clock is ${offset} that of the broker which serves this page.`);
  }
  return alerts;
}

/** Counts the replicas that are both running and in sync. */
export function copiesUp({ replicas, copiesInSync }: BrokerView): number {
  return replicas.length === 0 ? copiesInSync : replicas.filter(({ up, inSync }) => up && inSync).length;
}

/** Returns the surveyed brokers. Without a survey, it returns one broker built from the replica that serves the page. */
export function brokersOf({ brokers, self }: Overview): BrokerView[] {
  if (brokers.length > 0) return brokers;
  const { brokerId, copies, epoch, role, problem } = self;
  const up = role === 'leader';
  const writable = up ? problem === null : null;
  return [
    {
      ...{ brokerId, up, writable, problem, leader: null, copiesInSync: copies, epoch, replicas: [] },
      ...{ state: up ? 'serving' : 'unknown', stats: self, clockOffsetMs: 0, consumedRate: null },
    },
  ];
}
