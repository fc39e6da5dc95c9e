import { clearTimeout, performance, setTimeout } from '@metaq/common/async';
import type { Logger } from '@metaq/common/protocol';
import type { DeliverySettings } from '../delivery-options.ts';
import { describeFailure } from '../events.ts';
import { type Attempt, attemptsOf } from '../handlers/attempt.ts';
import { type HandlerContext, limitOf, type SubscriptionHandler } from '../handlers/handler.ts';
import type { HandlerReentryDetector } from '../handlers/handler-reentry-detector.ts';
import type { HandlerTimeSlicer } from '../handlers/time-slicer.ts';
import { DetachedMessage } from '../messages/detached-message.ts';
import type { Message } from '../messages/message.ts';
import type { PartitionActivity } from '../reporting/activity.ts';
import { topicPartitionOf } from '../topic-partition.ts';
import { DeliveryTask } from './delivery-task.ts';
import type { PartitionProgress } from './progress.ts';
import type { PartitionReader, ReaderClient } from './reader.ts';
import type { AttemptWrapper, FailurePolicy, TaskSource } from './runner-extensions.ts';
import { describeActivity, describeProblem, type RunnerState } from './runner-status.ts';
import { KeyOrderedTaskQueue, type QueuedTask } from './task-queue.ts';

export interface RunnerOptions {
  handler: SubscriptionHandler;
  settings: DeliverySettings;
  slicer: HandlerTimeSlicer;
  callers: HandlerReentryDetector;
  logger: Logger;
  failures: FailurePolicy;
  /** The wrapper and the redrive keep their state in ZooKeeper, so a consumer without a group has neither. */
  wrapper?: AttemptWrapper;
  redrive?: TaskSource;
}

/** A failure on the fast path costs a fetch, so this many messages must succeed before that path is used again. */
const MESSAGES_BEFORE_FAST_PATH = 1000;
/** When this many tasks are failing and no call has succeeded since, more messages would only fail too. */
const MAX_FAILING_TASKS = 100;

/**
 * Calls the handler for one partition's messages. It decides what runs when, and owns the queue of unfinished tasks
 * and their retry timers. Handlers run side by side up to the concurrency, except for messages of one key.
 *
 * While messages go one at a time and none fails, it takes a fast path: it calls the handler with messages straight
 * from the fetch buffer, and makes no task, no copy and no promise.
 */
export class PartitionRunner implements ReaderClient {
  readonly #reader: PartitionReader;
  readonly #progress: PartitionProgress;
  readonly #options: RunnerOptions;
  readonly #attempt: Attempt;
  readonly #run: () => Promise<void>;
  /** A seek replaces the queue. The tasks of the old one that still run then count for nothing. */
  #queue = new KeyOrderedTaskQueue<DeliveryTask>();
  /** The tasks that are making a step, each with the time when the step began. */
  readonly #running = new Map<DeliveryTask, number>();
  /** The tasks that have failed and have not finished since, each with its last retry timer. */
  readonly #failing = new Map<DeliveryTask, NodeJS.Timeout>();
  /** Whether `#run` is executing, or waiting for a handler or a time slice. It then needs no waking. */
  #isActive = false;
  #hasLastCallFailed = false;
  /** After a seek, the handlers that still run have keys that the new queue does not know, so nothing starts. */
  #isDraining = false;

  #isOnFastPath = false;
  #messagesUntilFastPath = 0;
  readonly #fastContext: HandlerContext;
  /** The call on the fast path. Its `count` of messages is 0 while there is none. */
  readonly #fastCall = { count: 0, start: 0, generation: 0, startedAtMs: 0 };
  /** A call has failed on the fast path. Its messages are being fetched again, since it may have altered them. */
  #fastFailure: { error: unknown; start: number; count: number } | undefined;

  constructor(reader: PartitionReader, options: RunnerOptions) {
    const { handler, callers, settings } = options;
    const context = { epoch: reader.claim.epoch, signal: reader.signal };
    this.#reader = reader;
    this.#progress = reader.progress;
    this.#options = options;
    this.#attempt = attemptsOf(handler, context, callers, settings.handlerTimeoutMs);
    this.#fastContext = Object.freeze({ attempt: 1, isRedriven: false, ...context });
    this.#run = callers.mark(async () => {
      for (let pending = this.#startWork(); pending; pending = this.#startWork()) {
        try {
          await pending;
          this.#finishFastCall();
        } catch (error) {
          this.#failFastCall(error);
        }
      }
    });
  }

  readonly wake = (): void => {
    // Whatever woke the runner may rule the fast path out.
    this.#isOnFastPath = false;
    if (this.#isActive) return;
    this.#isActive = true;
    void this.#run();
  };

  onSeek(): void {
    this.#dropTasks();
    this.#options.wrapper?.onSeek();
    this.#isDraining = this.#running.size > 0;
  }

  onDone(): void {
    this.#options.wrapper?.close(this.#queue.oldest);
    this.#dropTasks();
    this.#options.redrive?.close();
  }

  problem(): string | undefined {
    return describeProblem(this.#state(), performance.now());
  }

  activity(nowMs: number): Partial<PartitionActivity> {
    return describeActivity(this.#state(), nowMs);
  }

  /** Starts all that may start now. If a handler on the fast path returns a promise, it stops and returns that. */
  #startWork(): PromiseLike<unknown> | undefined {
    const { slicer, handler } = this.#options;
    const { handle } = handler;
    // One reading of the clock serves the time slice and the lease, since it is a good part of a message's cost.
    for (let nowMs = performance.now(); this.#reader.mayStart(nowMs); nowMs = performance.now()) {
      if (!slicer.allows(nowMs)) return void slicer.wait(this.#run);
      this.#isOnFastPath ||= this.#allowsFastPath();
      if (!this.#isOnFastPath) {
        if (this.#startTask(nowMs)) continue;
        break;
      }
      const input = this.#beginFastCall(nowMs);
      if (input === undefined) break;
      try {
        const result = handle(input, this.#fastContext) as PromiseLike<unknown> | null | undefined;
        if (typeof result?.then === 'function') return result;
        this.#finishFastCall();
      } catch (error) {
        this.#failFastCall(error);
      }
    }
    this.#isActive = false;
    return undefined;
  }

  #allowsFastPath(): boolean {
    const { settings, wrapper, redrive } = this.#options;
    if (settings.concurrency > 1 || settings.handlerTimeoutMs !== undefined) return false;
    if (this.#messagesUntilFastPath > 0 || this.#queue.oldest || this.#isDraining) return false;
    return wrapper?.isPassive !== false && !redrive?.isDue;
  }

  #beginFastCall(nowMs: number): Message | Message[] | undefined {
    const call = this.#fastCall;
    let input: Message | Message[] | undefined;
    if (this.#options.handler.maxMessages === undefined) {
      input = this.#reader.read();
      if (input === undefined) return undefined;
      call.count = 1;
      call.start = this.#progress.readOffset - 1;
    } else {
      input = this.#readMessages(this.#batchLimit());
      if (input.length === 0) return undefined;
      if (input.length > 1) this.#progress.onBatch(input.map(({ offset }) => offset));
      call.count = input.length;
      call.start = (input[0] as Message).offset;
    }
    call.generation = this.#progress.generation;
    call.startedAtMs = nowMs;
    this.#reader.beginWork();
    return input;
  }

  #finishFastCall(): void {
    const call = this.#fastCall;
    const progress = this.#progress;
    const failure = progress.onReturn();
    if (failure) throw failure;
    progress.finish(call.start, progress.readOffset, call.generation);
    this.#options.failures.onSuccess();
    this.#reader.count(call.count);
    call.count = 0;
    this.#reader.endWork();
  }

  #failFastCall(error: unknown): void {
    const reader = this.#reader;
    const { start, count, generation } = this.#fastCall;
    this.#fastCall.count = 0;
    this.#isOnFastPath = false;
    this.#messagesUntilFastPath = MESSAGES_BEFORE_FAST_PATH;
    reader.onFailure();
    if (!reader.signal.aborted && generation === this.#progress.generation) {
      this.#fastFailure = { error, start, count };
      if (this.#progress.isFinished(start)) this.#logCommittedFailure(error);
      else if (reader.isStopped)
        this.#warn(`at offset ${start}, which the partition's next owner will try`, error);
      reader.rewind();
    }
    reader.endWork();
  }

  /** Starts the next task that is ready, or else reads a new one. Returns false if it could do neither. */
  #startTask(nowMs: number): boolean {
    if (this.#isDraining || this.#running.size >= this.#options.settings.concurrency) return false;
    if (!this.#hasReceiver()) return false;
    const ready = this.#queue.start();
    if (ready) {
      void this.#step(ready, nowMs);
      return true;
    }
    const task = this.#hasRoom() ? (this.#readRedriven() ?? this.#readTask()) : undefined;
    if (task) this.#queue.add(task, task.call.messages);
    return task !== undefined;
  }

  #hasReceiver(): boolean {
    const { demand } = this.#options.settings;
    if (!demand || demand.exists()) return true;
    demand.wait(this.wake);
    return false;
  }

  #hasRoom(): boolean {
    if (!this.#queue.oldest) return true;
    if (this.#options.settings.concurrency === 1 || this.#options.wrapper?.allowsReadAhead === false)
      return false;
    if (this.#hasLastCallFailed && this.#failing.size >= MAX_FAILING_TASKS) return false;
    return this.#queue.waitingBytes < this.#reader.options.fetcher.readerShareBytes;
  }

  #readRedriven(): DeliveryTask | undefined {
    const { redrive } = this.#options;
    // A failed call is retried first, unless a transaction or a gap has finished its message, which then never comes.
    const isRetryDue = this.#fastFailure && !this.#progress.isFinished(this.#fastFailure.start);
    return redrive?.isDue && !isRetryDue ? redrive.read(this.#taskLimit(true)) : undefined;
  }

  #readTask(): DeliveryTask | undefined {
    const messages = this.#readMessages(this.#taskLimit(false));
    if (messages.length === 0) return undefined;
    const task = new DeliveryTask(
      this.#reader,
      messages.map((message) => new DetachedMessage(message)),
    );
    const failure = this.#fastFailure;
    this.#fastFailure = undefined;
    // A batch's failure says nothing against its first message, if that alone has been fetched again so far.
    if (failure?.start === task.offset && (messages.length > 1 || failure.count === 1))
      task.call.uncountedFailure = failure;
    return task;
  }

  /** The limit may come from the application's own function, which may have outlasted the lease. */
  #readMessages(limit: number): Message[] {
    const mayBeLate = typeof this.#options.handler.maxMessages === 'function';
    return mayBeLate && !this.#reader.mayStart(performance.now()) ? [] : this.#reader.readBatch(limit);
  }

  #taskLimit(isRedriven: boolean): number {
    return this.#options.wrapper?.limit(isRedriven) ?? this.#fastFailure?.count ?? this.#batchLimit();
  }

  #batchLimit(): number {
    try {
      return limitOf(this.#options.handler);
    } catch (error) {
      this.#options.logger.error(
        { err: error },
        `The maxMessages function failed: ${describeFailure(error)}`,
      );
      return 1;
    }
  }

  /** Makes one attempt at a task, acts on a failure, and then files the task as finished or waiting. */
  async #step(queued: QueuedTask<DeliveryTask>, nowMs: number): Promise<void> {
    const { failures, wrapper, redrive } = this.#options;
    const { task } = queued;
    const queue = this.#queue;
    const commitInDoubt = task.reader.transactions.commitInDoubt;
    this.#running.set(task, nowMs);
    this.#reader.beginWork();
    let delayMs = 0;
    if (commitInDoubt) await commitInDoubt;
    else if (!task.dropCommitted()) {
      const { call } = task;
      if (!call.uncountedFailure && !call.pendingDeadLetter)
        await (wrapper?.isPassive === false
          ? wrapper.around(task, () => this.#callLater(task))
          : this.#call(task));
      if (!task.isObsolete && (call.uncountedFailure || call.pendingDeadLetter))
        delayMs = await failures.handle(task);
    }
    this.#running.delete(task);
    this.#isDraining &&= this.#running.size > 0;
    if (queue === this.#queue) this.#file(queued, delayMs);
    if (task.isRedriven) redrive?.commit();
    this.#reader.endWork();
    this.wake();
  }

  /** The wrapper may have waited, so the conditions for starting a handler are checked again. */
  async #callLater(task: DeliveryTask): Promise<void> {
    if (!task.isObsolete && this.#reader.mayStart(performance.now()) && this.#hasReceiver())
      await this.#call(task);
  }

  /** Calls the handler. A failure is left in the call's `uncountedFailure`. */
  async #call(task: DeliveryTask): Promise<void> {
    const { failures, redrive } = this.#options;
    const { call } = task;
    try {
      await this.#attempt(task.openMessages(), call.failedAttempts + 1, task.isRedriven);
      const failure = redrive?.reader?.progress.onReturn() ?? this.#progress.onReturn();
      if (failure) throw failure;
    } catch (error) {
      if (task.isObsolete) return;
      // The call may have sent to a transaction that holds redriven messages, or the partition's own, whichever it had.
      redrive?.reader?.onFailure();
      this.#reader.onFailure();
      if (task.dropCommitted()) return this.#logCommittedFailure(error);
      this.#hasLastCallFailed = true;
      this.#messagesUntilFastPath = MESSAGES_BEFORE_FAST_PATH;
      call.uncountedFailure = { error };
      return;
    }
    this.#hasLastCallFailed = false;
    this.#messagesUntilFastPath -= call.messages.length;
    this.#reader.count(call.messages.length);
    failures.onSuccess(call);
    task.finishCall();
  }

  #file(queued: QueuedTask<DeliveryTask>, delayMs: number): void {
    const queue = this.#queue;
    const { task } = queued;
    const isFailing = !task.isFinished && task.call.problem !== undefined;
    if (!isFailing) this.#failing.delete(task);
    if (task.isFinished) return void queue.finish(queued);
    queue.setAside(queued);
    const retry = (): void => {
      queue.makeReady(queued);
      this.wake();
    };
    if (isFailing) this.#failing.set(task, setTimeout(retry, delayMs).unref());
    else queue.makeReady(queued);
  }

  #dropTasks(): void {
    for (const timer of this.#failing.values()) clearTimeout(timer);
    this.#failing.clear();
    this.#queue = new KeyOrderedTaskQueue();
    this.#fastFailure = undefined;
    this.#options.redrive?.rewind();
  }

  #state(): RunnerState {
    return {
      settings: this.#options.settings,
      redrive: this.#options.redrive,
      fastCall: this.#fastCall.count > 0 ? this.#fastCall : undefined,
      running: this.#running,
      failing: [...this.#failing.keys()],
      hasWaitingTasks: !this.#isActive && this.#queue.waitingBytes > 0,
    };
  }

  #logCommittedFailure(error: unknown): void {
    this.#warn('after its transaction had committed, so what that acknowledged is not retried', error);
  }

  #warn(when: string, error: unknown): void {
    const fields = { ...topicPartitionOf(this.#reader.claim), err: error };
    this.#options.logger.warn(fields, `A handler failed ${when}: ${describeFailure(error)}`);
  }
}
