import { KIB } from './limits.ts';

/** Lends memory for frames that take more than one read. */
export interface FrameMemory {
  /** Returns a buffer of at least `bytes`, or `undefined` if memory is short. The next `push` then asks again. */
  take(bytes: number): Buffer | undefined;
  give(buffer: Buffer): void;
}

/** Describes the frames of a protocol, each of which starts with a prefix that tells its length. */
export interface FrameFormat {
  prefixBytes: number;
  /** Returns the length of the frame at `position`, with its prefix. It throws if the frame must be refused. */
  lengthAt(bytes: Buffer, position: number): number;
  /** The frame is valid only during this call, unless it has a buffer of its own that no `FrameMemory` has lent. */
  onFrame(bytes: Buffer, start: number, end: number, hasOwnBuffer: boolean): void;
}

// Every splitter has finished with these bytes by the time it returns, so one buffer serves them all.
const scratch = Buffer.allocUnsafeSlow(64 * KIB);
const NOTHING = Buffer.alloc(0);

/** Splits a byte stream into frames, and holds the incomplete one. A large frame is read straight into its own buffer. */
export class FrameSplitter {
  readonly #format: FrameFormat;
  readonly #memory: FrameMemory | undefined;
  /** Holds the first bytes of a frame that has no buffer yet. */
  #stash: Buffer = NOTHING;
  #partial: { buffer: Buffer; filled: number; length: number } | undefined;
  /** This is the unfilled end of the partial frame, as `space` last returned it. */
  #offered: Buffer | undefined;

  constructor(format: FrameFormat, memory: FrameMemory | undefined) {
    this.#format = format;
    this.#memory = memory;
  }

  /** True while a frame waits for memory. Nothing more should be read from the socket until it has some. */
  get isStarved(): boolean {
    return this.#stash.length >= this.#format.prefixBytes;
  }

  /** Returns the buffer into which the next socket read should put its bytes. */
  space(): Buffer {
    this.#offered = this.#partial?.buffer.subarray(this.#partial.filled, this.#partial.length);
    return this.#offered ?? scratch;
  }

  /** Takes the first `length` bytes of `buffer`, which may be one that `space` returned. */
  push(buffer: Buffer, length = buffer.length): void {
    let position = 0;
    const partial = this.#partial;
    if (partial) {
      position = Math.min(length, partial.length - partial.filled);
      if (buffer !== this.#offered) buffer.copy(partial.buffer, partial.filled, 0, position);
      partial.filled += position;
      if (partial.filled < partial.length) return;
      this.#partial = undefined;
      this.#format.onFrame(partial.buffer, 0, partial.length, true);
      this.#memory?.give(partial.buffer);
    }
    if (this.#stash.length === 0) {
      this.#cut(buffer, position, length);
    } else {
      const joined = Buffer.concat([this.#stash, buffer.subarray(0, length)]);
      this.#stash = NOTHING;
      this.#cut(joined, 0, joined.length);
    }
  }

  #cut(bytes: Buffer, start: number, end: number): void {
    let position = start;
    while (end - position >= this.#format.prefixBytes) {
      const length = this.#format.lengthAt(bytes, position);
      if (position + length > end) {
        const buffer = this.#memory ? this.#memory.take(length) : Buffer.allocUnsafe(length);
        if (!buffer) break;
        this.#partial = { buffer, filled: bytes.copy(buffer, 0, position, end), length };
        return;
      }
      this.#format.onFrame(bytes, position, position + length, false);
      position += length;
    }
    if (position < end) this.#stash = Buffer.from(bytes.subarray(position, end));
  }
}
