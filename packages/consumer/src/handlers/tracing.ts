import { messageAttributes, Tracing } from '@metaq/common/client';
import type { Message } from '../messages/message.ts';
import type { SubscriptionHandler } from './handler.ts';

/** Returns a handler with a span around each call, or the same handler if the process does not trace. */
export function traceHandler(handler: SubscriptionHandler, group: string | undefined): SubscriptionHandler {
  const tracing = Tracing.find();
  if (!tracing) return handler;
  const { handle, maxMessages } = handler;
  const root = tracing.api.ROOT_CONTEXT;
  const isBatch = maxMessages !== undefined;
  return {
    maxMessages,
    handle(input, context) {
      const messages = (isBatch ? input : [input]) as Message[];
      const first = messages[0] as Message;
      const origins = messages.flatMap(({ headers }) => tracing.originOf(headers) ?? []);
      const attributes = {
        'messaging.consumer.group.name': group,
        ...(isBatch
          ? {
              'messaging.batch.message_count': messages.length,
              'messaging.destination.partition.id': first.partition,
            }
          : messageAttributes(first)),
      };
      // A span has one parent, so the span of a batch only links to its senders.
      const parent = isBatch ? root : (origins[0] ?? root);
      return tracing.run(
        { operation: 'process', topic: first.topic, kind: 'CONSUMER', parent, origins, attributes },
        () => handle(input, context),
      );
    },
  };
}
