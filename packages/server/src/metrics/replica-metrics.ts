import type { Principal } from '@metaq/broker';
import type { ReplicaStats, TopicStats } from '@metaq/common/protocol';
import packageJson from '../../../../package.json' with { type: 'json' };
import { counter, gauge, histogram, type MetricFamily, type Sample } from './metric-family.ts';

export const MAX_LABELLED_TOPICS = 2000;

/** These error codes are reported from the start, since Prometheus sees no increase in a counter's first sample. */
const COMMON_REFUSALS = { DISK_FULL: 0, NOT_ENOUGH_REPLICAS: 0, NOT_LEADER: 0, STORAGE_FAILED: 0 };

export function replicaMetrics(stats: ReplicaStats, caller: Principal): MetricFamily[] {
  return [
    ...trafficMetrics(stats, caller),
    ...kafkaMetrics(stats),
    ...replicationMetrics(stats),
    ...diskMetrics(stats),
    ...stagingMetrics(stats),
    ...processMetrics(),
  ];
}

function trafficMetrics(stats: ReplicaStats, caller: Principal): MetricFamily[] {
  const { topics, latencies, refusals } = stats;
  const named = new Set(
    topics.filter(({ topic }) => caller.maySubscribe(topic)).slice(0, MAX_LABELLED_TOPICS),
  );
  const others = topics.filter((topic) => !named.has(topic));
  const byTopic = (field: Exclude<keyof TopicStats, 'topic'>): Sample[] => [
    ...Array.from(named, (each) => ({ labels: { topic: each.topic }, value: each[field] })),
    ...(others.length > 0 ? [{ value: others.reduce((sum, each) => sum + each[field], 0) }] : []),
  ];
  const byCode = Object.entries({ ...COMMON_REFUSALS, ...refusals }).map(([code, value]) => ({
    labels: { code },
    value,
  }));
  return [
    counter('metaq_received_messages_total', 'Messages taken from producers.', byTopic('messagesIn')),
    counter('metaq_received_bytes_total', 'Bytes of batches taken from producers.', byTopic('bytesIn')),
    counter('metaq_served_messages_total', 'Messages fetched by consumers.', byTopic('messagesOut')),
    counter('metaq_served_bytes_total', 'Bytes of batches fetched by consumers.', byTopic('bytesOut')),
    gauge('metaq_stored_bytes', "Bytes in this replica's logs.", byTopic('storedBytes')),
    histogram('metaq_append_seconds', "Checking and appending a request's batches.", latencies.append),
    histogram('metaq_sync_seconds', 'Writing and syncing a round of batches.', latencies.sync),
    histogram('metaq_acknowledge_seconds', 'From an append until its commit.', latencies.acknowledge),
    counter('metaq_refusals_total', 'Refused requests, batches and connections.', byCode),
    gauge('metaq_connections', 'Connections of clients and replicas.', stats.connections),
    gauge('metaq_max_connections', 'The limit on connections.', stats.maxConnections),
  ];
}

function kafkaMetrics({ kafka }: ReplicaStats): MetricFamily[] {
  const byApi = Object.entries(kafka?.requests ?? {}).map(([api, value]) => ({ labels: { api }, value }));
  return [
    gauge('metaq_kafka_connections', 'Connections of Kafka clients.', kafka?.connections ?? 0),
    counter('metaq_kafka_requests_total', 'Requests of Kafka clients.', byApi),
  ];
}

function replicationMetrics(stats: ReplicaStats): MetricFamily[] {
  const { brokerId, replicaId, role, problem } = stats;
  const labels = { broker: `${brokerId}`, replica: `${replicaId}`, version: packageJson.version };
  const roles = ['leader', 'follower', 'waiting'].map((each) => ({
    labels: { role: each },
    value: Number(each === role),
  }));
  return [
    gauge('metaq_info', 'Which replica this is.', [{ labels, value: 1 }]),
    gauge('metaq_role', '1 for the role that it has.', roles),
    gauge('metaq_writable', '1 if it leads and takes messages.', role === 'leader' && problem === null),
    gauge('metaq_epoch', 'It rises with each change of leader.', stats.epoch),
    gauge('metaq_in_sync', '1 if this replica holds every acknowledged message.', stats.isInSync),
    gauge('metaq_replicas', 'How many replicas its broker has, or should have.', stats.replicas),
    gauge('metaq_copies', 'How many of them are in sync. At 1, one disk holds the only copy.', stats.copies),
    gauge('metaq_zookeeper_connected', '1 while it is connected to ZooKeeper.', stats.hasZooKeeper),
  ];
}

function diskMetrics({ disk }: ReplicaStats): MetricFamily[] {
  return [
    gauge('metaq_disk_size_bytes', 'The size of the file system of the data folder.', disk.space?.sizeBytes),
    gauge('metaq_disk_free_bytes', 'The space left there.', disk.space?.freeBytes),
    gauge('metaq_disk_full', '1 while writes wait for space.', disk.state === 'full'),
    gauge('metaq_disk_failed', '1 while it recovers from a disk error.', disk.state === 'failed'),
    gauge('metaq_damaged_offsets', 'Damaged offsets that a replica may yet supply.', disk.damagedOffsets),
    gauge('metaq_lost_offsets', 'Damaged offsets that no replica has.', disk.lostOffsets),
  ];
}

function stagingMetrics({ staging }: ReplicaStats): MetricFamily[] {
  const overdueSeconds = staging && staging.overdueMs / 1000;
  return [
    gauge('metaq_staged_transactions', 'Transactions with batches staged here.', staging?.transactions),
    gauge('metaq_delayed_messages', 'Messages that wait for their time.', staging?.delayedMessages),
    gauge('metaq_delayed_overdue_seconds', 'How long the first of them has been due.', overdueSeconds),
  ];
}

/** The default metrics of prom-client are not used: they start timers that cannot be stopped in an embedding process. */
function processMetrics(): MetricFamily[] {
  const { user, system } = process.cpuUsage();
  const busyMs = performance.eventLoopUtilization().active;
  return [
    counter('process_cpu_seconds_total', 'User and system CPU time.', (user + system) / 1e6),
    gauge('process_resident_memory_bytes', 'Resident memory.', process.memoryUsage.rss()),
    gauge('process_start_time_seconds', 'When the process started.', performance.timeOrigin / 1000),
    counter('metaq_event_loop_busy_seconds_total', 'At a rate of 1, the broker is saturated.', busyMs / 1000),
  ];
}
