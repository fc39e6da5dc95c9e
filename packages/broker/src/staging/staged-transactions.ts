import { MetaqError, MIB, type PartitionRef, type RequestOf } from '@metaq/common/protocol';
import { Batch, messageId } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { Part } from './contents.ts';
import type { EventLog } from './event-log.ts';
import type { Leadership } from './leadership.ts';
import { pinsTooMuch } from './merge.ts';
import { type Outgoing, outgoingGap, outgoingPart } from './released-batches.ts';

export type Ending = RequestOf<'endTransaction'>;

/** An ending that waits to be released. Its times are on the monotonic clock. */
export interface QueuedEnding extends Ending {
  /** When it was asked for, or last had a share of a release. The earliest goes first. */
  turn: number;
  /** After a read has failed, it is left alone until then. */
  retryAtMs: number;
}

export interface Ended {
  parts: Part[];
  discarded: Part[];
  /** One for each of `parts`. */
  batches: Outgoing[];
  bytes: number;
  /** The transactions of which nothing is left after those. */
  tokens: Set<string>;
}

/** It bounds the broker's memory and its snapshots. */
const MAX_PARTS = 100_000;
/** Most transactions end within moments, and are released without a read. */
const CACHE_BYTES = 24 * MIB;
/** Of one release. A larger transaction takes several. */
const RELEASE_LIMITS = { bytes: 4 * MIB, parts: 4096 };
const RETRY_MS = 500;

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
  ): BatchLocation {
    if (this.#events.contents.partCount >= MAX_PARTS) {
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
    const place = this.#events.stage({ type: 'part', part }, batch.bytes);
    if (part.bytes > CACHE_BYTES / 2) return place;
    const copy = place.log.pool.take(part.bytes);
    batch.bytes.copy(copy);
    this.#cache.set(place.baseOffset, copy);
    this.#cachedBytes += copy.length;
    if (this.#cachedBytes > CACHE_BYTES)
      for (const offset of this.#cache.keys()) if (this.#cachedBytes > CACHE_BYTES / 2) this.#uncache(offset);
    return place;
  }

  /**
   * As much of these transactions as one release takes, and at most `roomBytes` of their messages. They come in the
   * order of their commits and go by their turns, so that a small one does not wait for all of a large one.
   */
  async choose(endings: readonly QueuedEnding[], roomBytes: number): Promise<Ended> {
    const ended: Ended = { parts: [], discarded: [], batches: [], tokens: new Set(), bytes: 0 };
    const predecessors = this.#predecessorsAmong(endings);
    for (const ending of endings.toSorted((a, b) => a.turn - b.turn)) {
      if (isFull(ended)) break;
      if (performance.now() < ending.retryAtMs) continue;
      if (predecessors.get(ending.token)?.some((token) => !ended.tokens.has(token))) continue;
      try {
        if (await this.#addTo(ended, ending, roomBytes)) ended.tokens.add(ending.token);
        else ending.turn = performance.now();
      } catch (error) {
        this.#leadership.putOff(error);
        ending.retryAtMs = performance.now() + RETRY_MS;
      }
    }
    return ended;
  }

  /** It waits for what cannot be read yet. */
  async outgoing(parts: readonly Part[]): Promise<Outgoing[]> {
    const batches: Outgoing[] = [];
    for (const part of parts) batches.push(await this.#leadership.insist(() => this.#outgoing(part)));
    return batches;
  }

  /** The parts whose first message has one of these ids. */
  async among(ids: ReadonlySet<string>): Promise<Part[]> {
    const found: Part[] = [];
    for (const part of this.#events.contents.parts) {
      const bytes = await this.#leadership.insist(() => this.#take(part));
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
      if (movedBytes >= RELEASE_LIMITS.bytes || !pinsTooMuch(this.#leadership, log, offset, neededBytes))
        return;
      let bytes: Buffer | undefined;
      try {
        bytes = await this.#take({ offset, ...part });
      } catch (error) {
        return this.#leadership.putOff(error);
      }
      if (bytes)
        await this.#leadership.insist(() =>
          this.#events.stage({ type: 'part', part }, bytes, { isAccepted: true }),
        );
      this.#events.hasMoved = true;
      movedBytes += part.bytes;
      this.recycle();
    }
  }

  /** The batches that `outgoing` has given may not be used afterwards. */
  recycle(): void {
    for (const buffer of this.#lent.splice(0)) this.#events.log.pool.give(buffer);
  }

  /** Says whether nothing of the transaction is left. */
  async #addTo(ended: Ended, { token, isCommitted, withdrawn }: Ending, roomBytes: number): Promise<boolean> {
    const unwanted = new Set(withdrawn);
    for (const part of this.#partsOf(token).sort((a, b) => a.number - b.number)) {
      if (isFull(ended)) return false;
      if (!isCommitted || unwanted.has(part.number)) {
        ended.discarded.push(part);
        this.#uncache(part.offset);
        continue;
      }
      if (ended.bytes + part.bytes > roomBytes) return false;
      ended.batches.push(await this.#outgoing(part));
      ended.parts.push(part);
      ended.bytes += part.bytes;
    }
    return true;
  }

  /** By token, the commits that must finish first: earlier ones with its producer's keys for the same partition. */
  #predecessorsAmong(endings: readonly Ending[]): Map<string, string[]> {
    const predecessors = new Map<string, string[]>();
    if (endings.length < 2) return predecessors;
    const lastTokens = new Map<string, string>();
    for (const { token } of endings.filter(({ isCommitted }) => isCommitted)) {
      const earlier: string[] = [];
      for (const { keyedBy, target } of this.#partsOf(token)) {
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

  #partsOf(token: string): Part[] {
    return [...(this.#events.contents.transactions.get(token)?.values() ?? [])];
  }

  async #outgoing(part: Part): Promise<Outgoing> {
    const bytes = await this.#take(part);
    return bytes ? outgoingPart(new Batch(bytes), part.target) : outgoingGap(part.messages, part.target);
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

function isFull({ parts, discarded, bytes }: Ended): boolean {
  return bytes >= RELEASE_LIMITS.bytes || parts.length + discarded.length >= RELEASE_LIMITS.parts;
}
