import type { FetchBuffer } from '@metaq/common/client';
import type { Gap } from '@metaq/common/protocol';
import { HAS_TAG, readRecordText, recordEnd } from '@metaq/common/records';
import { type Message, messageAt, type Origin, originOf, type Source } from './message.ts';

/** Walks a feed's batches, message by message. Given tags, it passes over the messages that have none of them. */
export class Cursor {
  /** Everything below has been returned by `next`, or was no message for it. */
  offset: number;
  readonly #place: Source;
  readonly #feed: Pick<FetchBuffer, 'head' | 'shift'>;
  readonly #tags: ReadonlySet<string | undefined> | undefined;
  readonly #onGap: (gap: Gap) => void;
  /** The batch at the feed's head, while it has messages left. */
  #origin: Origin | undefined;
  #position = 0;

  constructor(
    place: Source,
    feed: Pick<FetchBuffer, 'head' | 'shift'>,
    offset: number,
    onGap: (gap: Gap) => void,
    tags?: readonly string[],
  ) {
    this.#place = place;
    this.#feed = feed;
    this.#tags = tags && new Set(tags);
    this.offset = offset;
    this.#onGap = onGap;
  }

  /** The next message, if it has been fetched. */
  next(): Message | undefined {
    const origin = this.#tags ? this.#findTagged(this.#tags) : (this.#origin ?? this.#enterBatch());
    if (!origin) return undefined;
    const message = messageAt(origin, this.#position, this.offset);
    this.#step(origin);
    return message;
  }

  /** Lets go of a batch that the feed has dropped. */
  forgetBatch(): void {
    this.#origin = undefined;
  }

  #step(origin: Origin): void {
    this.offset++;
    this.#position = recordEnd(origin.records, this.#position);
    if (this.#position === origin.records.length) {
      this.#origin = undefined;
      this.#feed.shift();
    }
  }

  #findTagged(tags: ReadonlySet<string | undefined>): Origin | undefined {
    for (;;) {
      const origin = this.#origin ?? this.#enterBatch();
      if (!origin || tags.has(readRecordText(origin.records, this.#position, HAS_TAG))) return origin;
      this.#step(origin);
    }
  }

  #enterBatch(): Origin | undefined {
    for (let head = this.#feed.head(); head; head = this.#feed.head()) {
      const { batch, gap, endOffset } = head;
      if (batch && this.offset < batch.baseOffset + batch.recordCount) {
        const { baseOffset } = batch;
        const origin = originOf(this.#place, batch);
        this.#position = 0;
        for (let skipped = baseOffset; skipped < this.offset; skipped++) {
          this.#position = recordEnd(origin.records, this.#position);
        }
        this.offset = Math.max(this.offset, baseOffset);
        this.#origin = origin;
        return origin;
      }
      const fromOffset = this.offset;
      this.offset = Math.max(fromOffset, endOffset);
      this.#feed.shift();
      if (gap && endOffset > fromOffset)
        this.#onGap({ ...gap, fromOffset: Math.max(fromOffset, gap.fromOffset) });
    }
    return undefined;
  }
}
