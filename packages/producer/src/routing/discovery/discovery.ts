import type { Cluster, HealthProblem, TopicRoute } from '@metaq/common/client';
import { MetaqError, quote } from '@metaq/common/protocol';
import type { BrokerLinks } from '../../batching/context.ts';

export const ASK_AGAIN_MS = 250;

/** How long the first messages wait for a slow broker, when others can already take them. */
export const SLOW_BROKER_WAIT_MS = 3000;

export type DiscoveryResult =
  | { status: 'found'; route: TopicRoute }
  | { status: 'waiting'; reason: string }
  | { status: 'refused'; reason: MetaqError };

/** How a router learns of its topic: from ZooKeeper, or from the brokers alone. */
export interface Discovery {
  /** False once a topic that was found is known to have been deleted. */
  readonly isListed: boolean;
  /** Whether a broker that the route lacks may be about to show up. */
  readonly isExploring: boolean;
  isRegistered(brokerId: number): boolean;
  /** Says where things stand, and asks what has not been asked. A refusal is given once: then it starts over. */
  check(): DiscoveryResult;
  close(): void;
}

/** The cluster as a producer sees it, whether it reads ZooKeeper or was given only the addresses of brokers. */
export interface ClusterView extends BrokerLinks {
  /** Registers a listener for changes. It gets the topic whose route changed, or nothing if a broker or link did. */
  onChange(listener: (topic?: string) => void): void;
  /** Starts to look for a topic. `onChange` is called when the discovery's `check` may have a new result. */
  discover(topic: string, onChange: () => void): Discovery;
  /** Stops following a topic, after all its discoveries have been closed. */
  unwatch(topic: string): void;
  /** Whether a route that is dropped now could be read again at once. */
  canReadRoutes(): boolean;
  /** Returns the connection to ZooKeeper, or throws an error that says that `feature` needs one. */
  withZooKeeper(feature: string): Cluster;
  problems(): HealthProblem[];
  close(): Promise<void>;
}

export function noBrokerTakes(topic: string): MetaqError {
  const text = `No broker takes messages for the topic ${quote(topic)}. See acceptPublish in server.ini.`;
  return new MetaqError('PUBLISH_REFUSED', text);
}

/** Of one or more. A broker that knows the topic has more to say than one that does not. */
export function mostInformative(refusals: MetaqError[]): MetaqError {
  return refusals.find(({ code }) => code !== 'UNKNOWN_TOPIC') ?? (refusals[0] as MetaqError);
}
