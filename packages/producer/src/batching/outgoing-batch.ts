import { FULL_BATCH_BYTES, type MetaqError, type Outcome, type Partition } from '@metaq/common/protocol';
import {
  type BatchExtensions,
  type BatchFields,
  DUE_BYTES,
  encodeBatchHeader,
  HAS_KEY,
  messageTooLarge,
  RecordDraft,
  readRecordBytes,
  readRecordText,
  recordEnd,
} from '@metaq/common/records';
import type { Context } from '../context.ts';
import type { SendResult } from '../message.ts';
import type { HeldSend } from '../routing/held-sends.ts';
import type { Recipient } from '../settling/batch-results.ts';
import type { Deadline } from '../settling/deadlines.ts';
import { aborted, failureOf } from '../settling/failures.ts';
import { type Receipt, Receipts } from '../settling/receipts.ts';
import { Packing } from './packing.ts';

/** Messages that any partition may take. */
export const MOVABLE = 0;
/** Messages whose partition the caller or a selector named. */
export const PINNED = 1;
/** Messages whose partition the key layout named. */
export const KEYED = 2;
/** Messages of different lanes meet different fates in an outage, so they never share a batch. */
export type Lane = typeof MOVABLE | typeof PINNED | typeof KEYED;

/** Leaves room in a full request for four batches with their headers. */
export const FULL_RECORDS_BYTES = FULL_BATCH_BYTES / 4 - 128;
const BATCH_OVERHEAD_BYTES = 768;
const MAX_LISTED_TAGS = 16;
const NO_DOUBTS: readonly Partition[] = [];

export interface BatchPlan {
  lane: Lane;
  /** Of the key layout, in the keyed lane. */
  generation: number | undefined;
  deadline: Deadline;
  firstNumber: number;
  capacityBytes: number;
}

/** Records on their way to a broker, from the first `add` until they are acknowledged or given up. */
export class OutgoingBatch {
  readonly lane: Lane;
  readonly deadline: Deadline;
  /** Of the records. */
  bytes = 0;
  isSettled = false;

  // Written by the queue that holds it.
  /** Given when it first leaves for a partition, and good only there. */
  sequence: number | undefined;
  isInFlight = false;
  /** Whether no earlier batch was awaited when it last left. */
  wasFirst = false;
  departures = 0;
  failures = 0;
  /** The partitions where an attempt may have stored it. */
  doubts: readonly Partition[] = NO_DOUBTS;

  readonly #context: Context;
  readonly #generation: number | undefined;
  readonly #firstNumber: number;
  #lastNumber: number;
  #records: Buffer;
  #packing: Packing | undefined;
  #receipts: Receipts;
  #tags: string[] | true | undefined;
  #largestValueBytes = 0;
  #hasSignals = false;

  constructor(context: Context, { lane, generation, deadline, firstNumber, capacityBytes }: BatchPlan) {
    this.#context = context;
    this.lane = lane;
    this.deadline = deadline;
    this.#generation = generation;
    this.#firstNumber = firstNumber;
    this.#lastNumber = firstNumber;
    this.#records = context.buffers.take(capacityBytes);
    this.#receipts = new Receipts(context.ids);
    context.ledger.charge(BATCH_OVERHEAD_BYTES);
  }

  hasRoomFor(draft: RecordDraft): boolean {
    return this.bytes + draft.bytes <= FULL_RECORDS_BYTES;
  }

  accepts(draft: RecordDraft, number: number, deadline: Deadline): boolean {
    return deadline === this.deadline && number > this.#lastNumber && this.hasRoomFor(draft);
  }

  /** Returns the message's promise, unless it comes with a recipient. */
  add(draft: RecordDraft, number: number, recipient: Recipient | undefined): Promise<SendResult> | undefined {
    const end = this.bytes + draft.bytes;
    if (end > this.#records.length) this.#grow(end);
    draft.write(this.#records, this.bytes, number - this.#firstNumber);
    this.bytes = end;
    this.#lastNumber = number;
    if (draft.valueBytes > this.#largestValueBytes) this.#largestValueBytes = draft.valueBytes;
    if (draft.tag !== undefined) this.#noteTag(draft.tag);
    if (recipient?.signal) this.#hasSignals = true;
    return this.#receipts.add(number, draft.id, recipient);
  }

  encode(sequence: number, lowestAwaited: number): [header: Buffer, records: Buffer] {
    const records = this.#records.subarray(0, this.bytes);
    const { isDelayed } = this.#context;
    const fields: BatchFields = {
      kind: isDelayed ? 'staging' : 'data',
      recordCount: this.#receipts.numbers.length,
      producerId: this.#context.ids.producerId,
      firstNumber: this.#firstNumber,
      sequence,
      lowestAwaited,
      extensions: isDelayed ? { ...this.#extensions(), delayed: true } : this.#extensions(),
    };
    if (isDelayed || this.#context.settings.compression === 'none')
      return [encodeBatchHeader(fields, records), records];
    return this.#pack(records).encode(fields);
  }

  acknowledge(partition: Partition, baseOffset: number): void {
    this.#receipts.acknowledge(partition, baseOffset);
    this.#settle();
  }

  fail(reason: MetaqError): void {
    this.#receipts.fail(reason, this.#outcome);
    this.#settle(reason);
  }

  /** Its request has ended, so the socket is done with its bytes. */
  land(): void {
    this.isInFlight = false;
    if (this.isSettled) this.#context.buffers.give(this.#records);
  }

  /** Whether records may be taken out: `partition` does not hold it, and is not about to. */
  isEditableFor(partition: Partition): boolean {
    return !this.isInFlight && !this.doubts.includes(partition);
  }

  collectKeys(keys: Set<string>): void {
    for (let position = 0; position < this.bytes; position = recordEnd(this.#records, position)) {
      const key = readRecordText(this.#records, position, HAS_KEY);
      if (key !== undefined) keys.add(key);
    }
  }

  withdrawKeys(keys: ReadonlySet<string | undefined>, reason: MetaqError): void {
    this.#withdraw((position) =>
      keys.has(readRecordText(this.#records, position, HAS_KEY)) ? reason : undefined,
    );
  }

  /** Ends a batch that is stored nowhere, and gives its messages to `take`, which must copy what it keeps. */
  recall(take: (send: HeldSend) => void): void {
    const { deadline } = this;
    let position = 0;
    for (const { number, waiter } of this.#receipts.separate()) {
      take({ draft: RecordDraft.of(this.#records, position), options: undefined, number, deadline, waiter });
      position = recordEnd(this.#records, position);
    }
    this.#receipts = new Receipts(this.#context.ids);
    this.bytes = 0;
    this.#settle();
  }

  /** A broker refuses a whole batch for one message over its limit. */
  withdrawLargerThan(maxValueBytes: number): void {
    if (this.#largestValueBytes <= maxValueBytes) return;
    this.#largestValueBytes = maxValueBytes;
    this.#withdraw((position) => {
      const length =
        readRecordBytes(this.#records, position).length - (this.#context.isDelayed ? DUE_BYTES : 0);
      return length > maxValueBytes ? messageTooLarge(length, maxValueBytes) : undefined;
    });
  }

  /** Fails the aborted sends. Where it is too late to take a message out, only the waiting ends. */
  dropAborted(partition: Partition): void {
    if (!this.#hasSignals || this.isSettled) return;
    const receipts = this.#receipts;
    const reasonAt = (index: number): MetaqError | undefined => {
      const signal = receipts.waiterAt(index)?.signal;
      return signal?.aborted ? aborted(signal) : undefined;
    };
    if (this.isEditableFor(partition)) {
      this.#withdraw((_, index) => reasonAt(index));
      return;
    }
    for (const index of receipts.numbers.keys()) {
      const reason = reasonAt(index);
      if (reason) receipts.waiterAt(index)?.settle(failureOf(reason, 'unknown', receipts.idAt(index)));
    }
  }

  /** Fails the records for which `judge` has a reason, and closes up the rest. */
  #withdraw(judge: (position: number, index: number) => MetaqError | undefined): void {
    const reasons: (MetaqError | undefined)[] = [];
    for (let position = 0; position < this.bytes; position = recordEnd(this.#records, position)) {
      reasons.push(judge(position, reasons.length));
    }
    if (!reasons.some(Boolean)) return;

    const { ids, ledger } = this.#context;
    const receipts = this.#receipts.separate();
    this.#receipts = new Receipts(ids);
    this.bytes = 0;
    let position = 0;
    for (const [index, reason] of reasons.entries()) {
      const { number, id, waiter } = receipts[index] as Receipt;
      const end = recordEnd(this.#records, position);
      if (reason) {
        waiter.settle(failureOf(reason, this.#outcome, id ?? ids.of(number)));
        ledger.settle([number], end - position, reason);
      } else {
        this.bytes += this.#records.copy(this.#records, this.bytes, position, end);
        this.#receipts.add(number, id, waiter);
      }
      position = end;
    }
    if (this.bytes === 0) this.#settle();
  }

  get #outcome(): Outcome {
    return this.isInFlight || this.doubts.length > 0 ? 'unknown' : 'not-written';
  }

  #settle(failure?: MetaqError): void {
    const { buffers, ledger } = this.#context;
    this.isSettled = true;
    if (!this.isInFlight) buffers.give(this.#records);
    ledger.charge(-BATCH_OVERHEAD_BYTES - (this.#packing?.ownBytes ?? 0));
    ledger.settle(this.#receipts.numbers, this.bytes, failure);
  }

  /** A batch that has left takes no more records, so one of the same size is the same. */
  #pack(records: Buffer): Packing {
    if (this.#packing?.unpackedBytes === records.length) return this.#packing;
    const { ledger, settings } = this.#context;
    const packing = new Packing(settings.compression, records);
    ledger.charge(packing.ownBytes - (this.#packing?.ownBytes ?? 0));
    this.#packing = packing;
    return packing;
  }

  #grow(neededBytes: number): void {
    const { buffers } = this.#context;
    const larger = buffers.take(Math.max(neededBytes, 2 * this.#records.length));
    this.#records.copy(larger, 0, 0, this.bytes);
    buffers.give(this.#records);
    this.#records = larger;
  }

  #noteTag(tag: string): void {
    this.#tags ??= [];
    if (this.#tags === true || this.#tags.includes(tag)) return;
    if (this.#tags.push(tag) > MAX_LISTED_TAGS) this.#tags = true;
  }

  #extensions(): BatchExtensions | undefined {
    const generation = this.#generation;
    const tags = this.#tags;
    const { via } = this.#context.settings;
    if (via) return { via, ...(generation !== undefined && { generation }), ...(tags && { tags }) };
    if (generation === undefined) return tags && { tags };
    return tags ? { generation, tags } : { generation };
  }
}
