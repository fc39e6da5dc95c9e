import { TopicRecord } from '../topic-record.ts';
import type { Workload } from '../workload.ts';

/** A producer with keys and compression, one with neither, and a group of two. */
export const plain: Workload = async (world, topic) => {
  const record = await TopicRecord.open(world, topic);
  const [keyed, unkeyed, ...members] = await Promise.all([
    record.startClient('keyed', 'producer', { perSecond: 100, keys: 37, compression: 'lz4' }),
    record.startClient('unkeyed', 'producer', { perSecond: 100 }),
    record.startClient('member-a', 'member', { group: topic }),
    record.startClient('member-b', 'member', { group: topic }),
  ]);
  return {
    progress: () => record.progress(),
    tally: () => record.tally(),
    judge: () => record.judge([keyed, unkeyed], members),
  };
};
