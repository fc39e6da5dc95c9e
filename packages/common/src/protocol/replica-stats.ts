/** What a replica says of itself, for metrics and the dashboard. */
import type { ErrorCode } from './errors.ts';

/** Counted since the process started, and only while it leads. Bytes are those of batches, as on the wire. */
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

/** The upper bounds of a histogram's buckets. One more takes the rest. */
export const LATENCY_BOUNDS_MS: readonly number[] = [
  0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000,
];

export interface LatencyHistogram {
  /** For each bucket, without those before it. */
  counts: number[];
  sumMs: number;
}

export const TRAFFIC_SAMPLE_MS = 2000;

/** The last `TRAFFIC_SAMPLE_MS` before `atMs`, which is a multiple of it. Traffic is per second. */
export interface TrafficSample extends Traffic {
  atMs: number;
  /** `null` if nothing was acknowledged, or synced. */
  acknowledgeP50Ms: number | null;
  acknowledgeP99Ms: number | null;
  syncP99Ms: number | null;
}

/** What a replica tells any client that greets it. */
export interface ReplicaStatus {
  role: ReplicaStats['role'];
  /** Why it takes no messages although it leads, or why it neither leads nor follows. */
  problem: ReplicaProblem | null;
  /** The ids of the other replicas that it has just heard from. */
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
  /** Why it takes no messages although it should, or does not follow. */
  problem: string | null;
  epoch: number;
  isInSync: boolean;
  /** The members of its set, and how many of them hold every acknowledged message. */
  replicas: number;
  copies: number;
  /** `null` for a broker that runs without ZooKeeper. */
  hasZooKeeper: boolean | null;
  connections: number;
  maxConnections: number;
  disk: {
    state: 'working' | 'full' | 'failed';
    /** Of the file system that holds its data folder. `null` if that does not answer. */
    space: { sizeBytes: number; freeBytes: number } | null;
    /** Offsets whose bytes are damaged here: those that a replica may yet supply, and those that none has. */
    damagedOffsets: number;
    lostOffsets: number;
  };
  /** Known only to a leader that has read what is staged. */
  staging: { transactions: number; delayedMessages: number; overdueMs: number } | null;
  refusals: Partial<Record<ErrorCode, number>>;
  latencies: Record<'append' | 'sync' | 'acknowledge', LatencyHistogram>;
  topics: TopicStats[];
  /** Those of the last ten minutes in which it led, the oldest first. */
  pulses: TrafficSample[];
  /** By its own clock, which its pulses follow. Version 0.1.0 leaves it out. */
  nowMs?: number;
}
