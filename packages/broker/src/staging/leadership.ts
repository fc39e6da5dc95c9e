import { setTimeout as sleep } from 'node:timers/promises';
import { Batch, type Logger, MetaqError, type PartitionRef } from '@metaq/common/protocol';
import { isSystemError } from '../log/disk/disk.ts';
import { markerBatch } from '../log/marker-batch.ts';
import type { OpenStore } from '../log/open-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { Place, Term } from '../replication/term.ts';
import { isStagingLog, stagingLog } from './logs.ts';

export type BatchBytes = [header: Buffer, body: Buffer];

const RETRY_MS = 50;

/**
 * The logs during one term, for work that has no client to retry it. Each step outlasts a full disk or a
 * missing replica, and fails only when the term ends.
 */
export class Leadership {
  readonly term: Term;
  readonly logger: Logger;
  readonly #store: OpenStore;
  readonly #reported = new Set<string>();

  constructor(term: Term, store: OpenStore, logger: Logger) {
    this.term = term;
    this.logger = logger;
    this.#store = store;
  }

  get nowMs(): number {
    return this.tier(0).storage.clock.nowMs();
  }

  tier(tier: number): PartitionLog {
    return stagingLog(this.#store, tier);
  }

  get partitions(): PartitionLog[] {
    return this.#store.logs.filter((log) => !isStagingLog(log));
  }

  /** Nothing, if its topic has been deleted. */
  partition([storedId, index]: PartitionRef): PartitionLog | undefined {
    return this.#store.log(storedId, index);
  }

  /** `step` must have done nothing when it fails. */
  async insist<T>(step: () => T | Promise<T>): Promise<T> {
    for (;;) {
      this.term.signal.throwIfAborted();
      try {
        return await step();
      } catch (error) {
        if (!(error instanceof MetaqError) && !isSystemError(error)) throw error;
      }
      await sleep(RETRY_MS, undefined, { signal: this.term.signal, ref: false });
    }
  }

  /** It throws if it has written nothing. */
  appendNow(log: PartitionLog, [header, body]: BatchBytes): Place {
    const { pool } = log.storage;
    const buffer = pool.take(header.length + body.length);
    const length = header.copy(buffer) + body.copy(buffer, header.length);
    const baseOffset = this.term.append(log, new Batch(buffer.subarray(0, length)));
    pool.give(buffer);
    return { log, baseOffset };
  }

  append(log: PartitionLog, batch: BatchBytes): Promise<Place> {
    return this.insist(() => this.appendNow(log, batch));
  }

  committed(places: readonly Place[]): Promise<void> {
    return this.insist(
      () =>
        new Promise((resolve, reject) =>
          this.term.afterCommit(places, (problem) => (problem ? reject(problem) : resolve())),
        ),
    );
  }

  /**
   * Tells consumers that damage has taken staged messages, by a gap in each partition that they may have been
   * for. It is committed before anything forgets them. `place` names the damage, so that a term tells of it once.
   */
  async reportLoss(
    place: string,
    messages: number,
    targets: readonly PartitionRef[] | undefined,
  ): Promise<void> {
    if (this.#reported.has(place)) return;
    const logs = targets?.flatMap((target) => this.partition(target) ?? []) ?? this.partitions;
    const gap = markerBatch('gap', { span: targets?.length === 1 ? messages : 1, reason: 'damage' });
    this.logger.error(
      { place, partitions: logs.length },
      'Damage has taken staged messages. Consumers are told of a gap',
    );
    const places: Place[] = [];
    for (const log of logs)
      places.push({ log, baseOffset: await this.insist(() => this.term.append(log, gap)) });
    await this.committed(places);
    this.#reported.add(place);
  }

  /**
   * Shows `visit` the batches from `from` on, each valid only during the call, and resolves to the offset
   * after them. It waits for a repair, and passes over what no replica has.
   */
  async read(
    log: PartitionLog,
    { from, to, maxBytes }: { from: number; to: number; maxBytes: number },
    visit: (batch: Batch) => void,
  ): Promise<number> {
    const { batches, buffer, nextOffset } = await this.insist(async () => {
      const slice = await log.reader.read(from, to, maxBytes);
      if (slice.hole?.isLost === false) throw new MetaqError('REPAIRING', `${log.key} is being repaired.`);
      return slice;
    });
    this.term.signal.throwIfAborted();
    for (const batch of batches) visit(batch);
    log.storage.pool.give(buffer);
    return nextOffset;
  }

  /** Reads on to where the log ends now. */
  async scan(log: PartitionLog, start: number, visit: (batch: Batch) => void): Promise<void> {
    const to = log.endOffset;
    for (let from = start; from < to; ) from = await this.read(log, { from, to, maxBytes: 2 ** 20 }, visit);
  }
}
