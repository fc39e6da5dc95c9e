import { Mutex } from '@metaq/common/async';
import { type Gap, MIB, packPlain } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import { markerBatch } from '../log/marker-batch.ts';
import type { OpenLogStore } from '../log/open-log-store.ts';
import type { Hole, PartitionLog } from '../log/partition-log.ts';
import type { Truncation } from '../log/truncation.ts';
import type { HostedTopics, KnownTopic } from '../topics/hosted-topics.ts';
import type { Chunk, ReplicaLogs } from './core/environment.ts';
import { epochAt } from './core/history.ts';
import type { DiskRoom } from './core/messages.ts';

const MESSAGE_BYTES = MIB;

/** Returns the highest leader epoch that any log in the store has. */
export function lastEpochIn(store: OpenLogStore): number {
  return store.logs.reduce((highest, log) => Math.max(highest, log.epochs.at(-1)?.[0] ?? 0), 0);
}

/** Presents the log store and the hosted topics through the interface that the replication core uses. */
export class LogStoreAdapter implements ReplicaLogs {
  readonly #store: OpenLogStore;
  readonly #topics: HostedTopics;
  /** Is called when the disk has failed. A callback that is outstanding at that point is never called. */
  readonly #onFailure: (error: unknown) => void;
  /** Orders topic creations and truncations, and the `afterSync` calls that come while one of them is queued. */
  readonly #mutex = new Mutex();
  #queued = 0;
  #hasFailed = false;

  constructor(store: OpenLogStore, topics: HostedTopics, onFailure: (error: unknown) => void) {
    this.#store = store;
    this.#topics = topics;
    this.#onFailure = onFailure;
  }

  /** Resolves when no topic creation or truncation is running any more. */
  get idle(): Promise<unknown> {
    return this.#mutex.idle();
  }

  get isFull(): boolean {
    return this.#store.problem('not-written')?.code === 'DISK_FULL';
  }

  get room(): DiskRoom | undefined {
    const { availableBytes, spareBytes } = this.#store.freeSpace;
    return Number.isFinite(availableBytes) ? { availableBytes, spareBytes } : undefined;
  }

  all(): readonly PartitionLog[] {
    return this.#store.logs;
  }

  get(key: string): PartitionLog | undefined {
    return this.#store.named(key);
  }

  catalog(): unknown {
    return this.#topics.catalog;
  }

  ensureTopics(catalog: KnownTopic[]): void {
    this.#enqueue(() => this.#topics.host(catalog));
  }

  advanceHighWatermark(log: PartitionLog, offset: number): void {
    log.advanceHighWatermark(offset);
  }

  truncate(cuts: readonly Truncation[]): void {
    this.#enqueue(() => this.#store.truncate(cuts));
  }

  clearFloor(log: PartitionLog): void {
    this.#store.clearFloor(log);
  }

  patch(log: PartitionLog, hole: Hole, batches: readonly Batch[], done: (hasHelped: boolean) => void): void {
    const copies = batches.map(({ bytes }) => new Batch(Buffer.from(bytes)));
    this.#store.patch(log, hole, copies).then(done).catch(this.#onFailure);
  }

  read(wanted: readonly Truncation[], done: (chunks: Chunk[]) => void): void {
    this.#read(wanted).then(done).catch(this.#onFailure);
  }

  createGap(
    log: PartitionLog,
    fromOffset: number,
    toOffset: number,
    epoch: number,
    reason: Gap['reason'] = 'damage',
  ): Batch {
    // A gap that a repair writes stays within one segment, or the next one's batches would have no known position.
    const next =
      reason === 'damage' ? log.segments.find(({ baseOffset }) => baseOffset > fromOffset) : undefined;
    const span = Math.min(toOffset, next?.baseOffset ?? toOffset) - fromOffset;
    const seal = log.seals.lastWithin(fromOffset, fromOffset + span);
    // A gap for retention keeps its producers' sequences, so that retries are still recognized. Messages lost to damage
    // may be sent again, and their gap has to fit in the damaged bytes.
    const producers = reason === 'retention' ? log.producers.within(fromOffset, fromOffset + span) : [];
    const body = producers.length > 0 ? packPlain(producers) : undefined;
    const batch = markerBatch('gap', { span, reason, ...(seal && { generation: seal[0] }) }, body);
    // A gap within the log gets no timestamp, since it must not seem later than the batches that follow it.
    const appendTimeMs = toOffset > log.endOffset ? log.clock.nowMs() : 0;
    batch.stamp({ baseOffset: fromOffset, epoch, appendTimeMs });
    return batch;
  }

  append(log: PartitionLog, batch: Batch): void {
    this.#store.append(log, batch);
  }

  afterSync(done: () => void): void {
    if (this.#queued > 0) this.#enqueue(() => this.#store.afterSync(done));
    else this.#store.afterSync(done);
  }

  #enqueue(work: () => unknown): void {
    this.#queued++;
    void this.#mutex.run(async () => {
      try {
        if (this.#hasFailed) return;
        await work();
        this.#queued--;
      } catch (error) {
        this.#hasFailed = true;
        this.#onFailure(error);
      }
    });
  }

  async #read(wanted: readonly Truncation[]): Promise<Chunk[]> {
    const chunks: Chunk[] = [];
    let room = MESSAGE_BYTES;
    for (const { log, offset } of wanted) {
      if (offset >= log.endOffset) continue;
      const { batches: stored, bytes, buffer, gap, hole } = await log.read(offset, log.endOffset, room);
      const batches = gap && !hole ? this.#gapsFor(log, gap) : stored;
      const release = (): void => log.pool.give(buffer);
      if (batches.length > 0) chunks.push({ key: log.key, batches, bytes: bytes.length, release });
      room -= bytes.length;
      if (room <= bytes.length / 4) break;
    }
    return chunks;
  }

  /** Splits a gap into one batch for each leader epoch, so that the follower's log gets the same epoch history. */
  #gapsFor(log: PartitionLog, { fromOffset, toOffset, reason }: Gap): Batch[] {
    const gaps: Batch[] = [];
    for (let from = fromOffset; from < toOffset; from = (gaps.at(-1) as Batch).endOffset) {
      const range = epochAt(log, from);
      if (!range) break;
      gaps.push(this.createGap(log, from, Math.min(range.endOffset, toOffset), range.epoch, reason));
    }
    return gaps;
  }
}
