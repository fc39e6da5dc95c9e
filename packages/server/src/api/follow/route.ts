import { Cluster, readClientOptions } from '@metaq/common/client';
import { MetaqError, MIB } from '@metaq/common/protocol';
import type { Tail, Tails } from '@metaq/consumer/tail';
import type { FastifyInstance, FastifyReply } from 'fastify';
import type { Backend } from '../../http/backend.ts';
import { interruptionOf } from '../../http/interruption.ts';
import { MAX_FOLLOWERS } from '../../http/limits.ts';
import { OnFirstUse, stopping } from '../../http/on-first-use.ts';
import { optionsOf, TEXT, told } from '../../http/schema.ts';
import { FOR_READERS, IN_TOPIC, type InTopic, readStart, START, TAGS } from '../fields.ts';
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
  const tails = new OnFirstUse(() => openTails(backend));
  const streams = new Set<EventStream>();
  let followers = 0;

  backend.beforeStop(() => {
    for (const stream of streams) stream.end(stopping());
    return tails.close();
  });

  /** Resolves when the connection has ended, so that a reader who takes nothing still counts. */
  async function stream(
    topic: string,
    tail: Tail,
    reply: FastifyReply,
    interruption: AbortSignal,
  ): Promise<void> {
    interruption.throwIfAborted();
    const { principal } = reply.request;
    const events = new EventStream(tail, reply.hijack().raw, (message) => principal.mayRead(topic, message));
    interruption.addEventListener('abort', () => events.end(interruption.reason));
    streams.add(events);
    events.begin();
    await new Promise((resolve) => reply.request.raw.socket.once('close', resolve));
    streams.delete(events);
    events.end();
  }

  http.get<{ Params: InTopic; Querystring: FollowQuery; Headers: { 'last-event-id'?: string } }>(
    '/v1/topics/:topic/events',
    {
      config: FOR_READERS,
      exposeHeadRoute: false,
      errorHandler: sendFailureToFollower,
      schema: {
        operationId: 'follow',
        summary: 'Follows a topic by server-sent events. No offsets move',
        params: IN_TOPIC,
        headers: { type: 'object', properties: { 'last-event-id': told('Goes on after that event.', TEXT) } },
        querystring: optionsOf<FollowQuery>({
          from: { ...START, default: 'latest' },
          tag: TAGS,
          lastEventId: told('For a client that cannot set the header.', TEXT),
        }),
        response: { 200: { description: EVENTS, content: { 'text/event-stream': { schema: TEXT } } } },
      },
      async handler({ params: { topic }, query, headers, principal }, reply) {
        const eventId = headers['last-event-id'] || query.lastEventId;
        const from = eventId ? bookmarkOf(eventId) : readStart('from', query.from, backend.broker.clock);
        if (followers === MAX_FOLLOWERS) {
          const text = `The limit of ${MAX_FOLLOWERS} followers is reached. Try again, or ask another broker.`;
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
            interruptionOf(reply, () => principal.checkSubscribe(topic)),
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
