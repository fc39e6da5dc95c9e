/** Creates the OpenTelemetry spans of producers and consumers. The library is loaded only if the program uses it. */

import type { Attributes, Context, Link, Span, SpanKind, Tracer } from '@opentelemetry/api';
import { isError, MetaqError, messageOf } from '../protocol/index.ts';
import { loadOpenTelemetry } from '../protocol/lazy-modules.ts';

type Api = typeof import('@opentelemetry/api');

/** Every copy of version 1 of the OpenTelemetry API keeps the registered providers under this global key. */
const REGISTRATIONS = Symbol.for('opentelemetry.js.api.1');

export interface SpanOptions {
  operation: 'send' | 'process';
  topic: string;
  kind: keyof typeof SpanKind;
  parent: Context;
  /** The span links to these contexts, in which its messages were produced. */
  origins: Context[];
  attributes: Attributes;
}

/**
 * Wraps the OpenTelemetry API and metaq's tracer, and runs work inside spans.
 * @internal
 */
export class Tracing {
  readonly api: Api;
  readonly #tracer: Tracer;

  /** Returns `undefined` unless a tracer provider has been registered by now and the OpenTelemetry API is installed. */
  static find(): Tracing | undefined {
    if (!Reflect.get(globalThis, REGISTRATIONS)?.trace) return undefined;
    const api = loadOpenTelemetry();
    return api && new Tracing(api);
  }

  private constructor(api: Api) {
    this.api = api;
    this.#tracer = api.trace.getTracer('metaq');
  }

  /** Returns the trace context in a message's headers, if they name a span. */
  originOf(headers: unknown): Context | undefined {
    const { propagation, trace, ROOT_CONTEXT } = this.api;
    const origin = headers ? propagation.extract(ROOT_CONTEXT, headers) : undefined;
    return origin && trace.getSpanContext(origin) ? origin : undefined;
  }

  /** Runs `work` in a new span, which ends when the work does. Synchronous work stays synchronous. */
  run<T>(
    { operation, topic, kind, parent, origins, attributes }: SpanOptions,
    work: (span: Span, inside: Context) => T,
  ): T {
    const { context, trace } = this.api;
    const spans = origins.flatMap((origin) => trace.getSpanContext(origin) ?? []);
    const links: Link[] = [...new Map(spans.map((span) => [span.spanId, { context: span }])).values()];
    const span = this.#tracer.startSpan(
      `${operation} ${topic}`,
      {
        kind: this.api.SpanKind[kind],
        links,
        attributes: {
          'messaging.system': 'metaq',
          'messaging.operation.name': operation,
          'messaging.operation.type': operation,
          'messaging.destination.name': topic,
          ...attributes,
        },
      },
      parent,
    );
    const inside = trace.setSpan(parent, span);
    const succeed = <Result>(result: Result): Result => {
      span.end();
      return result;
    };
    const fail = (error: unknown): never => {
      span.setAttribute('error.type', typeOf(error));
      span.setStatus({ code: this.api.SpanStatusCode.ERROR, message: messageOf(error) });
      span.end();
      throw error;
    };
    try {
      const result = context.with(inside, work, undefined, span, inside);
      return isThenable(result) ? (Promise.resolve(result).then(succeed, fail) as T) : succeed(result);
    } catch (error) {
      return fail(error);
    }
  }
}

export function messageAttributes(message: { id: string; partition: string; offset?: number }): Attributes {
  return {
    'messaging.message.id': message.id,
    'messaging.destination.partition.id': message.partition,
    'messaging.metaq.offset': message.offset,
  };
}

function typeOf(error: unknown): string {
  if (error instanceof MetaqError) return error.code;
  return isError(error) ? error.name : '_OTHER';
}

function isThenable(value: unknown): boolean {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}
