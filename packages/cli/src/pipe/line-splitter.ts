import { isUtf8 } from 'node:buffer';

/** This replaces a line that was longer than the limit and was discarded. */
export const TOO_LONG = Symbol('too long');

/** A line is text if it is UTF-8, and otherwise its bytes. */
export type InputLine = string | Buffer | typeof TOO_LONG;

const LF = 0x0a;
const CR = 0x0d;

/** Cuts a stream of chunks into the values of messages. */
export interface Splitter {
  /** Returns the values that this chunk completes. */
  push(chunk: Buffer): InputLine[];
  /** Returns the last value, if the input ended in the middle of one. */
  end(): InputLine[];
}

/** Collects all the input as one value of bytes. Past the limit, it discards the bytes and only counts them. */
export class WholeInputCollector implements Splitter {
  readonly #maxBytes: number;
  #chunks: Buffer[] = [];
  #length = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  push(chunk: Buffer): InputLine[] {
    this.#length += chunk.length;
    if (this.#length > this.#maxBytes) this.#chunks = [];
    else this.#chunks.push(chunk);
    return [];
  }

  /** Returns the value collected so far, and starts a new one. */
  end(): [Buffer | typeof TOO_LONG] {
    const bytes = this.#length > this.#maxBytes ? TOO_LONG : Buffer.concat(this.#chunks);
    this.#chunks = [];
    this.#length = 0;
    return [bytes];
  }
}

/** Cuts the input into lines that end in LF or CRLF. */
export class LineSplitter implements Splitter {
  readonly #unfinishedLine: WholeInputCollector;

  /** `maxBytes` limits the unfinished line that is kept from one chunk to the next. */
  constructor(maxBytes: number) {
    this.#unfinishedLine = new WholeInputCollector(maxBytes);
  }

  push(chunk: Buffer): InputLine[] {
    const first = chunk.indexOf(LF);
    this.#unfinishedLine.push(first < 0 ? chunk : chunk.subarray(0, first));
    if (first < 0) return [];
    const last = chunk.lastIndexOf(LF);
    const [bytes] = this.#unfinishedLine.end();
    const ended = bytes === TOO_LONG ? bytes : lineOf(bytes);
    this.#unfinishedLine.push(chunk.subarray(last + 1));
    return first < last ? [ended, ...split(chunk.subarray(first + 1, last))] : [ended];
  }

  /** No LF follows the last line, so a CR at its end is part of it. */
  end(): InputLine[] {
    const [bytes] = this.#unfinishedLine.end();
    if (bytes === TOO_LONG) return [bytes];
    return bytes.length > 0 ? [textOrBytes(bytes)] : [];
  }
}

function split(bytes: Buffer): InputLine[] {
  // Decoding the whole chunk at once is several times as fast as decoding each line.
  if (isUtf8(bytes)) {
    const lines = bytes.toString().split('\n');
    return bytes.includes(CR) ? lines.map((line) => (line.endsWith('\r') ? line.slice(0, -1) : line)) : lines;
  }
  const lines: InputLine[] = [];
  for (let start = 0; start <= bytes.length; ) {
    const found = bytes.indexOf(LF, start);
    const end = found < 0 ? bytes.length : found;
    lines.push(lineOf(bytes.subarray(start, end)));
    start = end + 1;
  }
  return lines;
}

function lineOf(bytes: Buffer): InputLine {
  return textOrBytes(bytes.at(-1) === CR ? bytes.subarray(0, -1) : bytes);
}

function textOrBytes(bytes: Buffer): InputLine {
  return isUtf8(bytes) ? bytes.toString() : bytes;
}
