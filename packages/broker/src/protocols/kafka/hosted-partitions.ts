/** Translates the partitions that a request names by Kafka's numbers into this broker's own. */
import { MetaqError, type PartitionRef, quote } from '@metaq/common/protocol';
import type { BrokerApi } from '../../api/broker-api.ts';
import type { TopicView } from '../../cluster/cluster-view.ts';
import { type ErrorMapping, KafkaError } from './errors.ts';

/** A partition has its number a moment before its broker has created it, so the client should ask again. */
export const PARTITION_ERRORS: ErrorMapping = { UNKNOWN_PARTITION: 'NOT_LEADER_OR_FOLLOWER' };

/** Throws unless the partition exists and belongs to this broker. The API then checks that this replica leads. */
export function hostedPartition(api: BrokerApi, topic: TopicView | undefined, number: number): PartitionRef {
  if (!topic) throw new MetaqError('UNKNOWN_TOPIC', 'There is no such topic.');
  const partition = topic.partitions[number];
  if (!partition)
    throw new MetaqError('UNKNOWN_TOPIC', `Topic ${quote(topic.name)} has no partition ${number}.`);
  if (partition.brokerId === api.fetch.settings.brokerId) return [topic.id, partition.index];
  throw new MetaqError(
    'WRONG_BROKER',
    `Partition ${number} of ${quote(topic.name)} is on broker ${partition.brokerId}.`,
  );
}

/** Returns what `work` returns, or else the refusal that it has thrown. */
export function orRefusal<T>(api: BrokerApi, work: () => T): T | MetaqError {
  try {
    return work();
  } catch (error) {
    return api.errors.refuse(error);
  }
}

export function transactionsRefused(): KafkaError {
  const text = "The broker does not support Kafka's transactions. Remove transactional.id from the producer.";
  return new KafkaError('UNSUPPORTED_VERSION', text);
}
