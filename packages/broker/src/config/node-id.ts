/**
 * Kafka's clients know each replica by one number, its node id. It must be below 2^30, because Java's client derives the
 * id of a coordinator's connection by subtracting it from 2^31.
 */
export const MAX_KAFKA_BROKER_ID = 999_999;
export const MAX_KAFKA_REPLICA_ID = 999;

/** Replica 0 has its broker's id. Returns undefined if an id is too large, and that replica then has no Kafka port. */
export function nodeIdOf(brokerId: number, replicaId: number): number | undefined {
  if (brokerId > MAX_KAFKA_BROKER_ID || replicaId > MAX_KAFKA_REPLICA_ID) return undefined;
  return replicaId * (MAX_KAFKA_BROKER_ID + 1) + brokerId;
}
