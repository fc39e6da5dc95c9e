import type { TopicRoute } from '@metaq/common/client';
import { MetaqError, quote } from '@metaq/common/protocol';

export const ASK_AGAIN_MS = 250;

/** How long the first messages wait for a slow broker, when others can already take them. */
export const PATIENCE_MS = 3000;

export type Finding =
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
  survey(): Finding;
  close(): void;
}

export function noBrokerTakes(topic: string): MetaqError {
  const text = `No broker takes messages for the topic ${quote(topic)}. See acceptPublish in server.ini.`;
  return new MetaqError('PUBLISH_REFUSED', text);
}

/** Of one or more. A broker that knows the topic has more to say than one that does not. */
export function mostTelling(refusals: MetaqError[]): MetaqError {
  return refusals.find(({ code }) => code !== 'UNKNOWN_TOPIC') ?? (refusals[0] as MetaqError);
}
