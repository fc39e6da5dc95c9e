import { BufferPool, type Gap, type MetaqError } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { Clock } from '../../packages/broker/src/clock.ts';
import { makeDurableFolder } from '../../packages/broker/src/log/disk/disk.ts';
import type { CommitTuning } from '../../packages/broker/src/log/group-commit.ts';
import { LogStore } from '../../packages/broker/src/log/log-store.ts';
import type { OpenLogStore } from '../../packages/broker/src/log/open-log-store.ts';
import type { PartitionLog } from '../../packages/broker/src/log/partition-log.ts';
import { LogStoreAdapter } from '../../packages/broker/src/replication/log-store-adapter.ts';
import { batchOf, valuesIn } from './batches.ts';
import type { TestDisk } from './test-disk.ts';

export interface RigOptions {
  partitions?: number;
  segmentBytes?: number;
  maxOpenFiles?: number;
  journalFolder?: string;
  clock?: Clock;
  tuning?: Partial<CommitTuning>;
}

let lastProducerId = 0;

/** A store with one topic, on a test disk. */
export async function openRig(disk: TestDisk, options: RigOptions = {}) {
  const { partitions = 1, segmentBytes = 1 << 30, maxOpenFiles = 64, journalFolder } = options;
  const logged: string[] = [];
  const note = (_: object, message: string) => void logged.push(message);
  const specs = Array.from({ length: partitions }, (_, index) => ({
    ...{ topicId: 7, index, name: `t ${index}`, folder: `/data/7/${index}`, segmentBytes },
  }));
  await makeDurableFolder(disk, '/data');
  await makeDurableFolder(disk, '/data/7');
  const pool = new BufferPool(4 << 20);
  const waiters = new Set<(problem?: MetaqError) => void>();
  const dismiss = () => {
    for (const waiter of waiters) waiter(opened?.problem('unknown'));
  };
  let opened: OpenLogStore | undefined;
  const store = await LogStore.open(
    {
      ...{ disk, folder: '/data', journalFolder, maxOpenFiles, pool },
      clock: options.clock ?? { nowMs: () => Date.now(), isConfirmed: true },
      logger: { debug() {}, info: note, warn: note, error: note },
      observer: { onAppended: () => true, onDurable() {}, onDamage() {}, onDiskFull: dismiss },
      tuning: {
        halfBytes: 8 << 20,
        checkpointBytes: 1 << 30,
        directBytes: 1 << 17,
        idleMs: 1e9,
        ...options.tuning,
      },
    },
    specs,
    {
      onLost: dismiss,
      onRecovered() {},
      onBug(error) {
        throw error;
      },
    },
  );
  // As a leader does, when no replica has the tail that it lost.
  const gaps = new LogStoreAdapter(store.current, undefined, {});
  for (const short of store.current.logs.filter((each) => each.endOffset < each.floorOffset)) {
    gaps.append(short, gaps.createGap(short, short.endOffset, short.floorOffset, 1));
  }
  const log = (index = 0) => store.current.log(7, index) as PartitionLog;

  /** Resolves to the base offset once the batch is acknowledged. */
  const append = (index: number, content: unknown[] | Batch) =>
    new Promise<number>((resolve, reject) => {
      const batch = Array.isArray(content) ? batchOf(content, { producerId: ++lastProducerId }) : content;
      opened = store.current;
      let offset = log(index).producers.originalOf(batch);
      const problem = opened.problem(offset === undefined ? 'not-written' : 'unknown');
      if (problem) throw problem;
      if (offset === undefined) {
        log(index).producers.checkSequence(batch);
        offset = log(index).endOffset;
        opened.append(log(index), batch, 1);
      }
      const waiter = (failure?: MetaqError) =>
        waiters.delete(waiter) && (failure ? reject(failure) : resolve(offset));
      waiters.add(waiter);
      opened.afterSync(waiter);
    });

  const read = async (index = 0, from = 0, maxBytes = 3000) => {
    const values = new Map<number, unknown>();
    const gaps: Gap[] = [];
    const source = log(index);
    for (let offset = from, end = source.durableEnd; offset < end; ) {
      const { bytes, buffer, nextOffset, gap } = await source.read(offset, end, maxBytes);
      for (const [at, value] of valuesIn(bytes)) if (at >= offset) values.set(at, value);
      pool.give(buffer);
      if (gap) gaps.push(gap);
      offset = nextOffset;
    }
    return { values, gaps };
  };
  return { store, log, append, read, logged };
}
