import { type Gap, MIB, packPlain } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import { markerBatch } from '../log/marker-batch.ts';
import type { OpenStore } from '../log/open-store.ts';
import type { Hole, PartitionLog } from '../log/partition-log.ts';
import type { Truncation } from '../log/truncation.ts';
import type { HostedTopics, KnownTopic } from '../topics/hosted-topics.ts';
import type { Chunk, ReplicaLogs } from './core/environment.ts';
import { epochAt } from './core/history.ts';

const MESSAGE_BYTES = MIB;

/** The store and the hosted topics, as the replication core uses them. */
export class StoredLogs implements ReplicaLogs {
  readonly #store: OpenStore;
  readonly #topics: HostedTopics;
  /** After it, a callback that is still owed never comes. */
  readonly #onFailure: (error: unknown) => void;
  /** While topics are being created or logs cut, and until those who came meanwhile have been passed on. */
  #busy: Promise<void> | undefined;

  constructor(store: OpenStore, topics: HostedTopics, onFailure: (error: unknown) => void) {
    this.#store = store;
    this.#topics = topics;
    this.#onFailure = onFailure;
  }

  /** Resolves when nothing that it began is still running. */
  get idle(): Promise<unknown> {
    return this.#busy?.catch(() => {}) ?? Promise.resolve();
  }

  get isFull(): boolean {
    return this.#store.problem('not-written')?.code === 'DISK_FULL';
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
    // What was deleted is not sent again. What damage took may be, and a gap for that must fit in its place.
    const producers = reason === 'retention' ? log.producers.within(fromOffset, fromOffset + span) : [];
    const body = producers.length > 0 ? packPlain(producers) : undefined;
    const batch = markerBatch('gap', { span, reason, ...(seal && { generation: seal[0] }) }, body);
    // In mid-log it must not seem later than the batches that follow it.
    const appendTimeMs = toOffset > log.endOffset ? log.clock.nowMs() : 0;
    batch.stamp({ baseOffset: fromOffset, epoch, appendTimeMs });
    return batch;
  }

  append(log: PartitionLog, batch: Batch): void {
    this.#store.append(log, batch);
  }

  afterSync(done: () => void): void {
    if (this.#busy) this.#enqueue(() => this.#store.afterSync(done));
    else this.#store.afterSync(done);
  }

  #enqueue(work: () => unknown): void {
    const busy = (this.#busy ?? Promise.resolve()).then(work).then(() => {
      if (this.#busy === busy) this.#busy = undefined;
    });
    busy.catch(this.#onFailure);
    this.#busy = busy;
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

  /** One for each epoch, so that the copy has the same history. */
  #gapsFor(log: PartitionLog, { fromOffset, toOffset, reason }: Gap): Batch[] {
    const gaps: Batch[] = [];
    for (
      let from = fromOffset, stretch = epochAt(log, from);
      stretch && from < toOffset;
      stretch = epochAt(log, from)
    ) {
      const gap = this.createGap(log, from, Math.min(stretch.endOffset, toOffset), stretch.epoch, reason);
      gaps.push(gap);
      from = gap.endOffset;
    }
    return gaps;
  }
}
