/** What is wrong with brokers, in words. */
import type { BrokerView, Overview } from '@metaq/server/dashboard';
import { bytes, count, counted, duration } from './format.ts';
import type { Tone } from './parts/status.tsx';

export interface Concern {
  tone: Tone;
  label: string;
  evidence: string;
}

const LOW_SPACE = 0.1;
const MANY_CONNECTIONS = 0.9;
const LATE_MS = 10_000;

/** The most pressing first. */
export function concernsOf({ vitals, up }: BrokerView): Concern[] {
  if (typeof vitals === 'string')
    return [{ tone: 'bad', label: up ? 'No answer' : 'Down', evidence: vitals }];
  const { problem, disk, copies, replicas, connections, maxConnections, staging } = vitals;
  const concerns: Concern[] = [];
  const add = (tone: Tone, label: string, evidence: string): void =>
    void concerns.push({ tone, label, evidence });
  if (problem) add('bad', disk.state === 'working' ? 'Not writable' : `Disk ${disk.state}`, problem);
  if (disk.lostOffsets > 0)
    add('bad', 'Data lost', `Damage has taken ${counted(disk.lostOffsets, 'offset')} that no replica has.`);
  if (vitals.hasZooKeeper === false) add('warn', 'No ZooKeeper', 'It serves on, and is reconnecting.');
  if (copies < replicas)
    add('warn', 'Replica out of sync', `Its messages are on ${copies} of ${counted(replicas, 'replica')}.`);
  if (disk.damagedOffsets > 0)
    add('warn', 'Damage', `It waits for a replica to supply ${counted(disk.damagedOffsets, 'offset')}.`);
  if (disk.state === 'working' && disk.space && disk.space.freeBytes < LOW_SPACE * disk.space.sizeBytes)
    add('warn', 'Low on space', `${bytes(disk.space.freeBytes)} of ${bytes(disk.space.sizeBytes)} are free.`);
  if (connections > MANY_CONNECTIONS * maxConnections)
    add(
      'warn',
      'Many connections',
      `It has ${count(connections)}, and the limit is ${count(maxConnections)}.`,
    );
  if (staging && staging.overdueMs > LATE_MS)
    add('warn', 'Delays run late', `A delayed message has been due for ${duration(staging.overdueMs)}.`);
  return concerns;
}

/** Without a survey of the cluster, the replica that answers stands for its broker. */
export function brokersOf({ brokers, self }: Overview): BrokerView[] {
  if (brokers.length > 0) return brokers;
  const { brokerId, copies, epoch } = self;
  const up = self.role === 'leader';
  return [
    {
      brokerId,
      up,
      writable: null,
      problem: null,
      leader: null,
      copiesInSync: copies,
      epoch,
      state: 'serving',
      replicas: [],
      vitals: self,
    },
  ];
}
