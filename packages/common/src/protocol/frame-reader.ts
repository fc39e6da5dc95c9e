import { MetaqError, messageOf } from './errors.ts';
import { FRAME_PREFIX_BYTES, TLS_HANDSHAKE } from './frame.ts';
import { KIB } from './limits.ts';
import { unpackPlain } from './msgpack.ts';

const HTTP_REPLY = Buffer.from('HTTP');

/** Lends memory for frames that take more than one read. */
export interface FrameMemory {
  /** Returns a buffer of at least `bytes`, or `undefined` if memory is short. The next `push` then asks again. */
  take(bytes: number): Buffer | undefined;
  give(buffer: Buffer): void;
}

export interface FrameReaderOptions {
  /** The limits are read again for each frame, so the owner may change them. */
  limits: { maxHeaderBytes: number; maxHeaderItems?: number; maxBodyBytes: number };
  /** With `memory`, a body is valid only during `onFrame`. Without it, the receiver may keep the body. */
  memory?: FrameMemory;
  onFrame(header: unknown, body: Buffer): void;
}

// Every reader has finished with these bytes by the time it returns, so one buffer serves them all.
const scratch = Buffer.allocUnsafeSlow(64 * KIB);
const NOTHING = Buffer.alloc(0);

/** Splits a byte stream into frames, and holds the incomplete one. A large frame is read straight into its own buffer. */
export class FrameReader {
  readonly #options: FrameReaderOptions;
  /** Holds the first bytes of a frame that has no buffer yet. */
  #stash: Buffer = NOTHING;
  #partial: { buffer: Buffer; filled: number; length: number } | undefined;
  /** This is the unfilled end of the partial frame, as `space` last returned it. */
  #offered: Buffer | undefined;
  #isFirst = true;

  constructor(options: FrameReaderOptions) {
    this.#options = options;
  }

  /** True while a frame waits for memory. Nothing more should be read from the socket until it has some. */
  get isStarved(): boolean {
    return this.#stash.length >= FRAME_PREFIX_BYTES;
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
      this.#deliver(partial.buffer, 0, false);
      this.#options.memory?.give(partial.buffer);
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
    while (end - position >= FRAME_PREFIX_BYTES) {
      const length = this.#lengthAt(bytes, position);
      if (position + length > end) {
        const { memory } = this.#options;
        const buffer = memory ? memory.take(length) : Buffer.allocUnsafe(length);
        if (!buffer) break;
        this.#partial = { buffer, filled: bytes.copy(buffer, 0, position, end), length };
        return;
      }
      if (length > FRAME_PREFIX_BYTES) this.#deliver(bytes, position, !this.#options.memory);
      position += length;
    }
    if (position < end) this.#stash = Buffer.from(bytes.subarray(position, end));
  }

  #lengthAt(bytes: Buffer, position: number): number {
    const headerBytes = bytes.readUInt32LE(position);
    const bodyBytes = bytes.readUInt32LE(position + 4);
    const { maxHeaderBytes, maxBodyBytes } = this.#options.limits;
    if (this.#isFirst && TLS_HANDSHAKE.equals(bytes.subarray(position, position + TLS_HANDSHAKE.length)))
      throw new MetaqError('TLS_FAILED', 'The peer speaks TLS, and this end has no [tls] section.');
    if (this.#isFirst && HTTP_REPLY.equals(bytes.subarray(position, position + HTTP_REPLY.length)))
      throw new MetaqError(
        'BAD_FRAME',
        "The peer speaks HTTP. Clients need a broker's serverPort, 8123 by default.",
      );
    this.#isFirst = false;
    if (headerBytes > maxHeaderBytes) {
      throw badFrame(
        `has a header of ${headerBytes} bytes, and the limit is ${maxHeaderBytes}. Is the peer metaq?`,
      );
    }
    if (bodyBytes > maxBodyBytes)
      throw badFrame(`has a body of ${bodyBytes} bytes, and the limit is ${maxBodyBytes}.`);
    return FRAME_PREFIX_BYTES + headerBytes + bodyBytes;
  }

  #deliver(bytes: Buffer, position: number, copiesBody: boolean): void {
    const headerStart = position + FRAME_PREFIX_BYTES;
    const bodyStart = headerStart + bytes.readUInt32LE(position);
    const bodyBytes = bytes.readUInt32LE(position + 4);
    let header: unknown;
    try {
      header = unpackPlain(bytes.subarray(headerStart, bodyStart), this.#options.limits.maxHeaderItems);
    } catch (error) {
      throw badFrame(`has a header that is not msgpack within the limits: ${messageOf(error).slice(0, 100)}`);
    }
    const body = bodyBytes === 0 ? NOTHING : bytes.subarray(bodyStart, bodyStart + bodyBytes);
    this.#options.onFrame(header, copiesBody && bodyBytes > 0 ? Buffer.from(body) : body);
  }
}

function badFrame(fault: string): MetaqError {
  return new MetaqError('BAD_FRAME', `A frame ${fault}`);
}
