import type { FetchBuffer } from '@metaq/common/client';
import type { Gap } from '@metaq/common/protocol';
import { type Batch, readOffsetDelta, readRecordTag, recordEnd } from '@metaq/common/records';
import {
  type BatchContext,
  batchContextOf,
  type Message,
  messageAt,
  type PartitionContext,
} from './message.ts';

/** Walks through the batches of a fetch buffer message by message, and owns the read position. It skips unwanted tags. */
export class MessageCursor {
  #offset: number;
  readonly #partition: PartitionContext;
  readonly #buffer: Pick<FetchBuffer, 'head' | 'shift'>;
  readonly #tags: ReadonlySet<string | undefined> | undefined;
  readonly #onGap: (gap: Gap) => void;
  /** The batch at the head of the buffer, while it has messages left. */
  #context: BatchContext | undefined;
  #position = 0;
  #endOffset = 0;
  /** The base offset of that batch, if its records leave out some of its offsets. */
  #sparseBaseOffset: number | undefined;

  constructor(
    partition: PartitionContext,
    buffer: Pick<FetchBuffer, 'head' | 'shift'>,
    offset: number,
    onGap: (gap: Gap) => void,
    tags?: readonly string[],
  ) {
    this.#partition = partition;
    this.#buffer = buffer;
    this.#tags = tags && new Set(tags);
    this.#offset = offset;
    this.#onGap = onGap;
  }

  /** Every offset below this has been returned by `next`, or was skipped. */
  get offset(): number {
    return this.#offset;
  }

  /** Returns the next message, if it has been fetched. */
  next(): Message | undefined {
    const context = this.#tags ? this.#findTagged(this.#tags) : (this.#context ?? this.#enterBatch());
    if (!context) return undefined;
    const message = messageAt(context, this.#position, this.#offset);
    this.#step(context);
    return message;
  }

  /** Drops the reference to the current batch. The next read looks at the buffer's head again. */
  forgetBatch(): void {
    this.#context = undefined;
  }

  /** The caller moves the fetch buffer too. */
  moveTo(offset: number): void {
    this.#offset = offset;
  }

  #step(context: BatchContext): void {
    const { records } = context;
    this.#position = recordEnd(records, this.#position);
    if (this.#position >= records.length) {
      this.#offset = this.#endOffset;
      this.#context = undefined;
      this.#buffer.shift();
    } else if (this.#sparseBaseOffset === undefined) this.#offset++;
    else this.#offset = this.#sparseBaseOffset + readOffsetDelta(records, this.#position);
  }

  #findTagged(tags: ReadonlySet<string | undefined>): BatchContext | undefined {
    for (;;) {
      const context = this.#context ?? this.#enterBatch();
      if (!context || tags.has(readRecordTag(context.records, this.#position))) return context;
      this.#step(context);
    }
  }

  /** Moves to the batch's first message at or after the read offset, and returns false if it has none. */
  #findOffsetIn(batch: Batch): boolean {
    const { baseOffset, endOffset } = batch;
    const context = batchContextOf(this.#partition, batch);
    const { records } = context;
    for (let position = 0; position < records.length; position = recordEnd(records, position)) {
      const offset = baseOffset + readOffsetDelta(records, position);
      if (offset < this.#offset) continue;
      this.#context = context;
      this.#position = position;
      this.#offset = offset;
      this.#endOffset = endOffset;
      this.#sparseBaseOffset = endOffset - baseOffset === batch.recordCount ? undefined : baseOffset;
      return true;
    }
    return false;
  }

  #enterBatch(): BatchContext | undefined {
    for (let head = this.#buffer.head(); head; head = this.#buffer.head()) {
      const { batch, gap, endOffset } = head;
      if (batch && this.#offset < endOffset && this.#findOffsetIn(batch)) return this.#context;
      const fromOffset = this.#offset;
      this.#offset = Math.max(fromOffset, endOffset);
      this.#buffer.shift();
      if (gap && endOffset > fromOffset)
        this.#onGap({ ...gap, fromOffset: Math.max(fromOffset, gap.fromOffset) });
    }
    return undefined;
  }
}
