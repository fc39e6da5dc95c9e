import { performance } from '@metaq/common/async';
import type { MetaqError } from '@metaq/common/protocol';
import { type HandlerTimeSlicer, SLICE_MS } from '../handlers/time-slicer.ts';
import type { Message } from '../messages/message.ts';
import type { PartitionReader, ReaderClient } from './reader.ts';

type Result = IteratorResult<Message, undefined>;

/** A message that the loop has been given and has not finished. */
interface InFlight {
  reader: PartitionReader;
  offset: number;
  generation: number;
  sinceMs: number;
}

const DONE: Result = Object.freeze({ done: true, value: undefined });

/** The iterator behind `consumer.messages`. It reads a message, from any of its partitions, only when asked for one. */
export class MessageIterator implements AsyncIterableIterator<Message> {
  readonly #slicer: HandlerTimeSlicer;
  readonly #onReturn: () => void;
  /** The readers that may have a message, and wait for the current one's time slice to end. */
  readonly #ready = new Set<PartitionReader>();
  #current: PartitionReader | undefined;
  #rotatesAtMs = 0;
  /** There is more than one only when `next` was called again before it had resolved. */
  #inFlight: InFlight[] = [];
  readonly #pendingCalls: { resolve(result: Result): void; reject(error: unknown): void }[] = [];
  #isWaitingForSlice = false;
  #isEnded = false;
  /** The error that ended the iterator, until a call of `next` has thrown it. */
  #error: unknown;

  /** `onReturn` is called when the loop is left. */
  constructor(slicer: HandlerTimeSlicer, onReturn: () => void) {
    this.#slicer = slicer;
    this.#onReturn = onReturn;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<Result> {
    for (let last = this.#inFlight.pop(); last; last = this.#inFlight.pop()) finish(last);
    const message = this.#pendingCalls.length === 0 ? this.#read() : undefined;
    if (message) return Promise.resolve({ done: false, value: message });
    return new Promise((resolve, reject) => {
      this.#pendingCalls.push({ resolve, reject });
      if (this.#isEnded) this.end();
    });
  }

  /** A `break` and a `throw` look the same from here, so the loop's last message does not count as finished. */
  async return(): Promise<Result> {
    this.end();
    for (const { reader } of this.#inFlight.splice(0)) {
      reader.rewind();
      reader.endWork();
    }
    this.#onReturn();
    return DONE;
  }

  /** Returns the client through which the iterator takes a partition's messages. */
  clientFor(reader: PartitionReader): ReaderClient {
    return {
      wake: () => {
        this.#ready.add(reader);
        this.#serve();
      },
      activity: (nowMs) => {
        const oldest = this.#inFlight.find((message) => message.reader === reader);
        return { oldestCall: oldest && { offset: oldest.offset, forMs: Math.round(nowMs - oldest.sinceMs) } };
      },
    };
  }

  ack({ topic, partition, offset }: Message): void {
    const isOfPartition = ({ reader: { claim } }: InFlight): boolean =>
      claim.topic === topic && claim.partition === partition;
    const finished = this.#inFlight.filter(isOfPartition);
    if (finished.at(-1)?.offset !== offset) return;
    this.#inFlight = this.#inFlight.filter((message) => !isOfPartition(message));
    finished.forEach(finish);
  }

  /** Stops waiting for the loop to finish the messages that it has. */
  abandon(reason: MetaqError): void {
    for (const { reader } of this.#inFlight.splice(0)) reader.abandon(reason);
  }

  /** Ends the loop when it next asks for a message, by throwing `error` if there is one. */
  end(error?: unknown): void {
    if (!this.#isEnded) this.#error = error;
    this.#isEnded = true;
    for (const { resolve, reject } of this.#pendingCalls.splice(0)) {
      if (this.#error === undefined) resolve(DONE);
      else reject(this.#error);
      this.#error = undefined;
    }
  }

  #serve(): void {
    while (this.#pendingCalls.length > 0) {
      const message = this.#read();
      if (!message) return;
      this.#pendingCalls.shift()?.resolve({ done: false, value: message });
    }
  }

  #read(): Message | undefined {
    if (this.#isEnded || this.#isWaitingForSlice) return undefined;
    const nowMs = performance.now();
    if (!this.#slicer.allows(nowMs)) {
      this.#isWaitingForSlice = true;
      this.#slicer.wait(this.#onSlice);
      return undefined;
    }
    if (this.#current && nowMs > this.#rotatesAtMs) {
      this.#ready.add(this.#current);
      this.#current = undefined;
    }
    if (!this.#current) this.#rotatesAtMs = nowMs + SLICE_MS;
    for (let reader = this.#current ?? this.#nextReader(); reader; reader = this.#nextReader()) {
      const message = reader.mayStart(nowMs) ? reader.read() : undefined;
      if (!message) continue;
      const { readOffset, generation } = reader.progress;
      reader.beginWork();
      this.#inFlight.push({ reader, offset: readOffset - 1, generation, sinceMs: nowMs });
      return message;
    }
    return undefined;
  }

  #nextReader(): PartitionReader | undefined {
    [this.#current] = this.#ready;
    if (this.#current) this.#ready.delete(this.#current);
    return this.#current;
  }

  readonly #onSlice = (): void => {
    this.#isWaitingForSlice = false;
    this.#serve();
  };
}

/** A loop has no retries, so if the message's transaction has aborted, the partition is given up and read again. */
function finish({ reader, offset, generation }: InFlight): void {
  const { progress } = reader;
  if (progress.onReturn()) {
    progress.lose();
    reader.transactions.releaseIfLost();
  }
  progress.finish(offset, offset + 1, generation);
  reader.count(1);
  reader.endWork();
}
