import { MetaqError, MIB, type PartitionRef, type RequestOf } from '@metaq/common/protocol';
import { Batch, type TransactionLabel } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { StagingEventLog } from './event-log.ts';
import { sequencingOf } from './logs.ts';
import { partIdOf, type ReleasedBatch, releasedGap, releasedPart } from './released-batches.ts';
import type { RetryingLogAccess } from './retrying-log-access.ts';
import { pinsTooMuch } from './sorted-run-merge.ts';
import type { TransactionPart } from './staging-state.ts';

export type TransactionEnd = RequestOf<'endTransaction'>;

/** A commit or abort that is waiting for its release. Its times are on the monotonic clock. */
export interface QueuedEnd extends TransactionEnd {
  /** When the end was requested, or when a release last included some of its batches. The earliest goes first. */
  turn: number;
  /** After a failed read, the transaction is skipped until this time. */
  retryAtMs: number;
}

export interface ChosenParts {
  parts: TransactionPart[];
  discarded: TransactionPart[];
  /** The batch to append for each of `parts`. */
  batches: ReleasedBatch[];
  bytes: number;
  /** The tokens of the transactions that have no batches left after this release. */
  tokens: Set<string>;
}

/** This limit on staged transactional batches bounds the broker's memory and the size of its snapshots. */
const MAX_PARTS = 100_000;
/** Most transactions end within moments, so a cache of recent batches lets them be released without a disk read. */
const CACHE_BYTES = 24 * MIB;
/** The most that one release takes. A larger transaction needs several releases. */
const RELEASE_LIMITS = { bytes: 4 * MIB, parts: 4096 };
const RETRY_MS = 500;

/** Stages transactional batches, and chooses those for each release. It owns a cache of the most recent ones. */
export class StagedTransactions {
  readonly #logs: RetryingLogAccess;
  readonly #events: StagingEventLog;
  /** Copies of staged batches by their offset in the event log, the oldest first. */
  readonly #cache = new Map<number, Buffer>();
  #cachedBytes = 0;
  readonly #buffersInUse: Buffer[] = [];

  constructor(logs: RetryingLogAccess, events: StagingEventLog) {
    this.#logs = logs;
    this.#events = events;
  }

  add(batch: Batch, target: PartitionRef, [transaction, number]: TransactionLabel): BatchLocation {
    if (this.#events.state.partCount >= MAX_PARTS) {
      throw new MetaqError(
        'LIMIT_EXCEEDED',
        `The broker holds ${MAX_PARTS} batches of unfinished transactions, which is the limit. See "metaq transactions".`,
      );
    }
    const keyed = batch.extensions.generation !== undefined && { keyedBy: batch.producerId };
    const part = {
      transaction,
      number,
      target,
      bytes: batch.bytes.length,
      messages: batch.recordCount,
      ...keyed,
    };
    const fields = { version: batch.version, ...sequencingOf(batch, target) };
    const location = this.#events.stage({ type: 'part', part }, batch.bytes, fields);
    if (part.bytes > CACHE_BYTES / 2) return location;
    const copy = location.log.pool.take(part.bytes);
    batch.bytes.copy(copy);
    this.#cache.set(location.baseOffset, copy);
    this.#cachedBytes += copy.length;
    if (this.#cachedBytes > CACHE_BYTES)
      for (const offset of this.#cache.keys()) if (this.#cachedBytes > CACHE_BYTES / 2) this.#uncache(offset);
    return location;
  }

  /**
   * Chooses the batches for one release, up to `roomBytes`. `endings` are in commit order, and take turns so that a small
   * transaction does not wait for the whole of a large one.
   */
  async choose(endings: readonly QueuedEnd[], roomBytes: number): Promise<ChosenParts> {
    const chosen: ChosenParts = { parts: [], discarded: [], batches: [], tokens: new Set(), bytes: 0 };
    const predecessors = this.#predecessorsAmong(endings);
    for (const ending of endings.toSorted((a, b) => a.turn - b.turn)) {
      if (isFull(chosen)) break;
      if (performance.now() < ending.retryAtMs) continue;
      if (predecessors.get(ending.token)?.some((token) => !chosen.tokens.has(token))) continue;
      try {
        if (await this.#addTo(chosen, ending, roomBytes)) chosen.tokens.add(ending.token);
        else ending.turn = performance.now();
      } catch (error) {
        this.#logs.reportFailedRead(error);
        ending.retryAtMs = performance.now() + RETRY_MS;
      }
    }
    return chosen;
  }

  /** Reads the parts as batches to append, and retries each read until it succeeds. */
  async readForRelease(parts: readonly TransactionPart[]): Promise<ReleasedBatch[]> {
    const batches: ReleasedBatch[] = [];
    for (const part of parts) batches.push(await this.#logs.retry(() => this.#readForRelease(part)));
    return batches;
  }

  /** Returns the parts that have one of these ids. */
  async partsWithIds(ids: ReadonlySet<string>): Promise<TransactionPart[]> {
    const found: TransactionPart[] = [];
    for (const part of this.#events.state.parts) {
      const bytes = await this.#logs.retry(() => this.#take(part));
      const batch = bytes && new Batch(bytes);
      if (batch && ids.has(partIdOf(batch))) found.push(part);
    }
    return found;
  }

  /** Copies old parts to the end of the log, so that a long-prepared transaction does not prevent trimming. */
  async copyOldPartsForward(): Promise<void> {
    const { log, state } = this.#events;
    const parts = state.parts.sort((a, b) => a.offset - b.offset);
    const neededBytes = parts.reduce((sum, { bytes }) => sum + bytes, 0);
    let movedBytes = 0;
    for (const { offset, ...part } of parts) {
      if (movedBytes >= RELEASE_LIMITS.bytes || !pinsTooMuch(this.#logs, log, offset, neededBytes)) return;
      let bytes: Buffer | undefined;
      try {
        bytes = await this.#take({ offset, ...part });
      } catch (error) {
        return this.#logs.reportFailedRead(error);
      }
      if (bytes) {
        const fields = { version: new Batch(bytes).version, isAccepted: true };
        await this.#logs.retry(() => this.#events.stage({ type: 'part', part }, bytes, fields));
      }
      this.#events.hasMoved = true;
      movedBytes += part.bytes;
      this.recycle();
    }
  }

  /** Returns the buffers of the batches read so far to the pool. Those batches must not be used afterwards. */
  recycle(): void {
    for (const buffer of this.#buffersInUse.splice(0)) this.#events.log.pool.give(buffer);
  }

  /** Adds as many of a transaction's parts to the release as fit, and returns whether all of them did. */
  async #addTo(
    chosen: ChosenParts,
    { token, isCommitted, withdrawn }: TransactionEnd,
    roomBytes: number,
  ): Promise<boolean> {
    // Only a producer of version 0.1.0 withdraws batches: it sent their messages again under other numbers.
    const unwanted = new Set(withdrawn);
    for (const part of this.#events.state.partsOf(token).sort((a, b) => a.number - b.number)) {
      if (isFull(chosen)) return false;
      if (!isCommitted || unwanted.has(part.number)) {
        chosen.discarded.push(part);
        this.#uncache(part.offset);
        continue;
      }
      if (chosen.bytes + part.bytes > roomBytes) return false;
      chosen.batches.push(await this.#readForRelease(part));
      chosen.parts.push(part);
      chosen.bytes += part.bytes;
    }
    return true;
  }

  /** For each commit, lists the earlier commits that hold keyed messages from the same producer for the same partition. */
  #predecessorsAmong(endings: readonly TransactionEnd[]): Map<string, string[]> {
    const predecessors = new Map<string, string[]>();
    if (endings.length < 2) return predecessors;
    const lastTokens = new Map<string, string>();
    for (const { token } of endings.filter(({ isCommitted }) => isCommitted)) {
      const earlier: string[] = [];
      for (const { keyedBy, target } of this.#events.state.partsOf(token)) {
        if (keyedBy === undefined) continue;
        const sender = `${keyedBy} ${target}`;
        const last = lastTokens.get(sender) ?? token;
        if (last !== token) earlier.push(last);
        lastTokens.set(sender, token);
      }
      predecessors.set(token, earlier);
    }
    return predecessors;
  }

  async #readForRelease(part: TransactionPart): Promise<ReleasedBatch> {
    const bytes = await this.#take(part);
    return bytes ? releasedPart(new Batch(bytes), part.target) : releasedGap(part.messages, part.target);
  }

  async #take({ offset, bytes, transaction }: TransactionPart): Promise<Buffer | undefined> {
    const cached = this.#uncache(offset);
    if (cached) {
      this.#buffersInUse.push(cached);
      return cached.subarray(0, bytes);
    }
    let body: Buffer | undefined;
    const stretch = { from: offset, to: offset + 1, maxBytes: bytes + 1024 };
    await this.#logs.read(this.#events.log, stretch, ({ records }) => {
      body = Buffer.from(records);
    });
    if (!body) this.#logs.logger.error({ transaction }, 'Damage has taken messages of a transaction');
    return body;
  }

  #uncache(offset: number): Buffer | undefined {
    const bytes = this.#cache.get(offset);
    this.#cache.delete(offset);
    this.#cachedBytes -= bytes?.length ?? 0;
    return bytes;
  }
}

function isFull({ parts, discarded, bytes }: ChosenParts): boolean {
  return bytes >= RELEASE_LIMITS.bytes || parts.length + discarded.length >= RELEASE_LIMITS.parts;
}
