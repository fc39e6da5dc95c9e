import { performance } from '@metaq/common/async';
import type { MetaqError } from '@metaq/common/protocol';
import { SLICE_MS, type Turns } from '../handlers/time-slicer.ts';
import type { Message } from '../messages/message.ts';
import type { PartitionReader } from './reader.ts';

type Result = IteratorResult<Message, undefined>;

const DONE: Result = Object.freeze({ done: true, value: undefined });

/** Lets a loop pull the messages of several partitions. A message is taken only when the loop asks for one. */
export class MessageIterator implements AsyncIterableIterator<Message> {
  readonly #turns: Turns;
  readonly #onReturn: () => void;
  /** Readers that may have a message. The current one keeps its place for a slice of time. */
  readonly #line = new Set<PartitionReader>();
  #current: PartitionReader | undefined;
  #rotatesAtMs = 0;
  /** More than one only when `next` was called again before it had resolved. */
  #inHand: { reader: PartitionReader; message: Message }[] = [];
  readonly #asks: { resolve(result: Result): void; reject(error: unknown): void }[] = [];
  #isWaitingForTurn = false;
  #isEnded = false;
  /** Why it ended, until someone has been told. */
  #error: unknown;

  /** `onReturn` is called when the loop is left. */
  constructor(turns: Turns, onReturn: () => void) {
    this.#turns = turns;
    this.#onReturn = onReturn;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<Result> {
    for (let last = this.#inHand.pop(); last; last = this.#inHand.pop()) last.reader.finishOrReread();
    const message = this.#asks.length === 0 ? this.#take() : undefined;
    if (message) return Promise.resolve({ done: false, value: message });
    return new Promise((resolve, reject) => {
      this.#asks.push({ resolve, reject });
      if (this.#isEnded) this.end();
    });
  }

  /** A `break` and a `throw` look the same from here, so the message in hand does not count as finished. */
  async return(): Promise<Result> {
    this.end();
    for (const { reader } of this.#inHand.splice(0)) reader.putBack();
    this.#onReturn();
    return DONE;
  }

  /** Starts to read from `reader`, or goes on after it had nothing. */
  offer(reader: PartitionReader): void {
    this.#line.add(reader);
    this.#serve();
  }

  ack({ topic, partition, offset }: Message): void {
    const last = this.#inHand.findLast(
      ({ reader: { claim } }) => claim.topic === topic && claim.partition === partition,
    );
    if (last?.message.offset !== offset) return;
    this.#inHand = this.#inHand.filter(({ reader }) => reader !== last.reader);
    last.reader.finishOrReread();
  }

  /** Stops waiting for the loop to finish what it has. */
  abandon(reason: MetaqError): void {
    for (const { reader } of this.#inHand.splice(0)) reader.abandon(reason);
  }

  /** Ends the loop at its next turn: by throwing `error`, if there is one. */
  end(error?: unknown): void {
    if (!this.#isEnded) this.#error = error;
    this.#isEnded = true;
    for (const { resolve, reject } of this.#asks.splice(0)) {
      if (this.#error === undefined) resolve(DONE);
      else reject(this.#error);
      this.#error = undefined;
    }
  }

  #serve(): void {
    while (this.#asks.length > 0) {
      const message = this.#take();
      if (!message) return;
      this.#asks.shift()?.resolve({ done: false, value: message });
    }
  }

  #take(): Message | undefined {
    if (this.#isEnded || this.#isWaitingForTurn) return undefined;
    const nowMs = performance.now();
    if (!this.#turns.allows(nowMs)) {
      this.#isWaitingForTurn = true;
      this.#turns.wait(this.#nextTurn);
      return undefined;
    }
    if (this.#current && nowMs > this.#rotatesAtMs) {
      this.#line.add(this.#current);
      this.#current = undefined;
    }
    if (!this.#current) this.#rotatesAtMs = nowMs + SLICE_MS;
    for (let reader = this.#current ?? this.#nextInLine(); reader; reader = this.#nextInLine()) {
      const message = reader.take(nowMs);
      if (!message) continue;
      this.#inHand.push({ reader, message });
      return message;
    }
    return undefined;
  }

  #nextInLine(): PartitionReader | undefined {
    [this.#current] = this.#line;
    if (this.#current) this.#line.delete(this.#current);
    return this.#current;
  }

  readonly #nextTurn = (): void => {
    this.#isWaitingForTurn = false;
    this.#serve();
  };
}
