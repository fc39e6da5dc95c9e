import { KIB } from '@metaq/common/protocol';
import { type BatchExtensions, RecordDraft, recordEnd } from '@metaq/common/records';
import { Packing } from '../batching/packing.ts';
import type { Context } from '../context.ts';
import type { Destination } from '../routing/topic-router.ts';

const GROWN_BYTES = 16 * KIB;

/**
 * The messages of one wave that share a destination, as the records of a batch. It has no sequence, and is sent
 * once. One that may or may not have arrived is withdrawn, and its messages are sent in another.
 */
export class Part {
  readonly topic: string;
  readonly destination: Destination;
  /** Of its messages, in their wave. */
  readonly indexes: number[] = [];
  readonly #context: Context;
  #firstNumber = 0;
  #records: Buffer | undefined;
  #bytes = 0;
  #hasTags = false;

  constructor(context: Context, topic: string, destination: Destination) {
    this.#context = context;
    this.topic = topic;
    this.destination = destination;
  }

  add(draft: RecordDraft, index: number, number: number): void {
    if (this.#bytes === 0) this.#firstNumber = number;
    const end = this.#bytes + draft.bytes;
    const records = this.#records && end <= this.#records.length ? this.#records : this.#grow(end);
    draft.write(records, this.#bytes, number - this.#firstNumber);
    this.#bytes = end;
    this.indexes.push(index);
    if (draft.tag !== undefined) this.#hasTags = true;
  }

  encode(transaction: BatchExtensions['transaction']): [header: Buffer, records: Buffer] {
    const { ids, settings } = this.#context;
    const { generation } = this.destination;
    const extensions: BatchExtensions =
      generation === undefined ? { transaction } : { transaction, generation };
    if (this.#hasTags) extensions.tags = true;
    return new Packing(settings.compression, (this.#records as Buffer).subarray(0, this.#bytes)).encode({
      kind: 'staging',
      recordCount: this.indexes.length,
      producerId: ids.producerId,
      firstNumber: this.#firstNumber,
      sequence: 0,
      lowestAwaited: 0,
      extensions,
    });
  }

  /** Its messages, to be routed anew. They keep its memory. */
  drafts(): RecordDraft[] {
    const records = this.#records as Buffer;
    const drafts: RecordDraft[] = [];
    for (let position = 0; position < this.#bytes; position = recordEnd(records, position))
      drafts.push(RecordDraft.of(records, position));
    return drafts;
  }

  /** Once it has been staged. */
  recycle(): void {
    this.#context.buffers.give(this.#records as Buffer);
  }

  #grow(neededBytes: number): Buffer {
    const { buffers } = this.#context;
    const before = this.#records;
    this.#records = buffers.take(
      before ? Math.max(neededBytes, 2 * before.length, this.#floorBytes) : neededBytes,
    );
    if (before) {
      before.copy(this.#records, 0, 0, this.#bytes);
      buffers.give(before);
    }
    return this.#records;
  }

  /** A wave over many partitions has a few messages for each, and must not take much for any. */
  get #floorBytes(): number {
    return Math.min(GROWN_BYTES, 16 * this.#bytes);
  }
}
