import type { ClusterClient } from '@metaq/common/client';
import {
  type FetchRequest,
  fromWireError,
  MetaqError,
  parsePartition,
  type ReplyOf,
} from '@metaq/common/protocol';
import { describePartition, type TopicPartition } from '../topic-partition.ts';
import { askBroker } from './requests.ts';
import { refuseTimeAsOffset } from './time-as-offset.ts';

export type SeekTarget = number | Date | 'earliest' | 'latest';

/**
 * Asks the partition's broker for the offset of `to`. It refuses an offset past the end, and a number that can only be
 * a time.
 */
export async function findTarget(
  cluster: ClusterClient,
  target: TopicPartition,
  to: SeekTarget,
): Promise<number> {
  const { brokerId, index } = parsePartition(target.partition);
  const topicId = cluster.routes.topic(target.topic)?.id ?? 0;
  const at = typeof to === 'number' ? 'latest' : typeof to === 'string' ? to : Math.max(0, to.getTime());
  const answer = await askBroker(cluster, brokerId, (connection) =>
    connection.request('offsets', { partitions: [[topicId, index]], at }),
  );
  const found = answer?.reply.offsets[0];
  if (found === undefined) throw unanswered(target);
  if (typeof found !== 'number') throw fromWireError(found);
  if (typeof to !== 'number') return found;
  const fetch = async (request: FetchRequest): Promise<{ reply: ReplyOf<'fetch'> }> => {
    const fetched = await askBroker(cluster, brokerId, (connection) => connection.request('fetch', request));
    if (fetched === undefined) throw unanswered(target);
    return fetched;
  };
  await refuseTimeAsOffset(to, [{ ref: [topicId, index], endOffset: found, fetch }]);
  if (to <= found) return to;
  throw new MetaqError(
    'OFFSET_OUT_OF_RANGE',
    `Offset ${to} is past the end of ${describePartition(target)}, ${found}.`,
  );
}

function unanswered(target: TopicPartition): MetaqError {
  return new MetaqError(
    'BROKER_UNAVAILABLE',
    `Cannot seek in ${describePartition(target)}: its broker did not answer.`,
  );
}

export function notHeld({ topic, partition }: TopicPartition): MetaqError {
  const name = describePartition({ topic: String(topic), partition });
  return new MetaqError(
    'UNKNOWN_PARTITION',
    `Cannot seek in ${name}: this consumer does not read it now. See assignment().`,
  );
}
