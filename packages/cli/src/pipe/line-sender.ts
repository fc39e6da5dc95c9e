import { MAX_MESSAGE_BYTES, MetaqError, MIB, messageOf } from '@metaq/common/protocol';
import { type DelayedMessage, type Producer, SendBatchError, type SendOptions } from '@metaq/producer';
import { tell } from '../terminal.ts';
import { messageOfLine } from './json-lines.ts';
import { type Line, TOO_LONG } from './line-splitter.ts';

/** The largest message takes a third more as base64. */
export const MAX_LINE_BYTES = 1.5 * MAX_MESSAGE_BYTES;

/** These are the fault of one line, and say nothing about the next. */
const LINE_FAULTS = [
  'INVALID_VALUE',
  'INVALID_OPTION',
  'INVALID_NAME',
  'MESSAGE_TOO_LARGE',
  'LIMIT_EXCEEDED',
];
const MAX_REPORTED_LINES = 100;

export interface LineFormat {
  json?: boolean;
  /** For every message. A JSON line's own fields come first. */
  defaults: SendOptions;
}

/** Sends numbered lines to a topic, and keeps the account of what became of them. */
export class LineSender {
  read = 0;
  sent = 0;
  /** Lines that were refused for what they hold. Each is reported, and the rest go on. */
  refused = 0;
  /** The earliest line that failed for any other reason. The caller should send no more. */
  failure: { line: number; error: MetaqError } | undefined;
  readonly #producer: Producer;
  readonly #topic: string;
  readonly #format: LineFormat;

  constructor(producer: Producer, topic: string, format: LineFormat) {
    this.#producer = producer;
    this.#topic = topic;
    this.#format = format;
  }

  /** Resolves when all of them have settled, in whichever way. */
  send(lines: Line[]): Promise<void> {
    const messages: DelayedMessage[] = [];
    const numbers: number[] = [];
    for (const line of lines) {
      const number = ++this.read;
      try {
        // A byte-order mark belongs to the file, not to its first line.
        const message = this.#messageOf(
          number === 1 && typeof line === 'string' ? line.replace(/^\uFEFF/, '') : line,
        );
        if (message === undefined) continue;
        messages.push(message);
        numbers.push(number);
      } catch (error) {
        this.#refuse(number, error);
      }
    }
    return this.#account(this.#producer.sendBatch(this.#topic, messages), numbers);
  }

  // Apart from `send`, so that the lines are not held while it waits: collecting them late is costly.
  async #account(results: Promise<unknown>, numbers: number[]): Promise<void> {
    try {
      await results;
      this.sent += numbers.length;
    } catch (error) {
      if (!(error instanceof SendBatchError)) throw error;
      for (const [index, result] of error.results.entries()) {
        if (result instanceof MetaqError) this.#fail(numbers[index] as number, result);
        else this.sent++;
      }
    }
  }

  #messageOf(line: Line): DelayedMessage | undefined {
    const { json, defaults } = this.#format;
    if (line === TOO_LONG) {
      throw new MetaqError(
        'MESSAGE_TOO_LARGE',
        `It is longer than the limit of ${MAX_LINE_BYTES / MIB} MiB.`,
      );
    }
    if (!json) return { value: line, ...defaults };
    if (typeof line !== 'string')
      throw new MetaqError('INVALID_VALUE', 'It is not UTF-8, which JSON must be.');
    return line.trim() === '' ? undefined : Object.assign({}, defaults, messageOfLine(line));
  }

  #fail(line: number, error: MetaqError): void {
    if (LINE_FAULTS.includes(error.code)) this.#refuse(line, error);
    else if (this.failure === undefined || line < this.failure.line) this.failure = { line, error };
  }

  #refuse(line: number, error: unknown): void {
    if (++this.refused <= MAX_REPORTED_LINES) tell(`metaq: line ${line} was not sent. ${messageOf(error)}`);
    else if (this.refused === MAX_REPORTED_LINES + 1)
      tell('metaq: more lines were not sent, and are only counted.');
  }
}
