import { isUtf8 } from 'node:buffer';

/** Stands for a line that was past the limit, and was not kept. */
export const TOO_LONG = Symbol('too long');

/** A line is text if it is UTF-8, and otherwise its bytes. */
export type Line = string | Buffer | typeof TOO_LONG;

const LF = 0x0a;
const CR = 0x0d;

/** Cuts a stream of chunks into the values of messages. */
export interface Splitter {
  /** The values that this chunk ends. */
  push(chunk: Buffer): Line[];
  /** The value that the end of the input ends, if there is one. */
  end(): Line[];
}

/** Takes all the input as one value of bytes. */
export class WholeInput implements Splitter {
  readonly #input: PendingBytes;

  constructor(maxBytes: number) {
    this.#input = new PendingBytes(maxBytes);
  }

  push(chunk: Buffer): Line[] {
    this.#input.add(chunk);
    return [];
  }

  end(): Line[] {
    return [this.#input.take()];
  }
}

/** Cuts the input into lines that end in LF or CRLF. */
export class LineSplitter implements Splitter {
  readonly #begun: PendingBytes;

  /** `maxBytes` bounds what it keeps from one chunk to the next. */
  constructor(maxBytes: number) {
    this.#begun = new PendingBytes(maxBytes);
  }

  push(chunk: Buffer): Line[] {
    const first = chunk.indexOf(LF);
    this.#begun.add(first < 0 ? chunk : chunk.subarray(0, first));
    if (first < 0) return [];
    const last = chunk.lastIndexOf(LF);
    const bytes = this.#begun.take();
    const ended = bytes === TOO_LONG ? bytes : lineOf(bytes);
    this.#begun.add(chunk.subarray(last + 1));
    return first < last ? [ended, ...split(chunk.subarray(first + 1, last))] : [ended];
  }

  /** No LF follows the last line, so a CR at its end is part of it. */
  end(): Line[] {
    const bytes = this.#begun.take();
    if (bytes === TOO_LONG) return [bytes];
    return bytes.length > 0 ? [textOrBytes(bytes)] : [];
  }
}

/** The bytes of a value that has begun. Past the limit, they are only counted. */
class PendingBytes {
  readonly #maxBytes: number;
  #chunks: Buffer[] = [];
  #length = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  add(bytes: Buffer): void {
    this.#length += bytes.length;
    if (this.#length > this.#maxBytes) this.#chunks = [];
    else this.#chunks.push(bytes);
  }

  take(): Buffer | typeof TOO_LONG {
    const bytes = this.#length > this.#maxBytes ? TOO_LONG : Buffer.concat(this.#chunks);
    this.#chunks = [];
    this.#length = 0;
    return bytes;
  }
}

function split(bytes: Buffer): Line[] {
  // One decoding for the whole chunk is several times as fast as one a line.
  if (isUtf8(bytes)) {
    const lines = bytes.toString().split('\n');
    return bytes.includes(CR) ? lines.map((line) => (line.endsWith('\r') ? line.slice(0, -1) : line)) : lines;
  }
  const lines: Line[] = [];
  for (let start = 0; start <= bytes.length; ) {
    const found = bytes.indexOf(LF, start);
    const end = found < 0 ? bytes.length : found;
    lines.push(lineOf(bytes.subarray(start, end)));
    start = end + 1;
  }
  return lines;
}

function lineOf(bytes: Buffer): Line {
  return textOrBytes(bytes.at(-1) === CR ? bytes.subarray(0, -1) : bytes);
}

function textOrBytes(bytes: Buffer): Line {
  return isUtf8(bytes) ? bytes.toString() : bytes;
}
