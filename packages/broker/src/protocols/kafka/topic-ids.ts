import type { ClusterView, TopicView } from '../../cluster/cluster-view.ts';
import { KafkaError } from './errors.ts';

/** Kafka's topic ids have 16 bytes, and ours have 6. The other 10 are always these. */
const PREFIX = Buffer.from('metaq\0\0\0\0\0');
const ID_BYTES = 6;

export function topicUuidOf(topicId: number): string {
  const id = Buffer.alloc(ID_BYTES);
  id.writeUIntBE(topicId, 0, ID_BYTES);
  return Buffer.concat([PREFIX, id]).toString('base64url');
}

/** An id that `topicUuidOf` did not make gives -1, which no topic has. */
export function topicIdOf(uuid: string): number {
  const bytes = Buffer.from(uuid, 'base64url');
  return PREFIX.equals(bytes.subarray(0, -ID_BYTES)) ? bytes.readUIntBE(PREFIX.length, ID_BYTES) : -1;
}

export function topicWithUuid(cluster: ClusterView, uuid: string): TopicView {
  const topic = cluster.topicWithId(topicIdOf(uuid));
  if (topic) return topic;
  throw new KafkaError('UNKNOWN_TOPIC_ID', `There is no topic with the id ${uuid}.`);
}
