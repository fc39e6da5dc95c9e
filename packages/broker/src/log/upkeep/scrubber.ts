import { setTimeout as sleep } from 'node:timers/promises';
import { type Logger, MIB } from '@metaq/common/protocol';
import type { ReadResult } from '../log-reader.ts';
import type { LogStore } from '../log-store.ts';
import type { PartitionLog } from '../partition-log.ts';

const READ_BYTES = MIB;
/** A terabyte in three days. It comes in bursts, since waking costs an idle broker more than reading. */
const BURST_BYTES = 4 * MIB;
const BURST_PAUSE_MS = 1000;
/** What opening a small partition is taken to cost. */
const MIN_CHARGE_BYTES = MIB / 8;
const PASS_PAUSE_MS = 10_000;

/** Reads all that is stored, slowly and again and again, so that damage is found while a replica can still repair it. */
export async function scrub(store: LogStore, logger: Logger, signal: AbortSignal): Promise<void> {
  const pause = (ms: number): Promise<unknown> =>
    sleep(ms, undefined, { signal, ref: false }).catch(() => {});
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
    const slice = await log.read(offset, log.durableEnd, READ_BYTES);
    const { bytes, buffer, nextOffset } = slice;
    noteEmptyOffsets(log, slice);
    log.storage.pool.give(buffer);
    offset = nextOffset;
    await charge(bytes.length);
  }
}

/** Only a log that version 0.1.0 wrote can have empty offsets that it does not know of yet. */
function noteEmptyOffsets({ emptyOffsets }: PartitionLog, { batches, gap, hole }: ReadResult): void {
  if (gap?.reason === 'damage' && !hole) emptyOffsets.add(gap.fromOffset, gap.toOffset);
  for (const batch of batches) if (batch.kind === 'seal') emptyOffsets.add(batch.baseOffset, batch.endOffset);
}
