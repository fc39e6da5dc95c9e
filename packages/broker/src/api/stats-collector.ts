import { setTimeout as sleep } from 'node:timers/promises';
import type { ReplicaStats, TopicStats } from '@metaq/common/protocol';
import type { LogStore } from '../log/log-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import { DiskSpace } from '../stats/disk-space.ts';
import { Pulses } from '../stats/rate-samples.ts';
import type { Listener } from '../transport/socket-server.ts';
import type { Service } from './service.ts';

const DISK_PATIENCE_MS = 500;

/** Reads a broker's state when somebody asks for it, so that nothing but the counters costs anything until then. */
export class Examination {
  readonly #listener: Listener;
  readonly #store: LogStore;
  readonly #space: DiskSpace;
  readonly #pulses: Pulses;

  constructor(listener: Listener, store: LogStore, folder: string) {
    this.#listener = listener;
    this.#store = store;
    this.#space = new DiskSpace(folder);
    const { counters, topics, clock } = listener.service;
    this.#pulses = new Pulses(counters, clock, () => listener.service.replication.status.role === 'leader');
    topics.on('discarded', ({ storedId }) => counters.byTopic.delete(storedId));
  }

  async vitals(): Promise<ReplicaStats> {
    const space = await Promise.race([this.#space.measure(), sleep(DISK_PATIENCE_MS, null, { ref: false })]);
    const { service, connectionCount, maxConnections } = this.#listener;
    const { settings, registry, staging, counters } = service;
    const { append, sync, acknowledge, refusals } = counters;
    const { isOpen, problem } = this.#store;
    const logs = isOpen ? this.#store.current.logs : [];
    return {
      brokerId: settings.brokerId,
      replicaId: settings.replicaId,
      ...standingOf(service),
      hasZooKeeper: registry.isLocal ? null : registry.connected,
      connections: connectionCount,
      maxConnections,
      disk: {
        state: !problem ? 'working' : problem.code === 'DISK_FULL' ? 'full' : 'failed',
        space,
        ...damageOf(logs),
      },
      staging: staging.backlog,
      refusals: { ...refusals },
      latencies: { append: append.read(), sync: sync.read(), acknowledge: acknowledge.read() },
      topics: topicsOf(service, logs),
      pulses: [...this.#pulses.recent],
      nowMs: service.clock.nowMs(),
    };
  }

  stop(): void {
    this.#pulses.stop();
  }
}

function standingOf({
  replication: { status, setSnapshot, problem },
  settings,
}: Service): Pick<ReplicaStats, 'role' | 'problem' | 'epoch' | 'isInSync' | 'replicas' | 'copies'> {
  const { epoch = 0, members = {}, inSync = [] } = setSnapshot?.view.set ?? {};
  return {
    role: status.role,
    problem: problem?.message ?? null,
    epoch,
    isInSync: status.role === 'leader' || (status.role === 'follower' && status.isInSync),
    replicas: Math.max(settings.replicas ?? 1, Object.keys(members).length),
    copies: inSync.length,
  };
}

function damageOf(
  logs: readonly PartitionLog[],
): Pick<ReplicaStats['disk'], 'damagedOffsets' | 'lostOffsets'> {
  const damage = { damagedOffsets: 0, lostOffsets: 0 };
  for (const { holes } of logs) {
    for (const { fromOffset, toOffset, isLost } of holes)
      damage[isLost ? 'lostOffsets' : 'damagedOffsets'] += toOffset - fromOffset;
  }
  return damage;
}

/** The oldest first. */
function topicsOf({ topics, counters }: Service, logs: readonly PartitionLog[]): TopicStats[] {
  const byId = new Map<number, TopicStats>();
  for (const { name, storedId, partitions } of topics.catalog) {
    const { messagesIn, bytesIn, messagesOut, bytesOut } = counters.of(storedId);
    const topic = {
      topic: name,
      partitions,
      storedMessages: 0,
      storedBytes: 0,
      messagesIn,
      bytesIn,
      messagesOut,
      bytesOut,
    };
    byId.set(storedId, topic);
  }
  for (const log of logs) {
    const topic = byId.get(log.spec.topicId);
    if (!topic) continue;
    topic.storedMessages += log.countMessages(0, log.durableEnd);
    topic.storedBytes += log.sizeBytes;
  }
  return [...byId.values()];
}
