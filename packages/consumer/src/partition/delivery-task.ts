import type { RedrivePass } from '../dead-letters/redrive-pass.ts';
import type { Onset } from '../failures/retry-policy.ts';
import type { KeptMessage } from '../messages/message-copy.ts';

/** Messages that are tried together. */
export interface Part {
  readonly messages: readonly KeptMessage[];
  /** How many attempts have failed. */
  failures: number;
  onset?: Onset;
  /** A failure from before the messages were taken, which has not been judged yet. */
  unjudged?: { error: unknown };
  /** Set once its one message is to be a dead letter. */
  burial?: { error: unknown; failures: number };
}

/** Dead letters that come again lie behind the partition's reader, and take their place where it stood. */
export interface Redriven {
  floor: number;
  pass: RedrivePass;
}

/** What was taken for one call of the handler. It is one part until a failure splits it. */
export class Errand {
  /** Why it waits, for `health()`. */
  trouble: string | undefined;
  /** It has had its attempts, and the brake keeps it from becoming a dead letter. */
  isBraked = false;
  startedAtMs = 0;
  readonly redriven: Redriven | undefined;
  /** Its messages below this are finished. */
  offset: number;
  /** The unfinished ones, last to first. */
  readonly #parts: Part[];

  constructor(messages: readonly KeptMessage[], redriven?: Redriven) {
    this.#parts = [{ messages, failures: 0 }];
    this.offset = (messages[0] as KeptMessage).offset;
    this.redriven = redriven;
  }

  /** No commit may pass this while it is unfinished. */
  get floor(): number {
    return this.redriven?.floor ?? this.offset;
  }

  get isFinished(): boolean {
    return this.#parts.length === 0;
  }

  get failures(): number {
    return this.#parts.at(-1)?.failures ?? 0;
  }

  get isInHandler(): boolean {
    return !this.isFinished && !this.part.burial;
  }

  get part(): Part {
    return this.#parts.at(-1) as Part;
  }

  /** That of its first unfinished message. */
  get storedOffset(): number {
    return (this.part.messages[0] as KeptMessage).storedOffset;
  }

  finishPart(): void {
    const last = this.#parts.pop()?.messages.at(-1) as KeptMessage;
    this.offset = this.#parts.at(-1)?.messages[0]?.offset ?? last.offset + 1;
    this.trouble = undefined;
    this.isBraked = false;
  }

  /** Lets go of the messages that are stored below `offset`, and says whether it had any. */
  finishBelow(offset: number): boolean {
    if (offset <= this.storedOffset) return false;
    while (!this.isFinished && (this.part.messages.at(-1) as KeptMessage).storedOffset < offset)
      this.finishPart();
    if (this.isFinished) return true;
    const part = this.#parts.pop() as Part;
    const messages = part.messages.filter(({ storedOffset }) => storedOffset >= offset);
    this.#parts.push({ ...part, messages });
    this.offset = (messages[0] as KeptMessage).offset;
    return true;
  }

  /** The failure that led here counts against neither half, since at most one of them may be to blame. */
  split(): void {
    const { messages, failures } = this.#parts.pop() as Part;
    const half = Math.ceil(messages.length / 2);
    this.#parts.push(
      { messages: messages.slice(half), failures },
      { messages: messages.slice(0, half), failures },
    );
  }
}
