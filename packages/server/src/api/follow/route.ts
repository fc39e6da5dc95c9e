import { ClusterClient, readClientOptions } from '@metaq/common/client';
import { MIB } from '@metaq/common/protocol';
import type { Encoding } from '@metaq/consumer';
import { messageJson, withEncoding } from '@metaq/consumer/message-json';
import type { TopicTail, TopicTailFactory } from '@metaq/consumer/tail';
import type { FastifyInstance, FastifyReply } from 'fastify';
import { abortSignalOf } from '../../http/abort-signal.ts';
import { ConcurrencyLimit } from '../../http/concurrency-limit.ts';
import { LazyClient, stoppingError } from '../../http/lazy-client.ts';
import { MAX_EVENT_STREAMS } from '../../http/limits.ts';
import type { HttpRouteServices } from '../../http/route-services.ts';
import { doc, optionsOf, TEXT } from '../../http/schema.ts';
import {
  FOR_READERS,
  READ_ENCODING,
  readStart,
  START,
  TAGS,
  TOPIC_PARAMS,
  type TopicParams,
} from '../fields.ts';
import { bookmarkOf } from './event-id.ts';
import { ServerSentEventStream, sendStreamFailure } from './event-stream.ts';

interface FollowRequest {
  Params: TopicParams;
  Querystring: { from: string; tag?: string[]; encoding?: Encoding; lastEventId?: string };
  Headers: { 'last-event-id'?: string };
}

/** All event streams share this much memory for fetched messages. */
const BUFFER_BYTES = 16 * MIB;

const EVENTS =
  'Events: start, then one for each message, gap where messages are lost, and failure before an end.';

export function followRoute(http: FastifyInstance): void {
  const { backend } = http;
  const tails = new LazyClient(() => openTails(backend));
  const streams = new Set<ServerSentEventStream>();
  const limit = new ConcurrencyLimit(MAX_EVENT_STREAMS, 'followers');

  backend.beforeStop(() => {
    for (const stream of streams) stream.end(stoppingError());
    return tails.close();
  });

  /** Resolves only when the connection has closed, so that a client that stops reading still counts to the limit. */
  async function stream(
    topic: string,
    tail: TopicTail,
    reply: FastifyReply,
    encoding?: Encoding,
  ): Promise<void> {
    const { principal } = reply.request;
    const signal = abortSignalOf(reply, () => principal.checkSubscribe(topic));
    signal.throwIfAborted();
    const events = new ServerSentEventStream(tail, reply.hijack().raw, (message) =>
      principal.mayRead(topic, message) ? messageJson(withEncoding(message, encoding), 'exact') : undefined,
    );
    signal.addEventListener('abort', () => events.end(signal.reason));
    streams.add(events);
    events.begin();
    await new Promise((resolve) => reply.request.raw.socket.once('close', resolve));
    streams.delete(events);
    events.end();
  }

  http.get<FollowRequest>('/v1/topics/:topic/events', {
    config: { access: FOR_READERS },
    exposeHeadRoute: false,
    errorHandler: sendStreamFailure,
    schema: {
      operationId: 'follow',
      summary: 'Follows a topic by server-sent events. No offsets move',
      params: TOPIC_PARAMS,
      headers: { type: 'object', properties: { 'last-event-id': doc('Goes on after that event.', TEXT) } },
      querystring: optionsOf<FollowRequest['Querystring']>({
        from: { ...START, default: 'latest' },
        tag: TAGS,
        encoding: READ_ENCODING,
        lastEventId: doc('For a client that cannot set the header.', TEXT),
      }),
      response: { 200: { description: EVENTS, content: { 'text/event-stream': { schema: TEXT } } } },
    },
    async handler({ params: { topic }, query, headers }, reply) {
      const eventId = headers['last-event-id'] || query.lastEventId;
      const from = eventId ? bookmarkOf(eventId) : readStart('from', query.from, backend.broker.clock);
      await limit.run(async () => {
        const tail = await (await tails.get()).open(topic, { from, tags: query.tag });
        await stream(topic, tail, reply, query.encoding).finally(() => tail.close());
      });
    },
  });
}

async function openTails(backend: HttpRouteServices): Promise<TopicTailFactory> {
  const { TopicTailFactory } = await import('@metaq/consumer/tail');
  const cluster = await ClusterClient.open(readClientOptions('follow', backend.clientOptions(), {}));
  return new TopicTailFactory(cluster, BUFFER_BYTES, backend.logger);
}
