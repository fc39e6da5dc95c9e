import { type Batch, BufferPool, type Gap, type MetaqError } from '@metaq/common/protocol';
import { makeDurableFolder } from '../../packages/broker/src/log/disk.ts';
import type { CommitTuning } from '../../packages/broker/src/log/group-commit.ts';
import { LogStore } from '../../packages/broker/src/log/log-store.ts';
import type { PartitionLog } from '../../packages/broker/src/log/partition-log.ts';
import { batchOf, valuesIn } from './batches.ts';
import type { TestDisk } from './test-disk.ts';

export interface RigOptions {
  partitions?: number;
  segmentBytes?: number;
  maxOpenFiles?: number;
  journalFolder?: string;
  tuning?: Partial<CommitTuning>;
}

let lastProducerId = 0;

/** A store with one topic, on a test disk. */
export async function openRig(disk: TestDisk, options: RigOptions = {}) {
  const { partitions = 1, segmentBytes = 1 << 30, maxOpenFiles = 64, journalFolder } = options;
  const logged: string[] = [];
  const note = (_: object, message: string) => void logged.push(message);
  const specs = Array.from({ length: partitions }, (_, index) => ({
    ...{ topicId: 7, index, name: `t ${index}`, folder: `/data/7/${index}`, firstOffset: 0, segmentBytes },
  }));
  await makeDurableFolder(disk, '/data');
  await makeDurableFolder(disk, '/data/7');
  const pool = new BufferPool(4 << 20);
  const store = await LogStore.open(
    {
      ...{ disk, folder: '/data', journalFolder, maxOpenFiles, pool },
      logger: { debug() {}, info: note, warn: note, error: note },
      tuning: {
        halfBytes: 8 << 20,
        checkpointBytes: 1 << 30,
        directBytes: 1 << 17,
        idleMs: 1e9,
        ...options.tuning,
      },
    },
    specs,
    (error) => {
      throw error;
    },
  );
  const log = (index = 0) => store.current.log(7, index) as PartitionLog;

  /** Resolves to the base offset once the batch is acknowledged. */
  const append = (index: number, content: unknown[] | Batch) =>
    new Promise<number>((resolve, reject) => {
      const batch = Array.isArray(content) ? batchOf(content, { producerId: ++lastProducerId }) : content;
      const offset = log(index).producers.originalOf(batch) ?? store.current.append(log(index), batch, 1);
      store.current.afterSync((problem?: MetaqError) => (problem ? reject(problem) : resolve(offset)));
    });

  const read = async (index = 0, from = 0, maxBytes = 3000) => {
    const values = new Map<number, unknown>();
    const gaps: Gap[] = [];
    const source = log(index);
    for (let offset = from, end = source.durableEnd; offset < end; ) {
      const { bytes, buffer, nextOffset, gap } = await source.reader.read(offset, end, maxBytes);
      for (const [at, value] of valuesIn(bytes)) if (at >= offset) values.set(at, value);
      pool.give(buffer);
      if (gap) gaps.push(gap);
      offset = nextOffset;
    }
    return { values, gaps };
  };
  return { store, log, append, read, logged };
}
