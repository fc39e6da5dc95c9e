/** Describes what a runner is doing, for `health()` and for the member's report. */
import type { DeliverySettings } from '../delivery-options.ts';
import type { PartitionActivity } from '../reporting/activity.ts';
import type { DeliveryTask } from './delivery-task.ts';
import type { TaskSource } from './runner-extensions.ts';

export interface RunnerState {
  settings: DeliverySettings;
  redrive: TaskSource | undefined;
  fastCall: { start: number; startedAtMs: number } | undefined;
  /** The tasks that are making a step, each with the time when the step began. */
  running: ReadonlyMap<DeliveryTask, number>;
  failing: DeliveryTask[];
  hasWaitingTasks: boolean;
}

/** A dead letter that has taken this long to write is reported as held up, though its write has not failed yet. */
const SLOW_DEAD_LETTER_MS = 3000;
/** An HTTP receiver that extends its lease is not slow until it has had a message for this long. */
const SLOW_RECEIVER_MS = 30_000;

export function describeProblem(state: RunnerState, nowMs: number): string | undefined {
  const call = oldestCall(state, nowMs);
  if (call && call.forMs > state.settings.slowHandlerMs)
    return `The handler for offset ${call.offset} has been running for ${call.forMs} ms.`;
  return state.failing.find(({ isFinished }) => !isFinished)?.call.problem ?? state.redrive?.problem;
}

export function describeActivity(state: RunnerState, nowMs: number): Partial<PartitionActivity> {
  const { demand, slowHandlerMs, concurrency } = state.settings;
  const waitsForKey = state.hasWaitingTasks && state.running.size > 0 && state.running.size < concurrency;
  return {
    reader: demand ? 'http' : 'handler',
    slowCallMs: demand ? SLOW_RECEIVER_MS : slowHandlerMs,
    oldestCall: oldestCall(state, nowMs),
    retry: oldestRetry(state, nowMs),
    waitsFor: demand?.exists() === false ? 'receiver' : waitsForKey ? 'key' : undefined,
    isRedriving: state.redrive?.isDue || undefined,
  };
}

function oldestCall({ fastCall, running }: RunnerState, nowMs: number): PartitionActivity['oldestCall'] {
  if (fastCall) return { offset: fastCall.start, forMs: Math.round(nowMs - fastCall.startedAtMs) };
  for (const [task, startedAtMs] of running) {
    if (!task.isFinished && !task.call.pendingDeadLetter)
      return { offset: task.offset, forMs: Math.round(nowMs - startedAtMs) };
  }
  return undefined;
}

function oldestRetry({ failing, running }: RunnerState, nowMs: number): PartitionActivity['retry'] {
  const slowDeadLetters = [...running].flatMap(([task, startedAtMs]) =>
    !task.isFinished && task.call.pendingDeadLetter && nowMs - startedAtMs > SLOW_DEAD_LETTER_MS ? task : [],
  );
  const tasks = [...failing.filter(({ isFinished }) => !isFinished), ...slowDeadLetters];
  if (tasks.length === 0) return undefined;
  const { offset, call } = tasks.reduce((a, b) => (b.offset < a.offset ? b : a));
  const obstacle = call.pendingDeadLetter ? 'dead-letter-topic' : call.isHeldByBreaker ? 'brake' : undefined;
  return { offset, attempt: call.failedAttempts, obstacle };
}
