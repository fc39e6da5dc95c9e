/** What a runner needs of the code that deals with failures, which is in `failures/`. */
import type { Call, DeliveryTask } from './delivery-task.ts';
import type { PartitionReader } from './reader.ts';

/** Decides what becomes of a call that has failed. */
export interface FailurePolicy {
  /** A handler call has succeeded. The fast path has no `call` to pass. */
  onSuccess(call?: Call): void;
  /** Acts on the task's uncounted failure or pending dead letter. Resolves to the wait before its next step, in ms. */
  handle(task: DeliveryTask): Promise<number>;
}

/** Runs around each attempt, and may make the runner take messages more carefully. */
export interface AttemptWrapper {
  /** Whether attempts need no wrapping at present. */
  readonly isPassive: boolean;
  /** Whether more messages may be read while earlier ones are unfinished. */
  readonly allowsReadAhead: boolean;
  /** Returns the most messages that the next task may have, if the wrapper limits them. */
  limit(isRedriven: boolean): number | undefined;
  /** It may leave `attempt` uncalled, and the runner then comes back with the same task. */
  around(task: DeliveryTask, attempt: () => Promise<void>): Promise<void>;
  onSeek(): void;
  /** The partition's handlers have ended, and `oldest` is the oldest task that they left unfinished. */
  close(oldest: DeliveryTask | undefined): void;
}

/** A second source of a partition's messages, which go before those from its own log. */
export interface TaskSource {
  /** Whether the source has messages to deliver, fetched or not. */
  readonly isDue: boolean;
  /** The reader of the log that the source is reading now. */
  readonly reader: PartitionReader | undefined;
  readonly problem: string | undefined;
  /** Returns a task of up to `limit` messages, if any have been fetched. */
  read(limit: number): DeliveryTask | undefined;
  /** Stores how far the source's messages are finished. */
  commit(): void;
  /** Takes back the messages in flight, so that they are read again. */
  rewind(): void;
  close(): void;
}
