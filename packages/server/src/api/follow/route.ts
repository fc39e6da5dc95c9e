import { Cluster, readClientOptions } from '@metaq/common/client';
import { MetaqError, MIB } from '@metaq/common/protocol';
import type { Tail, Tails } from '@metaq/consumer/tail';
import type { FastifyInstance, FastifyReply } from 'fastify';
import { abortSignalOf } from '../../http/abort-signal.ts';
import type { Backend } from '../../http/backend.ts';
import { LazyClient, stoppingError } from '../../http/lazy-client.ts';
import { MAX_EVENT_STREAMS } from '../../http/limits.ts';
import { doc, optionsOf, TEXT } from '../../http/schema.ts';
import { FOR_READERS, readStart, START, TAGS, TOPIC_PARAMS, type TopicParams } from '../fields.ts';
import { bookmarkOf } from './event-id.ts';
import { EventStream, sendFailureToFollower } from './event-stream.ts';

interface FollowQuery {
  from: string;
  tag?: string[];
  lastEventId?: string;
}

/** For all followers together. */
const BUFFER_BYTES = 16 * MIB;

const EVENTS =
  'Events: start, then one for each message, gap where messages are lost, and failure before an end.';

export function followRoute(http: FastifyInstance): void {
  const { backend } = http;
  const tails = new LazyClient(() => openTails(backend));
  const streams = new Set<EventStream>();
  let followers = 0;

  backend.beforeStop(() => {
    for (const stream of streams) stream.end(stoppingError());
    return tails.close();
  });

  /** Resolves when the connection has ended, so that a reader who takes nothing still counts. */
  async function stream(topic: string, tail: Tail, reply: FastifyReply, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const { principal } = reply.request;
    const events = new EventStream(tail, reply.hijack().raw, (message) => principal.mayRead(topic, message));
    signal.addEventListener('abort', () => events.end(signal.reason));
    streams.add(events);
    events.begin();
    await new Promise((resolve) => reply.request.raw.socket.once('close', resolve));
    streams.delete(events);
    events.end();
  }

  http.get<{ Params: TopicParams; Querystring: FollowQuery; Headers: { 'last-event-id'?: string } }>(
    '/v1/topics/:topic/events',
    {
      config: FOR_READERS,
      exposeHeadRoute: false,
      errorHandler: sendFailureToFollower,
      schema: {
        operationId: 'follow',
        summary: 'Follows a topic by server-sent events. No offsets move',
        params: TOPIC_PARAMS,
        headers: { type: 'object', properties: { 'last-event-id': doc('Goes on after that event.', TEXT) } },
        querystring: optionsOf<FollowQuery>({
          from: { ...START, default: 'latest' },
          tag: TAGS,
          lastEventId: doc('For a client that cannot set the header.', TEXT),
        }),
        response: { 200: { description: EVENTS, content: { 'text/event-stream': { schema: TEXT } } } },
      },
      async handler({ params: { topic }, query, headers, principal }, reply) {
        const eventId = headers['last-event-id'] || query.lastEventId;
        const from = eventId ? bookmarkOf(eventId) : readStart('from', query.from, backend.broker.clock);
        if (followers === MAX_EVENT_STREAMS) {
          const text = `The limit of ${MAX_EVENT_STREAMS} followers is reached. Try again, or ask another broker.`;
          throw new MetaqError('TOO_MANY_CONNECTIONS', text);
        }
        let tail: Tail | undefined;
        followers++;
        try {
          tail = await (await tails.get()).open(topic, { from, tags: query.tag });
          await stream(
            topic,
            tail,
            reply,
            abortSignalOf(reply, () => principal.checkSubscribe(topic)),
          );
        } finally {
          followers--;
          tail?.close();
        }
      },
    },
  );
}

async function openTails(backend: Backend): Promise<Tails> {
  const { Tails } = await import('@metaq/consumer/tail');
  const cluster = await Cluster.open(readClientOptions('follow', backend.clientOptions(), {}));
  return new Tails(cluster, BUFFER_BYTES, backend.logger);
}
