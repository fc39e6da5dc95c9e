import { MAX_MESSAGE_BYTES, MetaqError, MIB, messageOf } from '@metaq/common/protocol';
import { parseJson } from '@metaq/common/records';
import { type DelayedMessage, type Producer, SendBatchError, type SendOptions } from '@metaq/producer';
import { tell } from '../terminal.ts';
import { messageOfLine } from './json-lines.ts';
import { type InputLine, TOO_LONG } from './line-splitter.ts';

/** A line may be longer than the largest message, because base64 adds a third to a value's size. */
export const MAX_LINE_BYTES = 1.5 * MAX_MESSAGE_BYTES;

/** These errors are caused by one line's content, so the following lines are still sent. */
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
  /** These options apply to every message, unless its JSON line has the same field. */
  defaults: SendOptions;
}

/** Sends input lines to a topic as messages, and counts how many were read, sent and refused. */
export class LineSender {
  read = 0;
  sent = 0;
  /** How many lines were refused because of their content. Each is reported, and sending goes on. */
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

  /** Sends the lines, and resolves when each of them has been acknowledged or has failed. */
  send(lines: InputLine[]): Promise<void> {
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

  // This is separate from `send` so that the lines can be garbage-collected while it waits, which is much cheaper.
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

  #messageOf(line: InputLine): DelayedMessage | undefined {
    const { json, defaults } = this.#format;
    if (line === TOO_LONG) {
      throw new MetaqError(
        'MESSAGE_TOO_LARGE',
        `It is longer than the limit of ${MAX_LINE_BYTES / MIB} MiB.`,
      );
    }
    if (!json && defaults.encoding !== 'json') return { value: line, ...defaults };
    if (typeof line !== 'string')
      throw new MetaqError('INVALID_VALUE', 'It is not UTF-8, which JSON must be.');
    if (line.trim() === '') return undefined;
    return Object.assign({}, defaults, json ? messageOfLine(line) : { value: parseJson(line, 'It') });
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
