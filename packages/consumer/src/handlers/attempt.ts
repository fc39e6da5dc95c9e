import { clearTimeout, setTimeout } from '@metaq/common/async';
import { MetaqError } from '@metaq/common/protocol';
import type { Message } from '../messages/message.ts';
import type { PartitionReader } from '../partition/reader.ts';
import type { HandlerMark } from './caller-detector.ts';
import type { HandlerContext, Job } from './handler.ts';

/** Calls the handler once, and rejects if that fails or times out. */
export type Attempt = (messages: Message[], attempt: number, isRedriven: boolean) => Promise<void>;

export function attemptsOf(
  job: Job,
  { claim: { epoch }, signal }: PartitionReader,
  mark: HandlerMark,
  timeoutMs: number | undefined,
): Attempt {
  const call = mark.apply(async (messages: Message[], context: HandlerContext) => {
    if (job.maxMessages === undefined) await job.handler(messages[0] as Message, context);
    else await job.handler(messages, context);
  });
  if (timeoutMs === undefined)
    return (messages, attempt, isRedriven) => call(messages, { attempt, isRedriven, epoch, signal });

  const running = new Set<(reason: unknown) => void>();
  signal.addEventListener('abort', () => {
    for (const abort of running) abort(signal.reason);
  });
  return (messages, attempt, isRedriven) =>
    new Promise((resolve, reject) => {
      // Node makes a controller's signal only when it is asked for, and most handlers never ask.
      const controller = new AbortController();
      const end = (): void => {
        clearTimeout(timer);
        running.delete(abort);
      };
      const abort = (reason: unknown): void => {
        end();
        reject(reason);
        controller.abort(reason);
      };
      const timer = setTimeout(
        () => abort(new MetaqError('TIMEOUT', `The handler did not end within ${timeoutMs} ms.`)),
        timeoutMs,
      );
      running.add(abort);
      const context = {
        attempt,
        isRedriven,
        epoch,
        get signal(): AbortSignal {
          return controller.signal;
        },
      };
      void call(messages, context).then(resolve, reject).then(end);
    });
}
