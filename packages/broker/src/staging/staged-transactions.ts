import { Batch, MetaqError, MIB, messageId, type PartitionRef, type RequestOf } from '@metaq/common/protocol';
import type { Place } from '../replication/term.ts';
import type { Part } from './contents.ts';
import type { EventLog } from './event-log.ts';
import type { Leadership } from './leadership.ts';
import { pinsTooMuch } from './merge.ts';
import { type Outgoing, outgoingGap, outgoingPart } from './released-batches.ts';

export type Ending = RequestOf<'endTransaction'>;

export interface Ended {
  parts: Part[];
  discarded: Part[];
  /** The transactions of which nothing is left after those. */
  tokens: string[];
}

/** It bounds the broker's memory and its snapshots. */
const MAX_PARTS = 100_000;
/** Most transactions end within moments, and are released without a read. */
const CACHE_BYTES = 24 * MIB;
/** Of one release. A larger transaction takes several. */
const RELEASE_LIMITS = { bytes: 4 * MIB, parts: 4096 };

/** The batches of the transactions that are staged on this broker. */
export class StagedTransactions {
  readonly #leadership: Leadership;
  readonly #events: EventLog;
  /** By offset, the oldest first. */
  readonly #cache = new Map<number, Buffer>();
  #cachedBytes = 0;
  readonly #lent: Buffer[] = [];

  constructor(leadership: Leadership, events: EventLog) {
    this.#leadership = leadership;
    this.#events = events;
  }

  add(
    batch: Batch,
    target: PartitionRef,
    [transaction, number]: readonly [string, number, ...unknown[]],
  ): Place {
    if (this.#events.contents.partCount >= MAX_PARTS) {
      throw new MetaqError(
        'LIMIT_EXCEEDED',
        `The broker holds ${MAX_PARTS} batches of unfinished transactions, which is the limit. See "metaq transactions".`,
      );
    }
    const part = { transaction, number, target, bytes: batch.bytes.length, messages: batch.recordCount };
    const place = this.#events.stage({ type: 'part', part }, batch.bytes);
    const copy = place.log.storage.pool.take(part.bytes);
    batch.bytes.copy(copy);
    this.#cache.set(place.baseOffset, copy);
    this.#cachedBytes += copy.length;
    if (this.#cachedBytes > CACHE_BYTES)
      for (const offset of this.#cache.keys()) if (this.#cachedBytes > CACHE_BYTES / 2) this.#uncache(offset);
    return place;
  }

  /** As much of these transactions, in turn, as one release takes. */
  choose(endings: Iterable<Ending>): Ended {
    const ended: Ended = { parts: [], discarded: [], tokens: [] };
    let bytes = 0;
    for (const { token, isCommitted, withdrawn } of endings) {
      const parts = [...(this.#events.contents.transactions.get(token)?.values() ?? [])];
      const unwanted = new Set(withdrawn);
      for (const part of parts.sort((a, b) => a.number - b.number)) {
        if (
          bytes >= RELEASE_LIMITS.bytes ||
          ended.parts.length + ended.discarded.length >= RELEASE_LIMITS.parts
        )
          return ended;
        if (isCommitted && !unwanted.has(part.number)) {
          ended.parts.push(part);
          bytes += part.bytes;
        } else {
          ended.discarded.push(part);
          this.#uncache(part.offset);
        }
      }
      ended.tokens.push(token);
    }
    return ended;
  }

  async outgoing(parts: readonly Part[]): Promise<Outgoing[]> {
    const batches: Outgoing[] = [];
    for (const part of parts) {
      const bytes = await this.#take(part);
      batches.push(
        bytes ? outgoingPart(new Batch(bytes), part.target) : outgoingGap(part.messages, part.target),
      );
    }
    return batches;
  }

  /** The parts whose first message has one of these ids. */
  async among(ids: ReadonlySet<string>): Promise<Part[]> {
    const found: Part[] = [];
    for (const part of this.#events.contents.parts) {
      const bytes = await this.#take(part);
      const batch = bytes && new Batch(bytes);
      if (batch && ids.has(messageId(batch.producerId, batch.firstNumber))) found.push(part);
    }
    return found;
  }

  /** Stages old parts again, so that a transaction that stays prepared does not keep the log from being trimmed. */
  async moveOn(): Promise<void> {
    const { log, contents } = this.#events;
    const parts = contents.parts.sort((a, b) => a.offset - b.offset);
    const neededBytes = parts.reduce((sum, { bytes }) => sum + bytes, 0);
    let movedBytes = 0;
    for (const { offset, ...part } of parts) {
      if (movedBytes >= RELEASE_LIMITS.bytes || !pinsTooMuch(log, offset, neededBytes)) return;
      const bytes = await this.#take({ offset, ...part });
      if (bytes) await this.#leadership.insist(() => this.#events.stage({ type: 'part', part }, bytes));
      this.#events.hasMoved = true;
      movedBytes += part.bytes;
      this.recycle();
    }
  }

  /** The batches that `outgoing` has given may not be used afterwards. */
  recycle(): void {
    for (const buffer of this.#lent.splice(0)) this.#events.log.storage.pool.give(buffer);
  }

  async #take({ offset, bytes, transaction }: Part): Promise<Buffer | undefined> {
    const cached = this.#uncache(offset);
    if (cached) {
      this.#lent.push(cached);
      return cached.subarray(0, bytes);
    }
    let body: Buffer | undefined;
    const stretch = { from: offset, to: offset + 1, maxBytes: bytes + 1024 };
    await this.#leadership.read(this.#events.log, stretch, ({ records }) => {
      body = Buffer.from(records);
    });
    if (!body) this.#leadership.logger.error({ transaction }, 'Damage has taken messages of a transaction');
    return body;
  }

  #uncache(offset: number): Buffer | undefined {
    const bytes = this.#cache.get(offset);
    this.#cache.delete(offset);
    this.#cachedBytes -= bytes?.length ?? 0;
    return bytes;
  }
}
