import { MIB, type WaitingMessages } from '@metaq/common/protocol';
import type { OpenLogStore } from '../log/open-log-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import { stagingLog } from './logs.ts';
import { entryEnd, entryTarget } from './page.ts';
import type { SortedRun, StagingState } from './staging-state.ts';

const ATTEMPTS = 3;

/** Counts a topic's staged messages. This may read all the broker's delayed messages, because runs mix topics. */
export async function countWaiting(
  store: OpenLogStore,
  state: StagingState,
  topicId: number,
): Promise<WaitingMessages> {
  const parts = state.parts.filter(({ target }) => target[0] === topicId);
  const inTransactions = parts.reduce((sum, { messages }) => sum + messages, 0);
  let delayed: number | null = null;
  for (let attempt = 0; attempt < ATTEMPTS && delayed === null; attempt++)
    delayed = await countDelayed(store, state, topicId);
  return { delayed, inTransactions };
}

/** Returns null if a run could not be read, as when a merge has moved it meanwhile. */
async function countDelayed(
  store: OpenLogStore,
  state: StagingState,
  topicId: number,
): Promise<number | null> {
  if (state.lastDueOf(topicId) === undefined) return 0;
  let messages = 0;
  // The runs are copied, because a release changes them in place.
  for (const run of Array.from(state.runs.values(), (each) => ({ ...each }))) {
    const matches = run.targets?.map(([id]) => id === topicId);
    if (matches?.includes(true) === false) continue;
    const isAllOurs = matches?.includes(false) === false;
    const found = isAllOurs ? run.to - run.from : await countInRun(stagingLog(store, run.tier), run, topicId);
    if (found === null) return null;
    messages += found;
  }
  return messages;
}

async function countInRun(
  log: PartitionLog,
  { from, to }: SortedRun,
  topicId: number,
): Promise<number | null> {
  let messages = 0;
  for (let next = from; next < to; ) {
    const { batches, buffer, nextOffset } = await log.read(next, to, MIB);
    for (const { baseOffset, endOffset, records: page } of batches) {
      for (let offset = baseOffset, position = 0; offset < Math.min(endOffset, to); offset++) {
        if (offset >= from && entryTarget(page, position)[0] === topicId) messages++;
        position = entryEnd(page, position);
      }
    }
    log.pool.give(buffer);
    if (batches.length === 0) return null;
    next = nextOffset;
  }
  return messages;
}
