import type { ClusterClient, HealthProblem, TopicRoute } from '@metaq/common/client';
import { MetaqError, quote } from '@metaq/common/protocol';
import type { BrokerLinks } from '../../batching/context.ts';

export const ASK_AGAIN_MS = 250;

/** How long a topic's first messages wait for a slow broker, when other brokers can already take them. */
export const SLOW_BROKER_WAIT_MS = 3000;

export type DiscoveryResult =
  | { status: 'found'; route: TopicRoute }
  | { status: 'waiting'; reason: string }
  | { status: 'refused'; reason: MetaqError };

/** Finds one topic's route for a router, either in ZooKeeper or by asking the brokers. */
export interface Discovery {
  /** This becomes false when the topic is known to have been deleted. */
  readonly isListed: boolean;
  /** Returns what is known, and sends any requests that are due. After returning a refusal, the discovery starts over. */
  check(): DiscoveryResult;
  close(): void;
}

/** The cluster as a producer sees it, whether it reads ZooKeeper or was given only the addresses of brokers. */
export interface ClusterView extends BrokerLinks {
  /** Whether more brokers may soon be found behind a load balancer. */
  readonly isExploring: boolean;
  isRegistered(brokerId: number): boolean;
  /** Registers a listener for changes. It gets the topic whose route changed, or nothing if a broker or link did. */
  onChange(listener: (topic?: string) => void): void;
  /** Starts to look for a topic. `onChange` is called when the discovery's `check` may have a new result. */
  discover(topic: string, onChange: () => void): Discovery;
  /** Stops following a topic, after all its discoveries have been closed. */
  unwatch(topic: string): void;
  /** Whether a route that is dropped now could be read again at once. */
  canReadRoutes(): boolean;
  /** Returns the connection to ZooKeeper, or throws an error that says that `feature` needs one. */
  withZooKeeper(feature: string): ClusterClient;
  problems(): HealthProblem[];
  close(): Promise<void>;
}

export function noBrokerTakes(topic: string): MetaqError {
  const text = `No broker takes messages for the topic ${quote(topic)}. See acceptPublish in server.ini.`;
  return new MetaqError('PUBLISH_REFUSED', text);
}

/** Picks the most useful of one or more refusals, preferring that of a broker which knows the topic. */
export function mostInformative(refusals: MetaqError[]): MetaqError {
  return refusals.find(({ code }) => code !== 'UNKNOWN_TOPIC') ?? (refusals[0] as MetaqError);
}
