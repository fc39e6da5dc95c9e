import { messageAttributes, Tracing } from '@metaq/common/client';
import type { Message } from '../messages/message.ts';
import type { Job } from './handler.ts';

/** The job with a span around each call of its handler, or the job itself where nothing is traced. */
export function traceJob(job: Job, group: string | undefined): Job {
  const tracing = Tracing.find();
  if (!tracing) return job;
  const root = tracing.api.ROOT_CONTEXT;

  const process = (messages: Message[], isBatch: boolean, handle: () => unknown): unknown => {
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
    // A span has one parent, so a batch only links to its senders.
    const parent = isBatch ? root : (origins[0] ?? root);
    return tracing.run(
      { operation: 'process', topic: first.topic, kind: 'CONSUMER', parent, origins, attributes },
      handle,
    );
  };

  if (job.maxMessages === undefined) {
    const { handler } = job;
    return { handler: (message, context) => process([message], false, () => handler(message, context)) };
  }
  const { handler, maxMessages } = job;
  return {
    maxMessages,
    handler: (messages, context) => process(messages, true, () => handler(messages, context)),
  };
}
