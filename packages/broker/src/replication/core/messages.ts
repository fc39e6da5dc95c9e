/** What replicas tell each other. None of it is assumed to arrive, to arrive once, or to arrive in order. */
import type { Chunk, EpochHistory } from './world.ts';

export interface LogSummary {
  key: string;
  endOffset: number;
  /** The replica knows that what lies below was committed. Release 0.1.0 does not say. */
  highWatermark?: number;
  epochs: EpochHistory;
  holes: [fromOffset: number, toOffset: number][];
}

/** A leader asks a replica to follow it, and to say what it holds. Each fresh start has a higher `link`. */
export interface Probe {
  type: 'probe';
  epoch: number;
  link: number;
}

/** What tells a leader whether this follower would serve better. Release 0.1.0 says neither. */
export interface Fitness {
  isFull?: boolean;
  /** Clients keep coming to it, because they cannot find or reach the leader. */
  isSoughtByClients?: boolean;
}

/** All that it lists is durable. The stream that follows quotes `ticket`, which no other report has. */
export interface Report extends Fitness {
  type: 'report';
  epoch: number;
  link: number;
  ticket: string;
  catalog: unknown;
  logs: LogSummary[];
  /** No log has lost its tail. */
  isWhole: boolean;
}

interface Streamed {
  ticket: string;
  /** Counts from 1. A follower takes only the next. */
  number: number;
}

/** Readies a follower for appends, none of which is sent until this is acknowledged. */
export interface Prepare extends Streamed {
  type: 'prepare';
  catalog: unknown;
  cuts: [key: string, offset: number][];
  /** The logs in which an operator has accepted the loss of what is cut, even if it was committed. */
  acceptedLosses?: string[];
}

/** With no chunks it is a heartbeat. */
export interface Append extends Streamed {
  type: 'append';
  chunks: Chunk[];
  /** With this, the follower has all that the leader had a moment ago. */
  isAll: boolean;
  /** The high watermarks that have moved since the last message. None is past what has been sent. */
  highWatermarks?: [key: string, offset: number][];
}

/** This message and all before it are durable. */
export interface Ack extends Streamed, Fitness {
  type: 'ack';
}

/** The follower cannot take this stream any further. */
export interface Reset {
  type: 'reset';
  ticket: string;
}

/** Asks any replica for batches, to adopt a tail or to repair a hole. */
export interface Read {
  type: 'read';
  id: string;
  wanted: [key: string, offset: number][];
}

export interface Batches {
  type: 'batches';
  id: string;
  chunks: Chunk[];
  logs: LogSummary[];
}

/** The answer to a probe from an epoch that is over. */
export interface Stale {
  type: 'stale';
  epoch: number;
}

/** The sender is stopping, or is a leader that wants the receiver to take over. The receiver need not wait for it. */
export interface Leaving {
  type: 'leaving';
}

/** The sender has not heard from the leader of this epoch for a session timeout. */
export interface Orphaned {
  type: 'orphaned';
  epoch: number;
}

export type Message =
  Probe | Report | Prepare | Append | Ack | Reset | Read | Batches | Stale | Leaving | Orphaned;
