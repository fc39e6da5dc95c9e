import type { DetachedMessage } from '../messages/detached-message.ts';
import type { Message } from '../messages/message.ts';
import type { InFlightRange } from './progress.ts';
import type { PartitionReader } from './reader.ts';

/** The messages that go into one handler call, and how their attempts have gone. */
export interface Call {
  messages: readonly DetachedMessage[];
  failedAttempts: number;
  /** An attempt has failed, and the failure policy has not acted on it yet. */
  uncountedFailure?: { error: unknown; isCrash?: boolean } | undefined;
  /** This is set once the call's one message is to become a dead letter. */
  pendingDeadLetter?: { error: unknown; failedWrites: number };
  /** Why the call is waiting to be tried again, for `health()`. */
  problem?: string;
  /** The message has used up its attempts, and the circuit breaker keeps it from becoming a dead letter. */
  isHeldByBreaker?: boolean;
}

/**
 * A range of messages in flight that were read together, and that may have to wait or be retried. It is one handler
 * call until a failure splits it into several, which then run in order. It tells the progress what is finished.
 */
export class DeliveryTask {
  /** The reader of the log that holds the messages. For a redrive, that is a dead-letter partition. */
  readonly reader: PartitionReader;
  readonly isRedriven: boolean;
  readonly #endOffset: number;
  readonly #generation: number;
  /** The unfinished calls, last to first. */
  readonly #calls: Call[];
  #first: DetachedMessage;

  /** `messages` are those that `reader` has just returned. */
  constructor(reader: PartitionReader, messages: readonly DetachedMessage[], isRedriven = false) {
    this.reader = reader;
    this.isRedriven = isRedriven;
    this.#endOffset = reader.progress.readOffset;
    this.#generation = reader.progress.generation;
    this.#calls = [{ messages, failedAttempts: 0 }];
    this.#first = messages[0] as DetachedMessage;
  }

  /** The offset of the first unfinished message, as its handler sees it. */
  get offset(): number {
    return this.#first.offset;
  }

  get isFinished(): boolean {
    return this.#calls.length === 0;
  }

  /** Whether a seek or the loss of the partition has made the task's outcome irrelevant. */
  get isObsolete(): boolean {
    const { generation, isLost } = this.reader.progress;
    return isLost || generation !== this.#generation;
  }

  /** The next call to make. A finished task has none. */
  get call(): Call {
    return this.#calls.at(-1) as Call;
  }

  /** The next call's range reaches to the call after it, so it includes the offsets that were skipped in between. */
  get callRange(): InFlightRange {
    const end = this.#calls.at(-2)?.messages[0]?.logOffset ?? this.#endOffset;
    return { start: this.#first.logOffset, end, generation: this.#generation };
  }

  /** Returns new copies of the next call's messages, which a transaction can acknowledge. */
  openMessages(): Message[] {
    const { progress, transactions } = this.reader;
    const { messages } = this.call;
    if (messages.length > 1) progress.onBatch(messages.map(({ logOffset }) => logOffset));
    const shared = this.isRedriven ? undefined : transactions.forMessages();
    return messages.map((message) => message.open(shared ?? transactions.forMessages(message.logOffset)));
  }

  finishCall(): void {
    const { start, end, generation } = this.callRange;
    this.reader.progress.finish(start, end, generation);
    this.#calls.pop();
    this.#first = this.#calls.at(-1)?.messages[0] ?? this.#first;
  }

  /** Drops the messages that transactions have committed, and returns whether there were any. */
  dropCommitted(): boolean {
    const isCommitted = ({ logOffset }: DetachedMessage): boolean =>
      this.reader.progress.isFinished(logOffset);
    if (!isCommitted(this.#first)) return false;
    while (!this.isFinished && this.call.messages.every(isCommitted)) this.finishCall();
    if (this.isFinished) return true;
    const { logOffset } = this.#first;
    this.call.messages = this.call.messages.filter((message) => !isCommitted(message));
    this.#first = this.call.messages[0] as DetachedMessage;
    this.reader.progress.finish(logOffset, this.#first.logOffset, this.#generation);
    return true;
  }

  /** Halves the next call. The failure that led here counts against neither half, since only one may be to blame. */
  split(): void {
    const { messages, failedAttempts } = this.#calls.pop() as Call;
    const half = Math.ceil(messages.length / 2);
    this.#calls.push(
      { messages: messages.slice(half), failedAttempts },
      { messages: messages.slice(0, half), failedAttempts },
    );
  }
}
