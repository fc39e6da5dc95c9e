import type { Settings } from '../lab/settings.ts';
import { kafkaClients } from './kafka.ts';
import { nats } from './nats.ts';
import { rabbitmq } from './rabbitmq.ts';
import { redis } from './redis.ts';
import type { Peer } from './system.ts';

export function peersOf(settings: Settings): Peer[] {
  return [rabbitmq, ...kafkaClients(settings), redis, nats];
}
