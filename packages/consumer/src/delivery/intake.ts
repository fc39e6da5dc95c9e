import type { Logger } from '@metaq/common/protocol';
import { describeFailure } from '../events.ts';
import type { CrashWatch } from '../failures/poison-detector.ts';
import type { Redrive } from '../failures/redrive.ts';
import { type Job, limitOf } from '../handlers/handler.ts';
import { KeptMessage } from '../messages/message-copy.ts';
import { Errand } from '../partition/delivery-task.ts';
import type { PartitionReader } from '../partition/reader.ts';
import type { LoopFailure } from './handler-loop.ts';

/** What outlives a partition's owner. There is none of it without a group. */
export interface Carryover {
  watch: CrashWatch;
  redrive: Redrive;
  /** The partition's handlers have ended. */
  close(): void;
}

/** Makes a partition's errands: of its dead letters that are due, or else of its next messages. */
export class Intake {
  readonly #reader: PartitionReader;
  readonly #job: Job;
  readonly #logger: Logger;
  readonly #carryover: Carryover | undefined;
  #handedBack: (LoopFailure & { offset: number }) | undefined;

  constructor(reader: PartitionReader, job: Job, logger: Logger, carryover: Carryover | undefined) {
    this.#reader = reader;
    this.#job = job;
    this.#logger = logger;
    this.#carryover = carryover;
  }

  /** A call has failed on the plain path. Its messages are fetched anew, since the handler may have altered them. */
  handBack(failure: LoopFailure): void {
    if (failure.count > 0) this.#handedBack = { ...failure, offset: this.#reader.claim.finishedOffset };
  }

  /** What has been fetched, up to the limit for one call. */
  take(nowMs: number): Errand | undefined {
    const errand = this.#takeLetters() ?? this.#takeMessages(nowMs);
    if (errand) this.#carryover?.watch.bequeath(errand);
    return errand;
  }

  /** All that was taken and not finished has been dropped. */
  forget(): void {
    this.#handedBack = undefined;
    this.#carryover?.redrive.rewind();
  }

  #takeLetters(): Errand | undefined {
    if (this.#handedBack || !this.#carryover?.redrive.isDue) return undefined;
    return this.#carryover.redrive.take(this.#limit());
  }

  #takeMessages(nowMs: number): Errand | undefined {
    // Moving on first would wipe out the count of a letter's attempts.
    if (this.#carryover?.watch.suspectsLetter && !this.#carryover.redrive.isSettled) return undefined;
    const messages: KeptMessage[] = [];
    for (const limit = this.#limit(); messages.length < limit; ) {
      const message = this.#reader.next(nowMs);
      if (!message) break;
      messages.push(new KeptMessage(message));
    }
    if (messages.length === 0) return undefined;
    const errand = new Errand(messages);
    // A batch's failure says nothing against its first message, if that alone has come again so far.
    const failure = this.#handedBack;
    if (failure?.offset === errand.offset && (messages.length > 1 || failure.count === 1))
      errand.part.unjudged = failure;
    this.#handedBack = undefined;
    return errand;
  }

  #limit(): number {
    if (this.#carryover?.watch.singlesOut(this.#reader.offset)) return 1;
    try {
      return this.#handedBack?.count ?? limitOf(this.#job);
    } catch (error) {
      this.#logger.error({ err: error }, `The maxMessages function failed: ${describeFailure(error)}`);
      return 1;
    }
  }
}
