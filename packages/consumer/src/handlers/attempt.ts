import { clearTimeout, setTimeout } from '@metaq/common/async';
import { MetaqError } from '@metaq/common/protocol';
import type { Message } from '../messages/message.ts';
import type { HandlerContext, SubscriptionHandler } from './handler.ts';
import type { HandlerReentryDetector } from './handler-reentry-detector.ts';

/** Calls the handler once, and rejects if that fails or times out. */
export type Attempt = (messages: Message[], attempt: number, isRedriven: boolean) => Promise<void>;

export function attemptsOf(
  { handle, maxMessages }: SubscriptionHandler,
  { epoch, signal }: Pick<HandlerContext, 'epoch' | 'signal'>,
  callers: HandlerReentryDetector,
  timeoutMs: number | undefined,
): Attempt {
  const call = callers.mark(async (messages: Message[], context: HandlerContext) => {
    await handle(maxMessages === undefined ? (messages[0] as Message) : messages, context);
  });
  if (timeoutMs === undefined)
    return (messages, attempt, isRedriven) => call(messages, { attempt, isRedriven, epoch, signal });

  const running = new Set<(reason: unknown) => void>();
  signal.addEventListener('abort', () => {
    for (const abort of running) abort(signal.reason);
  });
  return (messages, attempt, isRedriven) =>
    new Promise((resolve, reject) => {
      // Node creates a controller's signal only when it is read, and most handlers never read it.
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
