import { sleepUnlessAborted } from '@metaq/common/async';
import { type Logger, MIB } from '@metaq/common/protocol';
import type { LogStore } from './log-store.ts';
import type { PartitionLog } from './partition-log.ts';

const READ_BYTES = MIB;
/**
 * This rate reads a terabyte in three days. Reads come in bursts, since waking up costs an idle broker more than
 * reading.
 */
const BURST_BYTES = 4 * MIB;
const BURST_PAUSE_MS = 1000;
/** Every read counts as at least this many bytes, which stands for the cost of opening a small partition. */
const MIN_CHARGE_BYTES = MIB / 8;
const PASS_PAUSE_MS = 10_000;

/** Reads all stored batches, slowly and repeatedly, so that damage is found while a replica can still repair it. */
export async function scrub(store: LogStore, logger: Logger, signal: AbortSignal): Promise<void> {
  const pause = (ms: number): Promise<void> => sleepUnlessAborted(ms, { signal, ref: false });
  let burstBytes = 0;
  const charge = async (bytes: number): Promise<void> => {
    burstBytes += Math.max(bytes, MIN_CHARGE_BYTES);
    for (; burstBytes >= BURST_BYTES; burstBytes -= BURST_BYTES) await pause(BURST_PAUSE_MS);
  };
  for (await pause(PASS_PAUSE_MS); !signal.aborted; await pause(PASS_PAUSE_MS)) {
    const opened = store.isOpen ? store.current : undefined;
    const isCurrent = (): boolean => !signal.aborted && store.isOpen && store.current === opened;
    for (const log of opened?.logs ?? []) {
      await scrubLog(log, charge, isCurrent).catch((err) => {
        if (isCurrent()) logger.error({ err, partition: log.key }, 'Could not read a partition to check it');
      });
    }
  }
}

async function scrubLog(
  log: PartitionLog,
  charge: (bytes: number) => Promise<void>,
  isCurrent: () => boolean,
): Promise<void> {
  const passEnd = log.durableEnd;
  for (let offset = log.startOffset; offset < Math.min(passEnd, log.durableEnd) && isCurrent(); ) {
    const result = await log.read(offset, log.durableEnd, READ_BYTES);
    log.learnEmptyOffsets(result);
    log.pool.give(result.buffer);
    offset = result.nextOffset;
    await charge(result.bytes.length);
  }
}
