import { isUtf8 } from 'node:buffer';

/** Stands for a line that was past the limit, and was not kept. */
export const TOO_LONG = Symbol('too long');

/** A line is text if it is UTF-8, and otherwise its bytes. */
export type Line = string | Buffer | typeof TOO_LONG;

const LF = 0x0a;
const CR = 0x0d;

/** Cuts a stream of chunks into lines that end in LF or CRLF. */
export class LineSplitter {
  readonly #maxBytes: number;
  /** The line that has begun. Past the limit, it is only counted. */
  #begun: Buffer[] = [];
  #begunBytes = 0;

  /** `maxBytes` bounds what it keeps from one chunk to the next. */
  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** The lines that this chunk ends. */
  push(chunk: Buffer): Line[] {
    const first = chunk.indexOf(LF);
    this.#keep(first < 0 ? chunk : chunk.subarray(0, first));
    if (first < 0) return [];
    const last = chunk.lastIndexOf(LF);
    const ended = this.#take();
    this.#keep(chunk.subarray(last + 1));
    return first < last ? [ended, ...split(chunk.subarray(first + 1, last))] : [ended];
  }

  /** The last line, if nothing ended it. */
  end(): Line[] {
    return this.#begunBytes > 0 ? [this.#take()] : [];
  }

  #keep(bytes: Buffer): void {
    this.#begunBytes += bytes.length;
    if (this.#begunBytes > this.#maxBytes) this.#begun = [];
    else this.#begun.push(bytes);
  }

  #take(): Line {
    const line = this.#begunBytes > this.#maxBytes ? TOO_LONG : lineOf(Buffer.concat(this.#begun));
    this.#begun = [];
    this.#begunBytes = 0;
    return line;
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
  const line = bytes.at(-1) === CR ? bytes.subarray(0, -1) : bytes;
  return isUtf8(line) ? line.toString() : line;
}
