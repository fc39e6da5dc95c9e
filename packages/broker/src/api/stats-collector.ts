import { waitAtMost } from '@metaq/common/async';
import type { ReplicaStats, TopicStats } from '@metaq/common/protocol';
import type { LogStore } from '../log/log-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { DiskSpaceMeter } from '../stats/disk-space.ts';
import { RateSamples } from '../stats/rate-samples.ts';
import type { SocketServer } from '../transport/socket-server.ts';
import type { ApiOptions } from './options.ts';

const DISK_TIMEOUT_MS = 500;

export interface StatsSources extends ApiOptions {
  diskSpace: DiskSpaceMeter;
  store: LogStore;
  server: SocketServer;
}

/** Reports a replica's health and statistics. It reads them only when asked, and itself keeps only the recent rates. */
export class StatsCollector {
  readonly #sources: StatsSources;
  readonly #rates: RateSamples;

  constructor(sources: StatsSources) {
    const { counters, topics, clock, replication } = sources;
    this.#sources = sources;
    this.#rates = new RateSamples(counters, clock, () => replication.status.role === 'leader');
    topics.on('discarded', ({ storedId }) => counters.forget(storedId));
  }

  /** Returns undefined if the replica is in sync. A full disk leaves it ready, since consumers must still read from it. */
  whyNotReady(): string | undefined {
    const { store, replication } = this.#sources;
    const { status } = replication;
    if (store.problem?.code === 'STORAGE_FAILED') return store.problem.message;
    if (status.role === 'waiting') return status.reason;
    return status.role === 'leader' || status.isInSync ? undefined : 'It is catching up.';
  }

  async collect(): Promise<ReplicaStats> {
    const { settings, clock, counters, diskSpace, registry, store, replication, staging, server } =
      this.#sources;
    const space = (await waitAtMost(DISK_TIMEOUT_MS, diskSpace.measure(), { ref: false })) ?? null;
    const { append, sync, acknowledge, refusals } = counters;
    const { status, setSnapshot, problem } = replication;
    const { epoch = 0, members = {}, inSync = [] } = setSnapshot?.view.set ?? {};
    const logs = store.isOpen ? store.current.logs : [];
    return {
      brokerId: settings.brokerId,
      replicaId: settings.replicaId,
      role: status.role,
      problem: problem?.message ?? null,
      epoch,
      isInSync: status.role === 'leader' || (status.role === 'follower' && status.isInSync),
      replicas: Math.max(settings.replicas ?? 1, Object.keys(members).length),
      copies: inSync.length,
      hasZooKeeper: registry.isLocal ? null : registry.connected,
      ...server.usage,
      kafka: structuredClone(counters.kafka),
      disk: {
        state: !store.problem ? 'working' : store.problem.code === 'DISK_FULL' ? 'full' : 'failed',
        space,
        ...damageOf(logs),
      },
      staging: staging.backlog,
      refusals: { ...refusals },
      latencies: { append: append.read(), sync: sync.read(), acknowledge: acknowledge.read() },
      topics: this.#topicsOf(logs),
      pulses: [...this.#rates.recent],
      nowMs: clock.nowMs(),
    };
  }

  stop(): void {
    this.#rates.stop();
  }

  /** The topics are listed in the order in which they were created. */
  #topicsOf(logs: readonly PartitionLog[]): TopicStats[] {
    const { topics, counters } = this.#sources;
    const byId = new Map<number, TopicStats>();
    for (const { name: topic, storedId, partitions } of topics.catalog)
      byId.set(storedId, { topic, partitions, storedMessages: 0, storedBytes: 0, ...counters.of(storedId) });
    for (const log of logs) {
      const topic = byId.get(log.spec.topicId);
      if (!topic) continue;
      topic.storedMessages += log.countMessages(0, log.durableEnd);
      topic.storedBytes += log.sizeBytes;
    }
    return [...byId.values()];
  }
}

function damageOf(
  logs: readonly PartitionLog[],
): Pick<ReplicaStats['disk'], 'damagedOffsets' | 'lostOffsets'> {
  const damage = { damagedOffsets: 0, lostOffsets: 0 };
  for (const { fromOffset, toOffset, isLost } of logs.flatMap(({ holes }) => holes))
    damage[isLost ? 'lostOffsets' : 'damagedOffsets'] += toOffset - fromOffset;
  return damage;
}
