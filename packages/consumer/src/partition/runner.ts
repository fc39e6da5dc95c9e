import { clearTimeout, performance, setTimeout } from '@metaq/common/async';
import { HandlerLoop, type LoopFailure } from '../delivery/handler-loop.ts';
import { type Carryover, Intake } from '../delivery/intake.ts';
import type { DeliverySettings } from '../delivery-options.ts';
import { describeFailure } from '../events.ts';
import { type FailureHost, Failures } from '../failures/failure-handler.ts';
import { type Attempt, attemptsOf } from '../handlers/attempt.ts';
import type { HandlerMark } from '../handlers/caller-detector.ts';
import type { Job } from '../handlers/handler.ts';
import type { Turns } from '../handlers/time-slicer.ts';
import type { Activity } from '../reporting/activity.ts';
import type { Errand } from './delivery-task.ts';
import type { PartitionReader } from './reader.ts';
import { type Task, TaskWindow } from './task-queue.ts';

export interface DispatchHost extends FailureHost {
  turns: Turns;
  mark: HandlerMark;
}

/** A failure on the plain path costs a fetch, so this many messages must go well before it is taken again. */
const PROBATION_MESSAGES = 1000;
/** When this many calls have failed and none has succeeded since, more messages would only fail too. */
const MAX_FAILING_ERRANDS = 100;
/** A dead letter that has taken this long to write is reported as held up, though it has not failed yet. */
const SLOW_DEAD_LETTER_MS = 3000;
/** An HTTP receiver that extends its lease is not slow until it has had a message for this long. */
const SLOW_RECEIVER_MS = 30_000;

/**
 * Runs one partition's handlers: side by side but for those of one key, and again after each failure. While
 * there is no need for any of that, it leaves the partition to a `HandlerLoop`.
 */
export class Dispatcher {
  readonly #reader: PartitionReader;
  readonly #settings: DeliverySettings;
  readonly #host: DispatchHost;
  readonly #carryover: Carryover | undefined;
  readonly #intake: Intake;
  readonly #loop: HandlerLoop;
  readonly #attempt: Attempt;
  readonly #failures: Failures;
  /** A seek replaces it. What still runs of the old one then counts for nothing. */
  #window = new TaskWindow<Errand>();
  readonly #running = new Set<Errand>();
  /** Errands that have failed and not finished since, each with its last backoff. */
  readonly #troubled = new Map<Errand, NodeJS.Timeout>();
  #state: 'loading' | 'dispatching' | 'waiting-for-turn' | 'plain' = 'dispatching';
  #probation = 0;
  #hasLastFailed = false;
  #isAwaitingStragglers = false;

  constructor(
    reader: PartitionReader,
    job: Job,
    settings: DeliverySettings,
    host: DispatchHost,
    carryover?: Carryover,
  ) {
    this.#reader = reader;
    this.#settings = settings;
    this.#host = host;
    this.#carryover = carryover;
    this.#intake = new Intake(reader, job, host.logger, carryover);
    this.#loop = new HandlerLoop(reader, job, { ...host, onExit: (failure) => this.#takeOver(failure) });
    this.#attempt = attemptsOf(job, reader, host.mark, settings.handlerTimeoutMs);
    this.#failures = new Failures(reader.claim, reader.counts, settings, host);
    if (settings.concurrency > 1) reader.keeper.obstacle = 'concurrency above 1';
    reader.observer = {
      onSeek: () => this.#forget(),
      onDone: () => this.#end(),
      problem: () => this.#problem(),
      activity: (nowMs) => this.#activity(nowMs),
    };
    if (!carryover) return;
    this.#state = 'loading';
    void carryover.watch.loaded.then(this.#resume);
    carryover.redrive.onChange = () => {
      if (this.#state === 'plain' && carryover.redrive.isDue) this.#loop.interrupt();
      else this.wake();
    };
  }

  readonly wake = (): void => {
    if (this.#state === 'plain') this.#loop.wake();
    else this.#dispatch();
  };

  #dispatch(): void {
    while (this.#state === 'dispatching' && this.#running.size < this.#settings.concurrency) {
      const nowMs = performance.now();
      if (this.#isAwaitingStragglers || !this.#mayStart(nowMs)) return;
      if (!this.#host.turns.allows(nowMs)) {
        this.#state = 'waiting-for-turn';
        this.#host.turns.wait(this.#resume);
        return;
      }
      const task = this.#window.start();
      if (task) void this.#run(task, nowMs);
      else if (this.#isPlain()) this.#goPlain();
      else if (!this.#hasRoom() || !this.#take(nowMs)) return;
    }
  }

  #mayStart(nowMs: number): boolean {
    const { demand } = this.#settings;
    if (!this.#reader.mayStart(nowMs)) return false;
    if (!demand || demand.exists()) return true;
    demand.wait(this.wake);
    return false;
  }

  readonly #resume = (): void => {
    this.#state = 'dispatching';
    this.wake();
  };

  #isPlain(): boolean {
    const { concurrency, handlerTimeoutMs } = this.#settings;
    if (concurrency > 1 || handlerTimeoutMs !== undefined || this.#probation > 0) return false;
    return !this.#window.oldest && this.#carryover?.watch.isCalm !== false && !this.#carryover?.redrive.isDue;
  }

  #goPlain(): void {
    this.#state = 'plain';
    this.#loop.wake();
  }

  #takeOver(failure: LoopFailure | undefined): void {
    const reader = this.#reader;
    if (failure) {
      reader.disown();
      if (reader.signal.aborted) return;
      this.#probation = PROBATION_MESSAGES;
      if (!this.#isAwaitingStragglers) this.#intake.handBack(failure);
      if (reader.acknowledgedOffset > reader.claim.finishedOffset) this.#logLateFailure(failure.error);
      else if (reader.isStopped) this.#logLastFailure(failure.error);
      reader.putBack();
    }
    this.#isAwaitingStragglers = false;
    this.#resume();
  }

  #hasRoom(): boolean {
    if (!this.#window.oldest) return true;
    if (this.#settings.concurrency === 1 || this.#carryover?.watch.covers(this.#reader.offset) === false)
      return false;
    if (this.#hasLastFailed && this.#troubled.size >= MAX_FAILING_ERRANDS) return false;
    return this.#window.waitingBytes < this.#reader.shareBytes;
  }

  #take(nowMs: number): boolean {
    const errand = this.#intake.take(nowMs);
    if (errand) this.#window.add(errand, errand.part.messages);
    this.#report();
    return errand !== undefined;
  }

  async #run(task: Task<Errand>, nowMs: number): Promise<void> {
    const window = this.#window;
    const errand = task.work;
    const watch = this.#carryover?.watch;
    const { floor, part } = errand;
    const { burial, unjudged } = part;
    const source = errand.redriven?.pass ?? this.#reader;
    const doubt = source.acknowledgements?.doubt;
    errand.startedAtMs = nowMs;
    this.#running.add(errand);
    this.#report();
    let delayMs = 0;
    if (doubt) await doubt;
    else if (errand.finishBelow(source.acknowledgedOffset)) delayMs = 0;
    else if (unjudged) {
      part.unjudged = undefined;
      delayMs = await this.#failures.settle(errand, unjudged.error);
    } else if (burial) delayMs = await this.#failures.bury(errand, burial);
    else if (!watch || watch.covers(floor)) delayMs = await this.#try(errand, window);
    else if (!watch.isSuspect(floor)) await watch.cover(floor, this.wake);
    else {
      await watch.trySuspect(errand, async () => {
        if (window !== this.#window || !this.#mayStart(performance.now())) return;
        delayMs = await this.#try(errand, window);
        this.#report();
      });
    }
    // A dead letter has no taker to wait for.
    if (this.#settings.demand && !burial && part.burial && !this.#reader.signal.aborted)
      delayMs = await this.#failures.bury(errand, part.burial);
    this.#running.delete(errand);
    if (window === this.#window) this.#file(task, delayMs);
    if (this.#running.size === 0) this.#isAwaitingStragglers = false;
    this.#report();
    this.wake();
  }

  /** Resolves to the time to wait before the errand's next step. */
  async #try(errand: Errand, window: TaskWindow<Errand>): Promise<number> {
    const { messages, failures } = errand.part;
    const reader = this.#reader;
    const pass = errand.redriven?.pass;
    const source = pass ?? reader;
    if (messages.length > 1)
      source.acknowledgements?.onBatch(messages.map(({ storedOffset }) => ({ offset: storedOffset })));
    try {
      await this.#attempt(
        messages.map((message) => message.open(pass?.keeperOf(message) ?? reader.keeper)),
        failures + 1,
        pass !== undefined,
      );
      const failure =
        this.#carryover?.redrive.pass?.acknowledgements.onReturn() ?? reader.acknowledgements?.onReturn();
      if (failure) throw failure;
    } catch (error) {
      if (window === this.#window) {
        // It may have sent to a transaction that holds letters, or the partition's own messages, whichever it had.
        this.#carryover?.redrive.pass?.disown();
        reader.disown();
      }
      if (window !== this.#window) return 0;
      if (errand.finishBelow(source.acknowledgedOffset)) {
        this.#logLateFailure(error);
        return 0;
      }
      this.#hasLastFailed = true;
      this.#probation = PROBATION_MESSAGES;
      return this.#failures.settle(errand, error);
    }
    this.#hasLastFailed = false;
    this.#probation -= messages.length;
    reader.counts.finished += messages.length;
    this.#host.brake.noteSuccess(errand.startedAtMs);
    errand.finishPart();
    // At once: a transaction that aborts from now on must not take these for messages in hand.
    this.#report();
    return 0;
  }

  /** Puts an errand that has made a step where it belongs now. */
  #file(task: Task<Errand>, delayMs: number): void {
    const window = this.#window;
    const errand = task.work;
    if (errand.trouble === undefined) this.#troubled.delete(errand);
    if (errand.isFinished) {
      window.finish(task);
      errand.redriven?.pass.finish(errand);
      return;
    }
    errand.redriven?.pass.noteProgress();
    window.setAside(task);
    const retry = (): void => {
      window.makeReady(task);
      this.wake();
    };
    if (errand.trouble === undefined) window.makeReady(task);
    else this.#troubled.set(errand, setTimeout(retry, delayMs).unref());
  }

  #report(): void {
    this.#reader.report(this.#window.oldest?.floor ?? this.#reader.offset, this.#running.size > 0);
  }

  /** After a seek. The handlers that still run have keys that the new window knows nothing of, so it waits. */
  #forget(): void {
    this.#drop();
    this.#carryover?.watch.calmDown();
    this.#isAwaitingStragglers = this.#running.size > 0 || this.#state === 'plain';
    if (this.#state === 'plain') this.#loop.interrupt();
  }

  #end(): void {
    // Losing a partition counts as dying: a handler that blocks the event loop for good does just that.
    if (!this.#reader.signal.aborted) this.#carryover?.watch.close(this.#window.oldest);
    this.#carryover?.close();
    this.#drop();
  }

  #drop(): void {
    for (const timer of this.#troubled.values()) clearTimeout(timer);
    this.#troubled.clear();
    this.#window = new TaskWindow();
    this.#intake.forget();
  }

  #logLastFailure(error: unknown): void {
    const { topic, partition, finishedOffset: offset } = this.#reader.claim;
    const text = `A handler failed at offset ${offset}, which the partition's next owner will try: ${describeFailure(error)}`;
    this.#host.logger.warn({ topic, partition, offset, err: error }, text);
  }

  #logLateFailure(error: unknown): void {
    const { topic, partition } = this.#reader.claim;
    const text = `A handler failed after its transaction had committed, so what that acknowledged is not retried: ${describeFailure(error)}`;
    this.#host.logger.warn({ topic, partition, err: error }, text);
  }

  #activity(nowMs: number): Partial<Activity> {
    const { demand, slowHandlerMs } = this.#settings;
    const running = [...this.#running].filter(({ isFinished }) => !isFinished);
    const called = running.find(({ isInHandler }) => isInHandler);
    const unwritten = running.filter(
      ({ isInHandler, startedAtMs }) => !isInHandler && nowMs - startedAtMs > SLOW_DEAD_LETTER_MS,
    );
    return {
      reader: demand ? 'http' : 'handler',
      slowCallMs: demand ? SLOW_RECEIVER_MS : slowHandlerMs,
      ...(called && { oldestCall: { offset: called.offset, forMs: Math.round(nowMs - called.startedAtMs) } }),
      retry: oldestRetryOf([...this.#troubled.keys(), ...unwritten]),
      waitsFor: this.#waitsFor(),
      isRedriving: this.#carryover?.redrive.isDue || undefined,
    };
  }

  #waitsFor(): Activity['waitsFor'] {
    const { demand, concurrency } = this.#settings;
    if (demand?.exists() === false) return 'receiver';
    const hasFreeSlots =
      this.#state === 'dispatching' && this.#running.size > 0 && this.#running.size < concurrency;
    return hasFreeSlots && this.#window.waitingBytes > 0 ? 'key' : undefined;
  }

  #problem(): string | undefined {
    const [oldest] = this.#running;
    const runsForMs = performance.now() - (this.#loop.awaitedSinceMs ?? oldest?.startedAtMs ?? Number.NaN);
    if (runsForMs > this.#settings.slowHandlerMs && oldest?.isInHandler !== false) {
      const offset = oldest?.offset ?? this.#reader.claim.finishedOffset;
      return `The handler for offset ${offset} has been running for ${Math.round(runsForMs)} ms.`;
    }
    const [troubled] = this.#troubled.keys();
    return troubled?.trouble ?? this.#carryover?.redrive.problem;
  }
}

function oldestRetryOf(failed: readonly Errand[]): Activity['retry'] {
  const unfinished = failed.filter(({ isFinished }) => !isFinished);
  if (unfinished.length === 0) return undefined;
  const { offset, failures, isBraked, isInHandler } = unfinished.reduce((a, b) =>
    b.offset < a.offset ? b : a,
  );
  const obstacle = isInHandler ? (isBraked ? 'brake' : undefined) : 'dead-letter-topic';
  return { offset, attempt: failures, obstacle };
}
