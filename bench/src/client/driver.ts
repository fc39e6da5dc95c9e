import type { ReceivedMessageTracker, SendValues, Tuning } from '../load.ts';

/** One system's usual Node client. It lives as long as its process, so it has no `close`. */
export interface Driver {
  /** Creates the topic if need be. */
  sender(topic: string, tuning: Tuning): Promise<SendValues>;
  /** Hands every message to `arrivals`, one handler call each. Resolves to the function that stops it. */
  subscribe(topic: string, arrivals: ReceivedMessageTracker, options: ReadOptions): Promise<() => unknown>;
  /** How many messages the server says it has. Without this, they are read back and counted. */
  stored?(topic: string): Promise<number>;
}

export interface ReadOptions {
  /** Messages to ask for at a time, where the client has such a setting. */
  batch: number;
  /** Older messages belong to earlier trials, where trials share a topic. */
  since?: Date;
}

/** How a client is used, where that is not one producer sending plain bytes. */
export interface Usage {
  /** A document is an object with a key. The peers' drivers know no other shape, and send it as JSON. */
  shape?: 'keys' | 'headers' | 'objects' | 'documents' | 'async-handler';
  producers?: number;
  /** Each call's messages are one transaction. */
  transactional?: boolean;
  compression?: 'lz4' | 'gzip';
  /** The producer is given these in place of ZooKeeper. */
  brokers?: string[];
  /** What a secured broker asks of a client. */
  access?: { tls: { ca: string }; auth: { user: string; password: string } };
  /** How much of OpenTelemetry the process has loaded. Spans are recorded, and not exported. */
  tracing?: 'api' | 'sdk';
  /** For a peer whose client says, or can check, how many copies a topic has. */
  replicas?: number;
  /** Calls that overlap are joined: into a pipeline by Redis's client, and into one request for Kafka's. */
  coalesce?: boolean;
}

export type Connect = (address: string, usage: Usage) => Promise<Driver>;

/** Loaded on demand, so that a process holds one client only. */
export const DRIVERS = {
  metaq: () => import('./drivers/metaq.ts'),
  ceiling: () => import('../ceiling/client.ts'),
  rabbitmq: () => import('./drivers/rabbitmq.ts'),
  platformatic: () => import('./drivers/platformatic.ts'),
  kafkajs: () => import('./drivers/kafkajs.ts'),
  redis: () => import('./drivers/redis.ts'),
  nats: () => import('./drivers/nats.ts'),
} satisfies Record<string, () => Promise<{ connect: Connect }>>;

export type DriverName = keyof typeof DRIVERS;
