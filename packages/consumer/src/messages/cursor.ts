import type { FetchBuffer } from '@metaq/common/client';
import type { Gap } from '@metaq/common/protocol';
import { HAS_TAG, readRecordText, recordEnd } from '@metaq/common/records';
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
    this.#offset++;
    this.#position = recordEnd(context.records, this.#position);
    if (this.#position === context.records.length) {
      this.#context = undefined;
      this.#buffer.shift();
    }
  }

  #findTagged(tags: ReadonlySet<string | undefined>): BatchContext | undefined {
    for (;;) {
      const context = this.#context ?? this.#enterBatch();
      if (!context || tags.has(readRecordText(context.records, this.#position, HAS_TAG))) return context;
      this.#step(context);
    }
  }

  #enterBatch(): BatchContext | undefined {
    for (let head = this.#buffer.head(); head; head = this.#buffer.head()) {
      const { batch, gap, endOffset } = head;
      if (batch && this.#offset < batch.baseOffset + batch.recordCount) {
        const { baseOffset } = batch;
        const context = batchContextOf(this.#partition, batch);
        this.#position = 0;
        for (let skipped = baseOffset; skipped < this.#offset; skipped++) {
          this.#position = recordEnd(context.records, this.#position);
        }
        this.#offset = Math.max(this.#offset, baseOffset);
        this.#context = context;
        return context;
      }
      const fromOffset = this.#offset;
      this.#offset = Math.max(fromOffset, endOffset);
      this.#buffer.shift();
      if (gap && endOffset > fromOffset)
        this.#onGap({ ...gap, fromOffset: Math.max(fromOffset, gap.fromOffset) });
    }
    return undefined;
  }
}
