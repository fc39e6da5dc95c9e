import { FULL_BATCH_BYTES, type MetaqError, type Outcome, type Partition } from '@metaq/common/protocol';
import {
  type BatchExtensions,
  type BatchFields,
  encodeBatchHeader,
  encodeRecordTable,
  maxTableBytes,
  messageTooLarge,
  RecordDraft,
  RecordWriter,
  readCreatedAt,
  readRecordBytes,
  readRecordKey,
  recordEnd,
} from '@metaq/common/records';
import type { SendResult } from '../message.ts';
import { aborted, failureOf } from '../send-errors.ts';
import { CompressedRecords } from './compressed-records.ts';
import type { BatchingContext, BatchTransaction } from './context.ts';
import { BatchPromises, type SeparatedMessage } from './results/batch-promises.ts';
import type { Deadline } from './results/delivery-timeouts.ts';
import type { ResultRecipient, SendCallback } from './results/recipients.ts';

/** The placement of messages that may go to any partition. */
export const MOVABLE = 0;
/** The placement of messages whose partition the caller or a selector function chose. */
export const NAMED = 1;
/** The placement of messages whose partition follows from their key. */
export const KEYED = 2;
/** How a message's partition was chosen. A batch has only one placement, because each is handled differently in an outage. */
export type Placement = typeof MOVABLE | typeof NAMED | typeof KEYED;

/** The size of a full batch's records. Four such batches and their headers fit in one request. */
export const FULL_RECORDS_BYTES = FULL_BATCH_BYTES / 4 - 128;
/** A record's offset, its time and its row in the table add at most this to its draft's size. */
const MAX_PLACE_BYTES = 24;
const BATCH_OVERHEAD_BYTES = 768;
const MAX_LISTED_TAGS = 16;
const NOWHERE: readonly Partition[] = [];

/** A message that is in no batch, because it has no partition yet or was taken back from one. */
export interface UnbatchedSend {
  draft: RecordDraft;
  number: number;
  deadline: Deadline;
  callback: SendCallback;
  transaction: BatchTransaction | undefined;
}

export interface OutgoingBatchOptions {
  placement: Placement;
  transaction: BatchTransaction | undefined;
  /** For keyed messages, the generation of the key layout that chose the partition. */
  generation: number | undefined;
  deadline: Deadline;
  firstNumber: number;
  capacityBytes: number;
}

/** One batch on its way to a broker. It owns the records and their promises until they are acknowledged or have failed. */
export class OutgoingBatch {
  readonly placement: Placement;
  readonly transaction: BatchTransaction | undefined;
  readonly deadline: Deadline;
  /** The size of the records, and the most that their table can take. */
  bytes = 0;
  isSettled = false;

  // The partition queue that holds the batch writes the following public fields.
  /** The sequence number, which is assigned when the batch is first sent to a partition and is valid only there. */
  sequence: number | undefined;
  isInFlight = false;
  /** Whether the batch had the lowest unacknowledged sequence number when it was last sent. */
  wasFirst = false;
  attempts = 0;
  failures = 0;
  /** The partitions where an attempt with an unknown outcome may have stored the batch. */
  maybeStoredIn: readonly Partition[] = NOWHERE;
  /** Its broker may have stored it while another replica stood by. That replica will know, so the batch stays there. */
  awaitsTakeover = false;

  readonly #context: BatchingContext;
  readonly #options: OutgoingBatchOptions;
  /** The batch's number in its transaction. It never changes, so a broker keeps one copy even if the sequence does. */
  #part: number | undefined;
  #lastNumber: number;
  #writer: RecordWriter;
  /** What the messages' drafts were charged, which leaves out the few bytes that their places in the batch add. */
  #chargedBytes = 0;
  #dueTimesMs: number[] | undefined;
  #compressed: CompressedRecords | undefined;
  #promises: BatchPromises;
  #tags: string[] | true | undefined;
  #largestValueBytes = 0;
  #hasSignals = false;

  constructor(context: BatchingContext, options: OutgoingBatchOptions) {
    this.#context = context;
    this.placement = options.placement;
    this.transaction = options.transaction;
    this.deadline = options.deadline;
    this.#options = options;
    this.#lastNumber = options.firstNumber;
    this.#writer = new RecordWriter(options.capacityBytes, context.buffers);
    this.#promises = this.#newPromises();
    context.pending.charge(BATCH_OVERHEAD_BYTES);
  }

  hasRoomFor(draft: RecordDraft): boolean {
    return this.bytes + draft.bytes + MAX_PLACE_BYTES <= FULL_RECORDS_BYTES;
  }

  accepts(draft: RecordDraft, number: number, deadline: Deadline): boolean {
    return (
      this.attempts === 0 && deadline === this.deadline && number > this.#lastNumber && this.hasRoomFor(draft)
    );
  }

  /** Adds a message and returns its promise, or undefined if `recipient` takes its outcome. */
  add(
    draft: RecordDraft,
    number: number,
    recipient: ResultRecipient | undefined,
  ): Promise<SendResult> | undefined {
    const writer = this.#writer;
    writer.add(draft);
    this.bytes = writer.bytes + maxTableBytes(writer.recordCount, draft.dueMs !== undefined);
    this.#chargedBytes += draft.bytes;
    if (draft.dueMs !== undefined) {
      this.#dueTimesMs ??= [];
      this.#dueTimesMs.push(draft.dueMs);
    }
    this.#lastNumber = number;
    if (draft.valueBytes > this.#largestValueBytes) this.#largestValueBytes = draft.valueBytes;
    if (draft.tag !== undefined) this.#noteTag(draft.tag);
    if (recipient?.signal) this.#hasSignals = true;
    return this.#promises.add(number, draft.id, recipient);
  }

  encode(brokerId: number, sequence: number, lowestAwaited: number): [header: Buffer, records: Buffer] {
    const { records, recordCount, baseTimestampMs, maxTimestampMs } = this.#writer;
    const { firstNumber } = this.#options;
    const { kind, settings } = this.#context;
    const fields: BatchFields = {
      kind: kind === 'plain' ? 'data' : 'staging',
      recordCount,
      producerId: this.#context.ids.producerId,
      firstNumber,
      sequence,
      lowestAwaited,
      extensions: this.#extensions(brokerId),
      table: encodeRecordTable(this.#promises.numbers, firstNumber, this.#dueTimesMs),
      baseTimestampMs,
      maxTimestampMs,
    };
    if (kind === 'delayed' || settings.compression === 'none')
      return [encodeBatchHeader(fields, records), records];
    return this.#pack(records).encode(fields);
  }

  acknowledge(partition: Partition, baseOffset: number): void {
    this.transaction?.onStaged(partition);
    this.#promises.acknowledge(partition, baseOffset);
    this.#settle();
  }

  fail(reason: MetaqError): void {
    this.#promises.fail(reason, this.#outcome);
    this.#settle(reason);
  }

  /** Records that the batch's request has ended, so the socket no longer uses its bytes. */
  onRequestEnded(): void {
    this.isInFlight = false;
    if (this.isSettled) this.#writer.release();
  }

  /** Whether records may be removed, which is so only if `partition` has not stored the batch and cannot be storing it. */
  isEditableFor(partition: Partition): boolean {
    return !this.isInFlight && !this.maybeStoredIn.includes(partition);
  }

  collectKeys(keys: Set<string>): void {
    for (const key of this.#mapRecords(readRecordKey)) if (key !== undefined) keys.add(key);
  }

  failKeys(keys: ReadonlySet<string | undefined>, reason: MetaqError): void {
    this.#failEach(this.#mapRecords(readRecordKey).map((key) => (keys.has(key) ? reason : undefined)));
  }

  /** Dissolves a batch that no broker has stored, and passes each message to `take`, which must copy what it keeps. */
  recall(take: (send: UnbatchedSend) => void): void {
    const { deadline, transaction } = this;
    this.#empty(({ number, callback }, draft) => take({ draft, number, deadline, callback, transaction }));
    this.#settle();
  }

  /** Fails the messages that exceed the broker's limit, since one of them would make it refuse the whole batch. */
  failLargerThan(maxValueBytes: number): void {
    if (this.#largestValueBytes <= maxValueBytes) return;
    this.#largestValueBytes = maxValueBytes;
    const lengths = this.#mapRecords((records, position) => readRecordBytes(records, position)?.length ?? 0);
    this.#failEach(
      lengths.map((bytes) => (bytes > maxValueBytes ? messageTooLarge(bytes, maxValueBytes) : undefined)),
    );
  }

  /** Fails the sends whose signal or transaction is aborted. A message that may be stored stays in the batch. */
  dropAborted(partition: Partition): void {
    if (this.transaction?.failure && !this.isSettled) this.fail(this.transaction.failure);
    if (!this.#hasSignals || this.isSettled) return;
    const promises = this.#promises;
    const reasonAt = (index: number): MetaqError | undefined => {
      const signal = promises.callbackAt(index)?.signal;
      return signal?.aborted ? aborted(signal) : undefined;
    };
    if (this.isEditableFor(partition)) {
      this.#failEach(promises.numbers.map((_, index) => reasonAt(index)));
      return;
    }
    for (const index of promises.numbers.keys()) {
      const reason = reasonAt(index);
      if (reason) promises.callbackAt(index)?.settle(failureOf(reason, this.#outcome, promises.idAt(index)));
    }
  }

  #mapRecords<T>(read: (records: Buffer, position: number) => T): T[] {
    const { records } = this.#writer;
    const results: T[] = [];
    for (let position = 0; position < records.length; position = recordEnd(records, position))
      results.push(read(records, position));
    return results;
  }

  /** Fails each message that has a reason at its index, and writes the others again at consecutive offsets. */
  #failEach(reasons: (MetaqError | undefined)[]): void {
    if (!reasons.some(Boolean)) return;
    const { ids, pending } = this.#context;
    this.#empty(({ number, id, callback }, draft, index) => {
      const reason = reasons[index];
      if (!reason) return void this.add(draft, number, callback);
      callback.settle(failureOf(reason, this.#outcome, id ?? ids.of(number)));
      pending.settle([number], draft.bytes, reason, this.transaction);
    });
    if (this.bytes === 0) this.#settle();
  }

  /** Takes all the messages out of the batch, and then passes each to `take`. A draft is valid only during its call. */
  #empty(take: (message: SeparatedMessage, draft: RecordDraft, index: number) => void): void {
    const writer = this.#writer;
    const times = { baseTimestampMs: writer.baseTimestampMs, appendTimeMs: 0 };
    const drafts = this.#mapRecords((records, position) =>
      RecordDraft.of(records, position, readCreatedAt(times, records, position)),
    );
    const dueTimesMs = this.#dueTimesMs;
    const messages = this.#promises.separate();
    this.#promises = this.#newPromises();
    this.#writer = new RecordWriter(0, this.#context.buffers);
    this.bytes = 0;
    this.#chargedBytes = 0;
    this.#dueTimesMs = undefined;
    this.#context.pending.charge(-(this.#compressed?.ownBytes ?? 0));
    this.#compressed = undefined;
    for (const [index, draft] of drafts.entries()) {
      draft.dueMs = dueTimesMs?.[index];
      take(messages[index] as SeparatedMessage, draft, index);
    }
    if (!this.isInFlight) writer.release();
  }

  #newPromises(): BatchPromises {
    return new BatchPromises(
      this.#context.ids,
      this.#context.kind === 'plain',
      this.transaction !== undefined,
    );
  }

  /** A failed message aborts its transaction, so it is never delivered even if a broker has staged it. */
  get #outcome(): Outcome {
    return !this.transaction && (this.isInFlight || this.maybeStoredIn.length > 0)
      ? 'unknown'
      : 'not-written';
  }

  #settle(failure?: MetaqError): void {
    const { pending } = this.#context;
    this.isSettled = true;
    if (!this.isInFlight) this.#writer.release();
    pending.charge(-BATCH_OVERHEAD_BYTES - (this.#compressed?.ownBytes ?? 0));
    pending.settle(this.#promises.numbers, this.#chargedBytes, failure, this.transaction);
  }

  /** Compresses the records once. After the first attempt they change only through `#empty`. */
  #pack(records: Buffer): CompressedRecords {
    if (this.#compressed) return this.#compressed;
    const { pending, settings } = this.#context;
    this.#compressed = new CompressedRecords(settings.compression, records);
    pending.charge(this.#compressed.ownBytes);
    return this.#compressed;
  }

  #noteTag(tag: string): void {
    this.#tags ??= [];
    if (this.#tags === true || this.#tags.includes(tag)) return;
    if (this.#tags.push(tag) > MAX_LISTED_TAGS) this.#tags = true;
  }

  #extensions(brokerId: number): BatchExtensions | undefined {
    const { kind, settings } = this.#context;
    const extensions: BatchExtensions = {};
    if (settings.via) extensions.via = settings.via;
    if (this.#options.generation !== undefined) extensions.generation = this.#options.generation;
    if (this.#tags) extensions.tags = this.#tags;
    if (kind === 'delayed') extensions.delayed = true;
    if (this.transaction) {
      this.#part ??= this.transaction.nextPart();
      extensions.transaction = this.transaction.onSending(brokerId, this.#part);
    }
    return Object.keys(extensions).length > 0 ? extensions : undefined;
  }
}
