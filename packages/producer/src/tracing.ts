import { messageAttributes, type Tracing } from '@metaq/common/client';
import { MAX_HEADERS_BYTES } from '@metaq/common/protocol';
import { headersBytes } from '@metaq/common/records';
import type { Attributes, Context, Span } from '@opentelemetry/api';
import type { OutgoingMessage, SendOptions, StagedResult } from './message.ts';
import { headerListOf, headerTextsOf } from './message-forms.ts';
import { readSendOptions, type SendCall, type SendSettings } from './send-options.ts';

type Send = (topic: string, value: unknown, options?: SendOptions) => Promise<StagedResult>;

/** The methods of a producer that tracing replaces. */
interface Traceable {
  send: Send;
  sendBatch(topic: string, messages: readonly OutgoingMessage[]): Promise<unknown>;
  begin(options?: never): Promise<{ send: Send }>;
}

/** Wraps this producer's sends in spans by replacing its methods, so that producers without tracing pay nothing. */
export function traceProducer<Producer extends Traceable>(producer: Producer, tracing: Tracing): Producer {
  const sendBatch = producer.sendBatch.bind(producer);
  const begin = producer.begin.bind(producer);
  return Object.assign(producer, {
    send: tracedSend(tracing, producer.send.bind(producer)),

    sendBatch(...[topic, messages]: Parameters<typeof sendBatch>): Promise<unknown> {
      if (!Array.isArray(messages) || messages.length === 0) return sendBatch(topic, messages);
      const attributes = { 'messaging.batch.message_count': messages.length };
      return inSendSpan(tracing, 'sendBatch', topic, messages, attributes, (traced) =>
        sendBatch(topic, traced),
      );
    },

    async begin(...options: Parameters<typeof begin>): Promise<unknown> {
      const tx = await begin(...options);
      const send = tracedSend(tracing, tx.send.bind(tx));
      return Object.assign(tx, {
        send(...message: Parameters<Send>): Promise<StagedResult> {
          const sent = send(...message);
          // The commit reports a failed send, so the caller need not handle this promise.
          sent.catch(() => {});
          return sent;
        },
      });
    },
  });
}

function tracedSend(tracing: Tracing, send: Send): Send {
  return (topic, value, options) =>
    inSendSpan(tracing, 'send', topic, [options ?? {}], {}, async ([traced], span) => {
      const result = await send(topic, value, traced);
      span?.setAttributes(messageAttributes(result));
      return result;
    });
}

/** Runs `send` in a span. A message that already has a trace context, such as a dead letter, keeps it and is linked. */
function inSendSpan<Fields, T>(
  tracing: Tracing,
  call: SendCall,
  topic: string,
  messages: readonly Fields[],
  attributes: Attributes,
  send: (messages: readonly Fields[], span?: Span) => Promise<T>,
): Promise<T> {
  if (typeof topic !== 'string') return send(messages);
  const copies = Array.from(messages, (message) => copyOf(call, message));
  const origins = copies.map((copy) => tracing.originOf(copy?.headers && headerTextsOf(copy.headers)));
  const carried = origins.filter((origin) => origin !== undefined);
  const kind = carried.length === messages.length ? 'CLIENT' : 'PRODUCER';
  const parent = tracing.api.context.active();
  const work = (span: Span, inside: Context): Promise<T> => {
    const own: Record<string, string> = {};
    tracing.api.propagation.inject(inside, own);
    for (const [index, copy] of copies.entries()) {
      if (!copy || origins[index]) continue;
      const given = headerListOf(copy.headers);
      const headers = [
        ...Object.entries(own).filter(([name]) => given.every(([other]) => other !== name)),
        ...given,
      ];
      if (headersBytes(headers) <= MAX_HEADERS_BYTES) copy.headers = headers;
    }
    return send(
      messages.map((message, index) => (copies[index] as Fields | undefined) ?? message),
      span,
    );
  };
  return tracing.run({ operation: 'send', topic, kind, parent, origins: carried, attributes }, work);
}

/** Returns undefined for invalid options, which are then passed on unchanged so that the send reports the error. */
function copyOf(call: SendCall, message: unknown): SendSettings | undefined {
  try {
    return { ...readSendOptions(call, message) };
  } catch {
    return undefined;
  }
}
