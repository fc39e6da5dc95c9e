/** What the spans of producers and consumers share. OpenTelemetry is loaded only where it is in use. */

import type { Attributes, Context, Link, Span, SpanKind, Tracer } from '@opentelemetry/api';
import { isError, MetaqError, messageOf } from '../protocol/index.ts';
import { loadOpenTelemetry } from '../protocol/lazy-modules.ts';

type Api = typeof import('@opentelemetry/api');

/** Where every copy of the API's first major version keeps what has been registered. */
const REGISTRATIONS = Symbol.for('opentelemetry.js.api.1');

export interface SpanPlan {
  operation: 'send' | 'process';
  topic: string;
  kind: keyof typeof SpanKind;
  parent: Context;
  /** The contexts in which the messages were made. */
  origins: Context[];
  attributes: Attributes;
}

/** @internal */
export class Tracing {
  readonly api: Api;
  readonly #tracer: Tracer;

  /** Nothing, unless a tracer provider has been registered by now and the API can be found from here. */
  static find(): Tracing | undefined {
    if (!Reflect.get(globalThis, REGISTRATIONS)?.trace) return undefined;
    const api = loadOpenTelemetry();
    return api && new Tracing(api);
  }

  private constructor(api: Api) {
    this.api = api;
    this.#tracer = api.trace.getTracer('metaq');
  }

  /** The context that these headers carry, if they name a span. */
  originOf(headers: unknown): Context | undefined {
    const { propagation, trace, ROOT_CONTEXT } = this.api;
    const origin = headers ? propagation.extract(ROOT_CONTEXT, headers) : undefined;
    return origin && trace.getSpanContext(origin) ? origin : undefined;
  }

  /** Runs `work` in a new span, which ends when the work does. Work that returns no promise stays that way. */
  run<T>(
    { operation, topic, kind, parent, origins, attributes }: SpanPlan,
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

export function messageAttributes({
  id,
  partition,
  offset,
}: {
  id: string;
  partition: string;
  offset?: number;
}): Attributes {
  return {
    'messaging.message.id': id,
    'messaging.destination.partition.id': partition,
    'messaging.metaq.offset': offset,
  };
}

function typeOf(error: unknown): string {
  if (error instanceof MetaqError) return error.code;
  return isError(error) ? error.name : '_OTHER';
}

function isThenable(value: unknown): boolean {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}
