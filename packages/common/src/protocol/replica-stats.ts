/** Defines the statistics that a replica reports about itself, for metrics and the dashboard. */
import type { ErrorCode } from './errors.ts';

/** Counts a replica's traffic since its process started, while it was leader. Bytes are those of batches on the wire. */
export interface Traffic {
  messagesIn: number;
  bytesIn: number;
  messagesOut: number;
  bytesOut: number;
}

export interface TopicStats extends Traffic {
  topic: string;
  partitions: number;
  storedMessages: number;
  storedBytes: number;
}

/** These are the upper bounds of a latency histogram's buckets. One more bucket takes the rest. */
export const LATENCY_BOUNDS_MS: readonly number[] = [
  0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000,
];

export interface LatencyHistogram {
  /** The counts are for each bucket, and are not cumulative. */
  counts: number[];
  sumMs: number;
}

export const TRAFFIC_SAMPLE_MS = 2000;

/** Covers the `TRAFFIC_SAMPLE_MS` before `atMs`, which is a multiple of that interval. Traffic is given per second. */
export interface TrafficSample extends Traffic {
  atMs: number;
  /** A latency is `null` if nothing was acknowledged, or synced, in the interval. */
  acknowledgeP50Ms: number | null;
  acknowledgeP99Ms: number | null;
  syncP99Ms: number | null;
}

/** A replica gives this status to any client, in its reply to `hello`. */
export interface ReplicaStatus {
  role: ReplicaStats['role'];
  /** Says why the replica accepts no messages although it leads, or why it neither leads nor follows. */
  problem: ReplicaProblem | null;
  /** Lists the ids of the other replicas that this one has just heard from. */
  peersUp: number[];
}

export interface ReplicaProblem {
  code: ErrorCode;
  message: string;
}

export interface ReplicaStats {
  brokerId: number;
  replicaId: number;
  role: 'leader' | 'follower' | 'waiting';
  /** Says why the replica accepts no messages although it should, or why it does not follow. */
  problem: string | null;
  epoch: number;
  isInSync: boolean;
  /** `replicas` counts the members of the replica set, and `copies` those that hold every acknowledged message. */
  replicas: number;
  copies: number;
  /** This is `null` for a broker that runs without ZooKeeper. */
  hasZooKeeper: boolean | null;
  connections: number;
  maxConnections: number;
  /** `connections` includes these. The requests are counted by the name of their API. Version 0.1.0 leaves this out. */
  kafka?: { connections: number; requests: Record<string, number> };
  disk: {
    state: 'working' | 'full' | 'failed';
    /** Describes the file system of the data folder, and is `null` if that does not answer. */
    space: { sizeBytes: number; freeBytes: number } | null;
    /** `damagedOffsets` may still be repaired from another replica, and `lostOffsets` are intact on none. */
    damagedOffsets: number;
    lostOffsets: number;
  };
  /** Only a leader that has loaded its staged messages knows these counts. */
  staging: { transactions: number; delayedMessages: number; overdueMs: number } | null;
  refusals: Partial<Record<ErrorCode, number>>;
  latencies: Record<'append' | 'sync' | 'acknowledge', LatencyHistogram>;
  topics: TopicStats[];
  /** Holds the traffic samples of the last ten minutes in which the replica led, the oldest first. */
  pulses: TrafficSample[];
  /** This is the time by the replica's own clock, which also dates its samples. Version 0.1.0 leaves it out. */
  nowMs?: number;
}
